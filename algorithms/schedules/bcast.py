"""Lists the messages of MPICH's broadcasts."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.schedules.call import (
    RELEASE_GATHER,
    Algorithm,
    ByNode,
    Invocation,
    Schedules,
    flat_schedules,
    split_by_node,
    through_shared_memory,
)
from algorithms.schedules.exchange import doubling_patterns
from algorithms.schedules.steps import (
    BLOCKING,
    Manner,
    Pattern,
    RankGroup,
    Ring,
    Round,
    Split,
    Step,
    Sweep,
    Wait,
)
from algorithms.schedules.sweeps import binomial_sweeps, kary_sweeps

# Where MPICH's built-in choice changes.
_SHORT_BYTES = 12_288
_LONG_BYTES = 524_288
_FEW_RANKS = 8

_NON_BLOCKING = Manner(sends=Wait.DETACHED)


def _binomial(call: Invocation, blocking: bool = True) -> Iterator[Step]:
    manner = BLOCKING if blocking else _NON_BLOCKING
    yield call.pipeline(call.from_root, 0, (binomial_sweeps(call.comm.size).down, manner))


def _tree(call: Invocation) -> Iterator[Step]:
    manner = _NON_BLOCKING if call.candidate.get("is_non_blocking") else BLOCKING
    yield call.pipeline(call.comm, 0, (call.tree().down, manner))


def _pipelined_tree(call: Invocation) -> Iterator[Step]:
    chunk_bytes = call.candidate.number("chunk_size")
    manner = _NON_BLOCKING if call.candidate.get("is_non_blocking") else BLOCKING
    # Up to three chunks are posted early in any case.
    early = call.candidate.get("recv_pre_posted") or call.size_bytes <= 3 * chunk_bytes
    if manner is _NON_BLOCKING and early and 0 < chunk_bytes < call.size_bytes:
        manner = Manner(Wait.DETACHED, Wait.DETACHED)
    yield call.pipeline(call.comm, chunk_bytes, (call.tree().down, manner))


def _scatter(call: Invocation, blocking: bool) -> Iterator[Step]:
    manner = Manner() if blocking else _NON_BLOCKING
    for pattern in _scatter_patterns(call.comm.size, blocking):
        yield Round(call.from_root, pattern, _blocks(call), manner, skips_empty=True)


def _scatter_doubling(call: Invocation, blocking: bool = True) -> Iterator[Step]:
    yield from _scatter(call, blocking)
    for pattern in doubling_patterns(call.comm.size):
        yield Round(call.from_root, pattern, _blocks(call))


def _scatter_ring(call: Invocation, blocking: bool = True) -> Iterator[Step]:
    yield from _scatter(call, blocking)
    yield Ring(call.from_root, _blocks(call))


def _built_in(call: Invocation, blocking: bool = True) -> Iterator[Step]:
    size_bytes = call.size_bytes + (not blocking)  # Ibcast's thresholds exclude their bound
    if call.comm.size < _FEW_RANKS or size_bytes <= _SHORT_BYTES:
        return _binomial(call, blocking)
    if call.comm.size == call.power_of_two and size_bytes <= _LONG_BYTES:
        return _scatter_doubling(call, blocking)
    return _scatter_ring(call, blocking)


def _nb(call: Invocation) -> Iterator[Step]:
    return _built_in(call, blocking=False)


def _sched_doubling(call: Invocation) -> Iterator[Step]:
    is_power = call.comm.size == call.power_of_two
    return _scatter_doubling(call, blocking=False) if is_power else nonblocking(call)


def _tsp(call: Invocation, comm: RankGroup, sweep: Sweep) -> Iterator[Step]:
    manner = Manner(Wait.DETACHED, Wait.DETACHED)
    yield call.pipeline(comm, call.candidate.number("chunk_size"), (sweep, manner))


def _blocks(call: Invocation) -> Split:
    return Split.rounded_up(call.size_bytes, call.comm.size, unit_bytes=1)


@lru_cache(maxsize=32)
def _scatter_patterns(size: int, blocking: bool) -> tuple[Pattern, ...]:
    patterns = []
    for width in (1 << bit for bit in reversed(range((size - 1).bit_length()))):
        sources = np.arange(0, size - width, 2 * width)
        # Ibcast sends a rank's first child everything up to the end of the buffer.
        overshoots = (sources & -sources == 2 * width) & (not blocking)
        targets = sources + width
        patterns.append(Pattern(sources, targets, targets, np.where(overshoots, size, width)))
    return tuple(patterns)


def _leaders_first(parts: ByNode) -> Iterator[Step]:
    root, ppn = parts.call.root, parts.call.ppn
    yield from parts.send(root, root - root % ppn)
    yield from parts.leaders(root // ppn)
    yield from parts.within("bcast", parts.nodes)


def _roots_node_first(parts: ByNode) -> Iterator[Step]:
    home, local_root = divmod(parts.call.root, parts.call.ppn)
    if not local_root:
        yield from _leaders_first(parts)
        return
    yield from parts.within("bcast", parts.nodes[home : home + 1], local_root)
    yield from parts.leaders(home)
    yield from parts.within("bcast", parts.nodes[:home])
    yield from parts.within("bcast", parts.nodes[home + 1 :])


def _built_in_composition(call: Invocation) -> str:
    if call.comm.size < _FEW_RANKS or call.size_bytes < _SHORT_BYTES:
        return "alpha"
    medium = call.comm.size == call.power_of_two and call.size_bytes < _LONG_BYTES
    return "beta" if medium else "gamma"


def _smp(parts: ByNode) -> Iterator[Step]:
    name = _built_in_composition(parts.call)
    return _scatter_ring(parts.call) if name == "gamma" else SCHEDULES.compositions[name](parts)


nonblocking = split_by_node(_leaders_first, "nb", _nb)
_ALGORITHMS: dict[str, Algorithm] = {
    DEFAULT: _built_in,
    "binomial": _binomial,
    "scatter_recursive_doubling_allgather": _scatter_doubling,
    "scatter_ring_allgather": _scatter_ring,
    "tree": _tree,
    "pipelined_tree": _pipelined_tree,
    "nb": nonblocking,
    "smp": split_by_node(_smp, DEFAULT, _built_in),
    RELEASE_GATHER: lambda call: through_shared_memory(call, kary_sweeps(call.comm.size, 64).down),
}
SCHEDULES: Schedules = Schedules(
    _ALGORITHMS,
    {
        "alpha": _leaders_first,
        "beta": _roots_node_first,
        "gamma": ByNode.flat,
        "delta": _leaders_first,
    },
    _built_in_composition,
)
NONBLOCKING_SCHEDULES = flat_schedules(
    {
        DEFAULT: nonblocking,
        "nb": nonblocking,  # what `sched_smp` runs between nodes
        "sched_smp": nonblocking,
        "sched_binomial": lambda call: _binomial(call, blocking=False),
        "sched_scatter_recursive_doubling_allgather": _sched_doubling,
        "sched_scatter_ring_allgather": lambda call: _scatter_ring(call, blocking=False),
        "tsp_tree": lambda call: _tsp(call, call.comm, call.tree().down),
        "tsp_ring": lambda call: _tsp(call, call.from_root, kary_sweeps(call.comm.size, 1).down),
    }
)
