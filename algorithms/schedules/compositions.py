"""How MPICH splits a collective between the nodes' insides and their leaders."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from algorithms.candidate import DEFAULT, Candidate
from algorithms.schedules import allreduce, bcast, reduce
from algorithms.schedules.call import Call
from algorithms.schedules.steps import Comm, Manner, Pattern, Step, Wait
from algorithms.schedules.sweeps import kary_sweeps

_ALGORITHMS = {
    "bcast": bcast.ALGORITHMS,
    "allreduce": allreduce.ALGORITHMS,
    "reduce": reduce.ALGORITHMS,
    "ireduce": reduce.IREDUCE_ALGORITHMS,
}
# What the algorithms that split by node run inside, and run instead where nothing is split.
_INNER = {"smp": DEFAULT, "sched_smp": "nb"}
# The built-in choice splits Ibcast and Ireduce by node, but not Iallreduce.
_NON_BLOCKING_BY_NODE = (("bcast", "nb"), ("reduce", "nb"), ("ireduce", DEFAULT))
_FLAT = {"bcast": "gamma", "allreduce": "beta", "reduce": "gamma", "ireduce": "gamma"}
_RELEASE_GATHER = "release_gather"
_CELL_BYTES, _CELLS = 8192, 4  # release_gather's shared buffer


def composed(call: Call, ppn: int) -> Iterator[Step]:
    """The steps of a call on the world communicator."""
    candidate = call.candidate
    if ppn == 1:
        return _flat(call)
    name = str(candidate.get("composition") or _built_in_composition(call, ppn))
    if name != _FLAT[candidate.collective]:
        shared = candidate.get("shm") != "mpir"
        return _ByNode(call, ppn, _RELEASE_GATHER if shared else DEFAULT).steps(name)
    if candidate.algorithm == "smp" and candidate.collective == "bcast":
        return _smp_bcast(call, ppn)
    is_non_blocking = (candidate.collective, candidate.algorithm) in _NON_BLOCKING_BY_NODE
    inner = "nb" if is_non_blocking else _INNER.get(candidate.algorithm)
    if inner is None:
        return _flat(call)
    by_node = _ByNode(_running(call, inner), ppn, inner)
    return by_node.steps("alpha" if candidate.collective in ("bcast", "allreduce") else "beta")


def _running(call: Call, algorithm: str) -> Call:
    return replace(call, candidate=replace(call.candidate, algorithm=algorithm))


def _flat(call: Call) -> Iterator[Step]:
    if call.comm.size > 1 and call.comm.firsts:
        name = call.candidate.algorithm
        yield from _ALGORITHMS[call.candidate.collective][_INNER.get(name, name)](call)


def _built_in_composition(call: Call, ppn: int) -> str:
    collective, size_bytes = call.candidate.collective, call.size_bytes
    if collective == "allreduce":
        return "gamma" if call.comm.size == ppn else "alpha"
    if collective == "reduce":
        return "beta" if size_bytes <= reduce.SHORT_BYTES else "alpha"
    return _bcast_composition(call) if collective == "bcast" else _FLAT[collective]


def _bcast_composition(call: Call) -> str:
    if call.comm.size < bcast.FEW_RANKS or call.size_bytes < bcast.SHORT_BYTES:
        return "alpha"
    medium = call.comm.size == call.power_of_two and call.size_bytes < bcast.LONG_BYTES
    return "beta" if medium else "gamma"


def _smp_bcast(call: Call, ppn: int) -> Iterator[Step]:
    name = _bcast_composition(call)
    if name == _FLAT["bcast"]:
        return _flat(_running(call, "scatter_ring_allgather"))
    return _ByNode(_running(call, DEFAULT), ppn, DEFAULT).steps(name)


@dataclass(frozen=True)
class _ByNode:
    call: Call  # its algorithm is the leaders'
    ppn: int
    within_algorithm: str

    def steps(self, composition: str) -> Iterator[Step]:
        root, nodes = self.call.root, range(self.call.comm.size // self.ppn)
        home, local_root = divmod(root, self.ppn)
        before, own, after = nodes[:home], nodes[home : home + 1], nodes[home + 1 :]
        match self.call.candidate.collective, composition:
            case "bcast", "beta" if local_root:
                yield from self._within("bcast", own, local_root)
                yield from self._leaders(home)
                yield from self._within("bcast", before)
                yield from self._within("bcast", after)
            case "bcast", _:
                yield from self._hand_over(root, root - local_root)
                yield from self._leaders(home)
                yield from self._within("bcast", nodes)
            case "allreduce", "gamma" if len(nodes) == 1 and self.within_algorithm == DEFAULT:
                yield from _flat(self.call)
            case "allreduce", _:
                yield from self._within("reduce", nodes)
                yield from self._leaders(0)
                yield from self._within("bcast", nodes)
            case _, "alpha":
                yield from self._within("reduce", nodes)
                yield from self._leaders(0)
                yield from self._hand_over(0, root)
            case _:
                yield from self._within("reduce", before)
                yield from self._within("reduce", after)
                yield from self._leaders(home)
                yield from self._within("reduce", own, local_root)

    def _leaders(self, root: int) -> Iterator[Step]:
        leaders = Comm(self.call.comm.size // self.ppn, stride=self.ppn)
        return _flat(replace(self.call, comm=leaders, root=root))

    def _within(self, collective: str, nodes: range, root: int = 0) -> Iterator[Step]:
        comm = Comm(self.ppn, 1, range(nodes.start * self.ppn, nodes.stop * self.ppn, self.ppn))
        candidate = Candidate(collective, self.within_algorithm)
        call = replace(self.call, candidate=candidate, comm=comm, root=root)
        return _release_gather(call) if self.within_algorithm == _RELEASE_GATHER else _flat(call)

    def _hand_over(self, source: int, target: int) -> Iterator[Step]:
        if source != target:
            yield self.call.whole(Pattern.whole(np.array([source]), np.array([target])), Manner())


def _release_gather(call: Call) -> Iterator[Step]:
    """Copies through shared cells, as messages. More chunks than cells would overlap no more."""
    chunk_bytes = max(_CELL_BYTES, call.size_bytes // _CELLS)
    if call.candidate.collective == "bcast":
        sweep = kary_sweeps(call.comm.size, 64).down
    else:
        sweep = kary_sweeps(call.comm.size, 4 if call.size_bytes <= reduce.SHORT_BYTES else 2).up
    manner = Manner(Wait.DETACHED, Wait.DETACHED, reduces=call.candidate.collective != "bcast")
    yield call.pipeline(call.from_root, chunk_bytes, (sweep, manner))
