"""Lists the messages of MPICH's reduces, blocking and not."""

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
    split_by_node,
    through_shared_memory,
)
from algorithms.schedules.exchange import Exchange, Fold, exchange_among
from algorithms.schedules.steps import (
    REDUCING,
    Manner,
    Pattern,
    RankGroup,
    Round,
    Split,
    Step,
    Wait,
)
from algorithms.schedules.sweeps import Sweeps, binomial_sweeps, kary_sweeps

_SHORT_BYTES = 2048  # where MPICH's built-in choice changes


def _binomial(call: Invocation) -> Iterator[Step]:
    tree = binomial_sweeps(call.comm.size, nearest_first=True)
    manner = Manner(Wait.DETACHED, Wait.IN_TURN, reduces=True)
    yield call.pipeline(call.from_root, 0, (tree.up, manner))


def _scatter_and_gather(call: Invocation, split: Split) -> Iterator[Step]:
    if not call.can_halve:
        yield from _binomial(call)
        return
    exchange = exchange_among(call.comm.size, 2, Fold.TO_PREVIOUS)
    yield call.whole(exchange.fold_in, REDUCING)
    yield from (Round(call.comm, p, split, REDUCING) for p in exchange.scattering)
    yield from (Round(call.comm, p, split) for p in _gather_patterns(exchange, call.root))


@lru_cache(maxsize=64)
def _gather_patterns(exchange: Exchange, root: int) -> tuple[Pattern, ...]:
    patterns = []
    ranks = exchange.ranks.copy()
    if root not in ranks:  # it was folded away, and now takes the place of rank 0
        patterns.append(Pattern.whole(np.array([0]), np.array([root])))
        ranks[0] = root
    goal = int(np.flatnonzero(ranks == root)[0])
    for phase in reversed(range(exchange.phases)):
        senders = np.arange(1 << phase) + ((goal >> phase ^ 1) << phase)
        takers = senders ^ 1 << phase
        patterns.append(Pattern(ranks[senders], ranks[takers], *exchange.share(senders, phase)))
    return tuple(patterns)


def _reduce_scatter_gather(call: Invocation) -> Iterator[Step]:
    return _scatter_and_gather(call, Split.evenly(call.size_bytes, call.power_of_two))


def _sched_reduce_scatter_gather(call: Invocation) -> Iterator[Step]:
    return _scatter_and_gather(call, Split.rounded_down(call.size_bytes, call.power_of_two))


def _chunked(call: Invocation, comm: RankGroup, tree: Sweeps) -> Iterator[Step]:
    chunk_bytes = call.candidate.number("chunk_size")
    # Children that share a buffer take turns, but chunks do not wait for one another.
    overlaps = call.candidate.get("buffer_per_child") or 0 < chunk_bytes < call.size_bytes
    manner = Manner(Wait.DETACHED, Wait.DETACHED if overlaps else Wait.IN_TURN, reduces=True)
    yield call.pipeline(comm, chunk_bytes, (tree.up, manner))


def _tsp_tree(call: Invocation) -> Iterator[Step]:
    return _chunked(call, call.comm, call.tree())


def _tsp_ring(call: Invocation) -> Iterator[Step]:
    return _chunked(call, call.from_root, kary_sweeps(call.comm.size, 1))


def _built_in(call: Invocation) -> Iterator[Step]:
    return _binomial(call) if call.size_bytes <= _SHORT_BYTES else _reduce_scatter_gather(call)


def _nb(call: Invocation) -> Iterator[Step]:
    short = call.size_bytes <= _SHORT_BYTES
    return _binomial(call) if short else _sched_reduce_scatter_gather(call)


def _release_gather(call: Invocation) -> Iterator[Step]:
    k = 4 if call.size_bytes <= _SHORT_BYTES else 2
    return through_shared_memory(call, kary_sweeps(call.comm.size, k).up)


def _through_rank_zero(parts: ByNode) -> Iterator[Step]:
    yield from parts.within("reduce", parts.nodes)
    yield from parts.leaders(0)
    yield from parts.send(0, parts.call.root)


def _roots_node_last(parts: ByNode) -> Iterator[Step]:
    home, local_root = divmod(parts.call.root, parts.call.ppn)
    yield from parts.within("reduce", parts.nodes[:home])
    yield from parts.within("reduce", parts.nodes[home + 1 :])
    yield from parts.leaders(home)
    yield from parts.within("reduce", parts.nodes[home : home + 1], local_root)


_nb_by_node = split_by_node(_roots_node_last, "nb", _nb)
_ALGORITHMS: dict[str, Algorithm] = {
    DEFAULT: _built_in,
    "binomial": _binomial,
    "reduce_scatter_gather": _reduce_scatter_gather,
    "nb": _nb_by_node,
    "smp": split_by_node(_roots_node_last, DEFAULT, _built_in),
    "sched_binomial": _binomial,
    "sched_reduce_scatter_gather": _sched_reduce_scatter_gather,
    "sched_smp": _nb_by_node,
    "tsp_tree": _tsp_tree,
    "tsp_ring": _tsp_ring,
    RELEASE_GATHER: _release_gather,
}
SCHEDULES = Schedules(
    _ALGORITHMS,
    {"alpha": _through_rank_zero, "beta": _roots_node_last, "gamma": ByNode.flat},
    lambda call: "beta" if call.size_bytes <= _SHORT_BYTES else "alpha",
)
NONBLOCKING_SCHEDULES = Schedules(
    _ALGORITHMS | {DEFAULT: _nb_by_node}, SCHEDULES.compositions, lambda call: "gamma"
)
