"""The messages of MPICH's broadcasts."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.schedules.call import Algorithm, Call
from algorithms.schedules.steps import Manner, Pattern, Ring, Round, Split, Step, Wait
from algorithms.schedules.sweeps import binomial_sweeps

# Where MPICH's built-in choice changes.
SHORT_BYTES = 12_288
LONG_BYTES = 524_288
FEW_RANKS = 8

_BLOCKING = Manner(sends=Wait.IN_TURN)
_NON_BLOCKING = Manner(sends=Wait.DETACHED)


def _binomial(call: Call, blocking: bool = True) -> Iterator[Step]:
    manner = _BLOCKING if blocking else _NON_BLOCKING
    yield call.pipeline(call.from_root, 0, (binomial_sweeps(call.comm.size).down, manner))


def _tree(call: Call) -> Iterator[Step]:
    manner = _NON_BLOCKING if call.candidate.get("is_non_blocking") else _BLOCKING
    yield call.pipeline(call.comm, 0, (call.tree().down, manner))


def _pipelined_tree(call: Call) -> Iterator[Step]:
    chunk_bytes = call.candidate.number("chunk_size")
    manner = _NON_BLOCKING if call.candidate.get("is_non_blocking") else _BLOCKING
    # Up to three chunks are posted early in any case.
    early = call.candidate.get("recv_pre_posted") or call.size_bytes <= 3 * chunk_bytes
    if manner is _NON_BLOCKING and early and 0 < chunk_bytes < call.size_bytes:
        manner = Manner(Wait.DETACHED, Wait.DETACHED)
    yield call.pipeline(call.comm, chunk_bytes, (call.tree().down, manner))


def _scatter(call: Call, blocking: bool) -> Iterator[Step]:
    manner = Manner() if blocking else _NON_BLOCKING
    for pattern in _scatter_patterns(call.comm.size, blocking):
        yield Round(call.from_root, pattern, _blocks(call), manner, skips_empty=True)


def _scatter_doubling(call: Call, blocking: bool = True) -> Iterator[Step]:
    yield from _scatter(call, blocking)
    for pattern in _doubling_patterns(call.comm.size):
        yield Round(call.from_root, pattern, _blocks(call))


def _scatter_ring(call: Call, blocking: bool = True) -> Iterator[Step]:
    yield from _scatter(call, blocking)
    yield Ring(call.from_root, _blocks(call))


def _built_in(call: Call, blocking: bool = True) -> Iterator[Step]:
    size_bytes = call.size_bytes + (not blocking)  # Ibcast's thresholds exclude their bound
    if call.comm.size < FEW_RANKS or size_bytes <= SHORT_BYTES:
        return _binomial(call, blocking)
    if call.comm.size == call.power_of_two and size_bytes <= LONG_BYTES:
        return _scatter_doubling(call, blocking)
    return _scatter_ring(call, blocking)


def _nb(call: Call) -> Iterator[Step]:
    return _built_in(call, blocking=False)


def _blocks(call: Call) -> Split:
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


@lru_cache(maxsize=32)
def _doubling_patterns(size: int) -> tuple[Pattern, ...]:
    patterns = []
    ranks = np.arange(size)
    for bit in range((size - 1).bit_length()):
        width = 1 << bit
        paired = ranks[ranks ^ width < size]
        patterns.append(Pattern(paired, paired ^ width, paired & -width, width))
        # In a last, partial group, those that had a partner pass its data on to those without.
        group = size & -2 * width
        served = size - group - width
        lower = np.arange(width)
        for distance in (1 << b for b in reversed(range(bit))):
            place = lower % (2 * distance)
            sources = group + lower[(place < min(served, distance)) & (place + distance >= served)]
            if len(sources):
                upper = np.full_like(sources, group + width)
                patterns.append(Pattern(sources, sources + distance, upper, width))
    return tuple(patterns)


ALGORITHMS: dict[str, Algorithm] = {
    DEFAULT: _built_in,
    "binomial": _binomial,
    "scatter_recursive_doubling_allgather": _scatter_doubling,
    "scatter_ring_allgather": _scatter_ring,
    "tree": _tree,
    "pipelined_tree": _pipelined_tree,
    "nb": _nb,
}
