"""Describes one call, and how MPICH splits it between the nodes' insides and their leaders."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pkgutil import resolve_name

from algorithms.candidate import DEFAULT, Candidate
from algorithms.collectives import collective
from algorithms.mpich.terms import element_bytes
from algorithms.schedules.steps import (
    Manner,
    Pattern,
    Pipeline,
    RankGroup,
    Round,
    Split,
    Step,
    Sweep,
    Wait,
    one_message,
)
from algorithms.schedules.sweeps import Sweeps

_PLAIN = Manner()
RELEASE_GATHER = "release_gather"
_CELL_BYTES, _CELLS = 8192, 4  # release_gather's shared buffer


@dataclass(frozen=True)
class Invocation:
    candidate: Candidate
    comm: RankGroup
    ppn: int  # members to a node; 1 once a composition has split them
    size_bytes: int
    root: int  # a member of the communicator
    sweeps_of: Callable[[Candidate, RankGroup, int], Sweeps]  # a candidate's tree, from a root

    @property
    def reduces(self) -> bool:
        return collective(self.candidate.collective).reduces

    @property
    def from_root(self) -> RankGroup:
        """The communicator, numbered from the root."""
        return replace(self.comm, origin=self.root)

    @property
    def power_of_two(self) -> int:
        return 1 << self.comm.size.bit_length() - 1

    @property
    def element_bytes(self) -> int:
        return element_bytes(self.size_bytes)

    @property
    def count(self) -> int:
        return self.size_bytes // self.element_bytes

    @property
    def can_halve(self) -> bool:
        return self.count >= self.power_of_two

    @property
    def blocks(self) -> Split:
        """A buffer with a block for each member."""
        return Split(self.size_bytes * self.comm.size, self.comm.size, self.size_bytes)

    def tree(self) -> Sweeps:
        return self.sweeps_of(self.candidate, self.comm, self.root)

    def whole(self, pattern: Pattern, manner: Manner = _PLAIN) -> Round:
        """Return a round in which every message is the whole buffer."""
        return Round(self.comm, pattern, Split(self.size_bytes), manner)

    def in_blocks(self, patterns: Iterable[Pattern], manner: Manner = _PLAIN) -> Iterator[Step]:
        """Return a round for each pattern, in a buffer with a block for each member."""
        return (Round(self.comm, pattern, self.blocks, manner) for pattern in patterns)

    def pipeline(
        self, comm: RankGroup, chunk_bytes: int, *sweeps: tuple[Sweep, Manner]
    ) -> Pipeline:
        """Pass the buffer through the sweeps in chunks, or whole if those are below one element."""
        unit = self.element_bytes if self.reduces else 1
        chunk = chunk_bytes // unit * unit
        size = self.size_bytes
        return Pipeline(comm, sweeps, size, chunk if 0 < chunk < size else size)


Algorithm = Callable[[Invocation], Iterator[Step]]


@dataclass(frozen=True)
class ByNode:
    """Gives the parts of a composition: those within nodes, among leaders and among all ranks."""

    call: Invocation  # its algorithm is the leaders'
    within_algorithm: str

    @property
    def nodes(self) -> range:
        return range(self.call.comm.size // self.call.ppn)

    def flat(self) -> Iterator[Step]:
        """Return the steps of the algorithm among all ranks."""
        return _run(self.call)

    def leaders(self, root: int) -> Iterator[Step]:
        leaders = RankGroup(len(self.nodes), stride=self.call.ppn)
        return _run(replace(self.call, comm=leaders, root=root, ppn=1))

    def within(self, name: str, nodes: range, root: int = 0) -> Iterator[Step]:
        """Return the steps of the named collective inside each of these nodes."""
        ppn, candidate = self.call.ppn, Candidate(name, self.within_algorithm)
        comm = RankGroup(ppn, 1, range(nodes.start * ppn, nodes.stop * ppn, ppn))
        return _run(replace(self.call, candidate=candidate, comm=comm, root=root, ppn=1))

    def send(self, source: int, target: int) -> Iterator[Step]:
        if source != target:
            yield self.call.whole(one_message(source, target))


Composition = Callable[[ByNode], Iterator[Step]]


@dataclass(frozen=True)
class Schedules:
    """One collective's algorithms and compositions, by MPICH's names."""

    algorithms: Mapping[str, Algorithm]
    compositions: Mapping[str, Composition]
    built_in_composition: Callable[[Invocation], str]


def flat_schedules(algorithms: Mapping[str, Algorithm]) -> Schedules:
    """Return the schedules of a collective whose algorithm always runs among all ranks.

    MPICH's name for that composition differs by collective. Allgather and alltoall also have one
    that goes by node, which only a site's file chooses; the flat one stands in for it.
    """
    return Schedules(algorithms, dict.fromkeys(("alpha", "beta"), ByNode.flat), lambda call: "beta")


def composed(call: Invocation) -> Iterator[Step]:
    """Return the steps of a whole call, split by node as its composition says."""
    if call.ppn == 1:
        return _run(call)
    schedules = _schedules(call.candidate.collective)
    name = str(call.candidate.get("composition") or schedules.built_in_composition(call))
    within = DEFAULT if call.candidate.get("shm") == "mpir" else RELEASE_GATHER
    return schedules.compositions[name](ByNode(call, within))


def split_by_node(composition: Composition, inner: str, otherwise: Algorithm) -> Algorithm:
    """Return an algorithm that runs `inner` within and between nodes of several ranks."""

    def algorithm(call: Invocation) -> Iterator[Step]:
        if call.ppn == 1:
            return otherwise(call)
        candidate = replace(call.candidate, algorithm=inner)
        return composition(ByNode(replace(call, candidate=candidate), inner))

    return algorithm


def through_shared_memory(call: Invocation, sweep: Sweep) -> Iterator[Step]:
    """Model copies through shared cells as messages. More chunks than cells overlap no more."""
    manner = Manner(Wait.DETACHED, Wait.DETACHED, call.reduces)
    chunk_bytes = max(_CELL_BYTES, call.size_bytes // _CELLS)
    yield call.pipeline(call.from_root, chunk_bytes, (sweep, manner))


def _run(call: Invocation) -> Iterator[Step]:
    if call.comm.size > 1 and call.comm.firsts:
        yield from _schedules(call.candidate.collective).algorithms[call.candidate.algorithm](call)


@cache
def _schedules(name: str) -> Schedules:
    schedules: Schedules = resolve_name(collective(name).schedules)
    return schedules
