"""Lists the messages of MPICH's reduce-scatters, for equal blocks."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.schedules.call import Invocation, flat_schedules
from algorithms.schedules.exchange import Fold, doubling_patterns, exchange_among
from algorithms.schedules.steps import REDUCING, Pattern, Rotation, Round, Step

_LONG_BYTES = 524_288  # of the whole input, where MPICH's built-in choice changes


@lru_cache(maxsize=32)
def _halving_patterns(size: int) -> tuple[Pattern, ...]:
    """Return the rounds of halving. The last hands results to the ranks beyond a power of two."""
    exchange = exchange_among(size, 2, Fold.TO_NEXT)
    ranks, idle, takers = exchange.ranks, exchange.fold_in.sources, exchange.fold_in.targets
    patterns = [Pattern(idle, takers, np.zeros_like(idle), size)]
    for phase in reversed(range(exchange.phases)):
        a, b = exchange.pairs(phase)
        patterns.append(Pattern(ranks[a], ranks[b], *exchange.run(b, phase)))
    return (*patterns, Pattern(takers, idle, idle))


@lru_cache(maxsize=32)
def _doubling_patterns(size: int) -> tuple[Pattern, ...]:
    """Return a gather's rounds, but sending all the blocks that the gather would not send."""
    patterns = []
    for each in doubling_patterns(size):
        kept = np.minimum(each.width, size - each.first_blocks)
        patterns.append(Pattern(each.sources, each.targets, np.zeros_like(kept), size - kept))
    return tuple(patterns)


def _recursive_halving(call: Invocation) -> Iterator[Step]:
    *patterns, last = _halving_patterns(call.comm.size)
    yield from call.in_blocks(patterns, REDUCING)
    yield Round(call.comm, last, call.blocks)


def _recursive_doubling(call: Invocation) -> Iterator[Step]:
    return call.in_blocks(_doubling_patterns(call.comm.size), REDUCING)


def _noncommutative(call: Invocation) -> Iterator[Step]:
    if call.comm.size != call.power_of_two:
        return _built_in(call)
    return call.in_blocks(exchange_among(call.comm.size, 2, Fold.TO_NEXT).scattering, REDUCING)


def _pairwise(call: Invocation) -> Iterator[Step]:
    yield Rotation(call.comm, call.size_bytes, manner=REDUCING)


def _built_in(call: Invocation) -> Iterator[Step]:
    return _recursive_halving(call) if call.blocks.total_bytes < _LONG_BYTES else _pairwise(call)


def _nb(call: Invocation) -> Iterator[Step]:
    """Choose as the non-blocking form does. The block form compares its count, not its bytes."""
    if call.candidate.collective == "reduce_scatter":
        return _built_in(call)
    is_short = call.count * call.comm.size < _LONG_BYTES
    return _recursive_halving(call) if is_short else _pairwise(call)


SCHEDULES = flat_schedules(
    {
        DEFAULT: _built_in,
        "nb": _nb,
        "recursive_doubling": _recursive_doubling,
        "recursive_halving": _recursive_halving,
        "pairwise": _pairwise,
        "noncommutative": _noncommutative,
    }
)
