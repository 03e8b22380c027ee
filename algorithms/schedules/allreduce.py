"""Lists the messages of MPICH's allreduces."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from algorithms.candidate import DEFAULT, Candidate
from algorithms.schedules.call import (
    Algorithm,
    ByNode,
    Invocation,
    Schedules,
    composed,
    flat_schedules,
    split_by_node,
)
from algorithms.schedules.exchange import Exchange, Fold, exchange_among
from algorithms.schedules.steps import REDUCING, Manner, Ring, Round, Split, Step, Wait

# Where MPICH's built-in choice changes, and the pieces in which its ring gathers.
_SHORT_BYTES = 8
_NB_SHORT_BYTES = 2048
_RING_PIECE_BYTES = 32_768


def _folded(call: Invocation, exchange: Exchange, rounds: Iterable[Step]) -> Iterator[Step]:
    yield call.whole(exchange.fold_in, REDUCING)
    yield from rounds
    yield call.whole(exchange.fold_in.reversed)


def _exchange_whole(call: Invocation, k: int, fold: Fold) -> Iterator[Step]:
    # Every way of folding is the same where nobody is left over.
    exchange = exchange_among(call.comm.size, k, fold)
    if exchange.power == call.comm.size:
        exchange = exchange_among(call.comm.size, k, Fold.TO_NEXT)
    return _folded(call, exchange, (call.whole(p, REDUCING) for p in exchange.whole))


def _scatter_and_gather(call: Invocation, k: int, split: Split) -> Iterator[Step]:
    exchange = exchange_among(call.comm.size, k, Fold.TO_NEXT)
    rounds = [Round(call.comm, pattern, split, REDUCING) for pattern in exchange.scattering]
    rounds += [Round(call.comm, pattern, split) for pattern in exchange.gathering]
    return _folded(call, exchange, rounds)


def _radix(call: Invocation) -> int:
    return min(call.candidate.number("k"), call.comm.size)


def _recursive_doubling(call: Invocation) -> Iterator[Step]:
    return _exchange_whole(call, 2, Fold.TO_NEXT)


def _recursive_multiplying(call: Invocation) -> Iterator[Step]:
    return _exchange_whole(call, call.candidate.number("k"), Fold.WRAPPED)


def recexch(call: Invocation) -> Iterator[Step]:
    return _exchange_whole(call, _radix(call), Fold.TO_NEXT)


def _reduce_scatter_allgather(call: Invocation) -> Iterator[Step]:
    if not call.can_halve:
        return _recursive_doubling(call)
    return _scatter_and_gather(call, 2, Split.evenly(call.size_bytes, call.power_of_two))


def _k_reduce_scatter_allgather(call: Invocation) -> Iterator[Step]:
    power = exchange_among(call.comm.size, _radix(call), Fold.TO_NEXT).power
    return _scatter_and_gather(call, _radix(call), Split.rounded_down(call.size_bytes, power))


def _ring(call: Invocation) -> Iterator[Step]:
    split = Split.rounded_up(call.size_bytes, call.comm.size, call.element_bytes)
    yield Ring(call.comm, split, shift=-1, reduces=True)
    yield Ring(call.comm, split, piece_bytes=_RING_PIECE_BYTES)


def _tree(call: Invocation) -> Iterator[Step]:
    """Pass each chunk all the way up and down the tree before the next one starts."""
    tree = call.tree()
    up = tree.up, Manner(Wait.DETACHED, Wait.IN_TURN, reduces=True)
    down = tree.down, Manner(Wait.DETACHED)
    yield call.pipeline(call.comm, call.candidate.number("chunk_size"), up, down)


def _built_in(call: Invocation) -> Iterator[Step]:
    short = call.size_bytes <= _SHORT_BYTES
    return _recursive_doubling(call) if short else _reduce_scatter_allgather(call)


def _nb(call: Invocation) -> Iterator[Step]:
    short = call.size_bytes <= _NB_SHORT_BYTES
    return _recursive_doubling(call) if short else _sched_reduce_scatter_allgather(call)


def _sched_naive(call: Invocation) -> Iterator[Step]:
    for name in ("ireduce", "ibcast"):
        yield from composed(replace(call, candidate=Candidate(name)))


def _sched_reduce_scatter_allgather(call: Invocation) -> Iterator[Step]:
    if not call.can_halve:
        return _recursive_doubling(call)
    return _scatter_and_gather(call, 2, Split.rounded_down(call.size_bytes, call.power_of_two))


def _among_leaders(parts: ByNode) -> Iterator[Step]:
    yield from parts.within("reduce", parts.nodes)
    yield from parts.leaders(0)
    yield from parts.within("bcast", parts.nodes)


def _on_one_node(parts: ByNode) -> Iterator[Step]:
    if len(parts.nodes) == 1 and parts.within_algorithm == DEFAULT:
        return replace(parts, call=replace(parts.call, ppn=1)).flat()
    return _among_leaders(parts)


_ALGORITHMS: dict[str, Algorithm] = {
    DEFAULT: _built_in,
    "recursive_doubling": _recursive_doubling,
    "recursive_multiplying": _recursive_multiplying,
    "reduce_scatter_allgather": _reduce_scatter_allgather,
    "recexch": recexch,
    "k_reduce_scatter_allgather": _k_reduce_scatter_allgather,
    "ring": _ring,
    "tree": _tree,
    "nb": _nb,
    "smp": split_by_node(_among_leaders, DEFAULT, _built_in),
}
SCHEDULES = Schedules(
    _ALGORITHMS,
    {"alpha": _among_leaders, "beta": ByNode.flat, "gamma": _on_one_node},
    lambda call: "gamma" if call.comm.size == call.ppn else "alpha",
)
NONBLOCKING_SCHEDULES = flat_schedules(
    {
        DEFAULT: _nb,
        "nb": _nb,  # what `sched_smp` runs between nodes
        "sched_naive": _sched_naive,
        "sched_recursive_doubling": _recursive_doubling,
        "sched_reduce_scatter_allgather": _sched_reduce_scatter_allgather,
        "sched_smp": split_by_node(_among_leaders, "nb", _nb),
        "tsp_recexch_single_buffer": recexch,
        "tsp_recexch_multiple_buffer": recexch,
        "tsp_recexch_reduce_scatter_recexch_allgatherv": _k_reduce_scatter_allgather,
        "tsp_ring": _ring,
        "tsp_tree": _tree,
    }
)
