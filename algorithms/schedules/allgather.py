"""Lists the messages of MPICH's allgathers. Allgatherv's are those for equal blocks."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.schedules.call import Algorithm, Invocation, flat_schedules
from algorithms.schedules.exchange import Exchange, Fold, exchange_among
from algorithms.schedules.steps import Pattern, Ring, Step

# Where MPICH's built-in choice changes, by the whole result, and allgatherv's pieces.
_SHORT_BYTES = 81_920
_LONG_BYTES = 524_288
_RING_PIECE_BYTES = 32_768


@lru_cache(maxsize=64)
def _bruck_patterns(size: int, k: int) -> tuple[Pattern, ...]:
    """Return rounds in which each rank sends all that it has to k - 1 ranks below it."""
    patterns, held = [], 1
    while held < size:
        distances = np.arange(held, min(k * held, size), held)
        widths = np.minimum(held, size - distances)
        patterns.append(Pattern.shifted(size, -distances, widths))
        held *= k
    return tuple(patterns)


@lru_cache(maxsize=64)
def _exchange_patterns(exchange: Exchange, size: int, farthest_first: bool) -> tuple[Pattern, ...]:
    ranks, idle, takers = exchange.ranks, exchange.fold_in.sources, exchange.fold_in.targets
    owners = members = np.arange(exchange.power)
    patterns = [Pattern(idle, takers, idle)]
    if farthest_first:  # ranks first swap blocks, so that what each gathers lies together
        owners = exchange.mirrored(members)
        moved = members[owners != members]
        patterns.append(Pattern(ranks[moved], ranks[owners[moved]], *exchange.run(moved, 0)))
    for done in range(exchange.phases):
        a, b = exchange.pairs(exchange.phases - 1 - done if farthest_first else done)
        patterns.append(Pattern(ranks[a], ranks[b], *exchange.run(owners[a], done)))
    return (*patterns, Pattern(takers, idle, np.zeros_like(idle), size))


def _brucks(call: Invocation, k: int = 2) -> Iterator[Step]:
    return call.in_blocks(_bruck_patterns(call.comm.size, k))


def _recexch(call: Invocation, k: int, farthest_first: bool = False) -> Iterator[Step]:
    size = call.comm.size
    exchange = exchange_among(size, min(k, size), Fold.TO_NEXT)
    return call.in_blocks(_exchange_patterns(exchange, size, farthest_first))


def _ring(call: Invocation) -> Iterator[Step]:
    in_pieces = call.candidate.collective == "allgatherv"
    yield Ring(call.comm, call.blocks, piece_bytes=_RING_PIECE_BYTES if in_pieces else None)


def _recursive_doubling(call: Invocation) -> Iterator[Step]:
    return _recexch(call, 2) if call.comm.size == call.power_of_two else _built_in(call)


def _built_in(call: Invocation) -> Iterator[Step]:
    total_bytes = call.blocks.total_bytes
    if call.comm.size == call.power_of_two:
        return _recexch(call, 2) if total_bytes < _LONG_BYTES else _ring(call)
    return _brucks(call) if total_bytes < _SHORT_BYTES else _ring(call)


_ALGORITHMS: dict[str, Algorithm] = {
    DEFAULT: _built_in,
    "nb": _built_in,
    "brucks": _brucks,
    "ring": _ring,
    "recursive_doubling": _recursive_doubling,
    "k_brucks": lambda call: _brucks(call, call.candidate.number("k")),
    "recexch_doubling": lambda call: _recexch(call, call.candidate.number("k")),
    "recexch_halving": lambda call: _recexch(call, call.candidate.number("k"), True),
}
SCHEDULES = flat_schedules(_ALGORITHMS)
