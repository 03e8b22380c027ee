"""Lists the messages that Open MPI sends. Where MPICH sends the same, its schedule serves.

Only coll/tuned's are exact. HAN's levels follow one another here, without its pipeline, and where
libnbc chooses an algorithm, tuned's built-in choice stands in.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.openmpi import trees
from algorithms.openmpi.builtin import builtin_choice
from algorithms.openmpi.catalog import FANOUT, HAN_SIMPLE, algorithm_of, segment_bytes
from algorithms.openmpi.fallbacks import fallbacks
from algorithms.openmpi.space import is_under_han
from algorithms.schedules import allgather, allreduce, alltoall, barrier, bcast, reduce
from algorithms.schedules import reduce_scatter as scattering
from algorithms.schedules.call import Algorithm, Invocation
from algorithms.schedules.exchange import Fold, exchange_among
from algorithms.schedules.gather import gather, scatter
from algorithms.schedules.steps import (
    BLOCKING,
    REDUCING,
    Manner,
    Pattern,
    Pipeline,
    RankGroup,
    Ring,
    Rotation,
    Round,
    Schedule,
    Split,
    Step,
    Sweep,
    Wait,
    one_message,
)
from algorithms.schedules.sweeps import Sweeps, binomial_sweeps, kary_sweeps
from topology.placement import Shape

_BLOCKING_AND_REDUCING = Manner(sends=Wait.IN_TURN, reduces=True)
_REDUCING_IN_TURN = Manner(Wait.IN_TURN, Wait.IN_TURN, reduces=True)
_MOST_RANKS_IN_TURN = 64  # a round for each of more would be slow to predict

TreeOf = Callable[[Invocation], Sweeps]


def _tuned_steps(call: Invocation) -> Iterator[Step]:
    """Yield the steps of the candidate's algorithm in tuned, or else of the built-in choice."""
    if call.comm.size > 1:
        named = call.candidate
        if not algorithm_of(named):
            named = builtin_choice(named.collective, call.comm.size, call.size_bytes)
        *_, runs = named, *fallbacks(named, call.comm.size, call.count, call.element_bytes)
        yield from _ALGORITHMS[runs.collective][runs.algorithm](replace(call, candidate=runs))


def _built_in(collective: str, call: Invocation, size_bytes: int) -> Iterator[Step]:
    return _tuned_steps(replace(call, candidate=Candidate(collective), size_bytes=size_bytes))


def _star(call: Invocation) -> Sweeps:
    return kary_sweeps(call.comm.size, call.comm.size)


def _chains(call: Invocation) -> Sweeps:
    return trees.chains(call.comm.size, int(call.candidate.get(FANOUT) or 1))


def _nearest_first(call: Invocation) -> Sweeps:
    return binomial_sweeps(call.comm.size, nearest_first=True)


def _sized(tree: Callable[[int], Sweeps]) -> TreeOf:
    return lambda call: tree(call.comm.size)


def _down(tree: TreeOf, call: Invocation) -> Iterator[Step]:
    yield call.pipeline(call.from_root, segment_bytes(call.candidate), (tree(call).down, Manner()))


def _up(tree: TreeOf, call: Invocation) -> Iterator[Step]:
    manner = _REDUCING_IN_TURN if tree is _star else _BLOCKING_AND_REDUCING
    yield call.pipeline(call.from_root, segment_bytes(call.candidate), (tree(call).up, manner))


def _split_binary_tree(call: Invocation) -> Iterator[Step]:
    """Send each half down one side of the tree, and then swap between the two sides."""
    half = replace(call, size_bytes=-(-call.count // 2) * call.element_bytes)
    sweep = trees.binary(call.comm.size).down
    yield half.pipeline(call.from_root, segment_bytes(call.candidate), (sweep, BLOCKING))
    yield Round(call.from_root, _swap_of_sides(call.comm.size), Split(half.size_bytes))


@lru_cache(maxsize=32)
def _swap_of_sides(size: int) -> Pattern:
    """Pair the ranks of the two sides. A last rank with no partner gets its half from the root."""
    targets = np.arange(1, size)
    return Pattern.whole(np.where(targets % 2, targets + 1, targets - 1) % size, targets)


def _in_order_binary(call: Invocation) -> Iterator[Step]:
    last, sweep = call.comm.size - 1, trees.in_order_binary(call.comm.size).up
    yield call.pipeline(call.comm, segment_bytes(call.candidate), (sweep, _BLOCKING_AND_REDUCING))
    if call.root != last:
        yield call.whole(one_message(last, call.root))


@lru_cache(maxsize=32)
def _fold_by_halves(size: int) -> tuple[Pattern, Pattern]:
    """Return two rounds: spare pairs swap halves, then the odd rank hands its reduced half over."""
    pairs = exchange_among(size, 2, Fold.TO_PREVIOUS).fold_in
    odd, even = pairs.sources, pairs.targets
    both = np.concatenate([odd, even])
    return Pattern(both, both ^ 1, 1 - both % 2), Pattern(odd, even, np.ones_like(odd))


def _folded_by_halves(call: Invocation) -> Iterator[Step]:
    swap, handover = _fold_by_halves(call.comm.size)
    yield Round(call.comm, swap, Split.rounded_down(call.size_bytes, 2), REDUCING)
    yield Round(call.comm, handover, Split.rounded_down(call.size_bytes, 2))


def _rabenseifner_reduce(call: Invocation) -> Iterator[Step]:
    yield from _folded_by_halves(call)
    _, *after_the_fold = reduce.SCHEDULES.algorithms["reduce_scatter_gather"](call)
    yield from after_the_fold


def _linear_allreduce(call: Invocation) -> Iterator[Step]:
    yield from _up(_star, call)
    yield from _down(_star, call)


def _nonoverlapping(call: Invocation) -> Iterator[Step]:
    yield from _built_in("reduce", call, call.size_bytes)
    yield from _built_in("bcast", call, call.size_bytes)


def _ring_allreduce(call: Invocation) -> Iterator[Step]:
    """Reduce round the ring, once for each segment of a block, and then gather round it."""
    size = call.comm.size
    lap_bytes = size * segment_bytes(call.candidate)
    laps = max(1, round(call.size_bytes / lap_bytes)) if lap_bytes else 1
    yield from [Ring(call.comm, Split.evenly(call.size_bytes // laps, size), reduces=True)] * laps
    yield Ring(call.comm, Split.evenly(call.size_bytes, size), shift=1)


def _rabenseifner_allreduce(call: Invocation) -> Iterator[Step]:
    exchange = exchange_among(call.comm.size, 2, Fold.TO_PREVIOUS)
    split = Split.evenly(call.size_bytes, call.power_of_two)
    yield from _folded_by_halves(call)
    yield from (Round(call.comm, pattern, split, REDUCING) for pattern in exchange.scattering)
    yield from (Round(call.comm, pattern, split) for pattern in exchange.gathering)
    yield call.whole(exchange.fold_in.reversed)


def _gather_in_sync(call: Invocation) -> Iterator[Step]:
    """Ask each rank in turn for its first segment, which the rest of its block follows."""
    size_bytes, last = call.size_bytes, call.comm.size - 1
    if last >= _MOST_RANKS_IN_TURN:  # round trips to one rank stand in, with half a block each way
        asking, half_bytes = one_message(0, last), -(-size_bytes // 2)
        ways = tuple((Sweep((each,)), Manner()) for each in (asking, asking.reversed))
        yield Pipeline(call.from_root, ways, last * half_bytes, half_bytes)
        return
    first_bytes = min(segment_bytes(call.candidate) or size_bytes, size_bytes)
    for rank in filter(call.root.__ne__, range(call.comm.size)):
        asking = one_message(call.root, rank)
        yield Round(call.comm, asking, Split(0))
        yield Round(call.comm, asking.reversed, Split(first_bytes))
        yield Round(call.comm, asking.reversed, Split(size_bytes - first_bytes))


def _gather_and_bcast(call: Invocation) -> Iterator[Step]:
    if call.candidate.collective == "allgatherv":  # gatherv is always linear
        yield from gather(call, by_tree=False)
    else:
        yield from _built_in("gather", call, call.size_bytes)
    yield from _built_in("bcast", call, call.blocks.total_bytes)


def _reduce_and_scatter(call: Invocation) -> Iterator[Step]:
    yield from _built_in("reduce", call, call.blocks.total_bytes)
    if call.candidate.collective == "reduce_scatter":  # scatterv is always linear
        yield from scatter(call, by_tree=False)
    else:
        yield from _built_in("scatter", call, call.size_bytes)


def _ring_allgather(call: Invocation) -> Iterator[Step]:
    yield Ring(call.comm, call.blocks)


@lru_cache(maxsize=32)
def _neighbor_patterns(size: int) -> tuple[Pattern, ...]:
    """Return rounds in which pairs swap blocks, then two at a time with each neighbour in turn."""
    ranks = np.arange(size)
    partners = ranks ^ 1, (ranks - 1 + 2 * (ranks % 2)) % size
    both = [Pattern(ranks, each, np.zeros_like(ranks), 2) for each in partners]
    return Pattern.whole(ranks, partners[0]), *(both[step % 2] for step in range(1, size // 2))


@lru_cache(maxsize=32)
def _sparbit_patterns(size: int) -> tuple[Pattern, ...]:
    """Return rounds over halving distances. What goes block by block counts as one message."""
    distances = (1 << bit for bit in reversed(range((size - 1).bit_length())))
    return tuple(
        Pattern.shifted(size, np.array([step]), len(range(step, size, 2 * step)))
        for step in distances
    )


def _rotation(call: Invocation, at_once: bool) -> Iterator[Step]:
    yield Rotation(call.comm, call.size_bytes, call.comm.size if at_once else 1)


def _double_ring(call: Invocation) -> Iterator[Step]:
    lap = (*_chains(call).down.patterns, one_message(call.comm.size - 1, 0))
    return map(call.whole, 2 * lap)


def _doubling_barrier(call: Invocation) -> Iterator[Step]:
    doubling = replace(call, candidate=call.candidate.with_params(k=2))
    return allreduce.SCHEDULES.algorithms["recursive_multiplying"](doubling)


def _ring_reduce_scatter(call: Invocation) -> Iterator[Step]:
    yield Ring(call.comm, call.blocks, shift=-1, reduces=True)


@lru_cache(maxsize=32)
def _butterfly_patterns(size: int) -> tuple[Pattern, ...]:
    """Return rounds that halve from the nearest partner on, and one that sends blocks home."""
    exchange = exchange_among(size, 2, Fold.TO_NEXT)
    ranks, idle, takers = exchange.ranks, exchange.fold_in.sources, exchange.fold_in.targets
    patterns = [Pattern(idle, takers, np.zeros_like(idle), size)]
    for phase in range(exchange.phases):
        a, b = exchange.pairs(phase)
        kept = exchange.run(exchange.mirrored(b), exchange.phases - 1 - phase)
        patterns.append(Pattern(ranks[a], ranks[b], *kept))
    everyone = np.arange(size)
    holders = ranks[exchange.mirrored(np.searchsorted(ranks, everyone))]
    return *patterns, Pattern.whole(holders[holders != everyone], everyone[holders != everyone])


def _butterfly(call: Invocation) -> Iterator[Step]:
    if call.candidate.collective == "reduce_scatter_block" and call.comm.size == call.power_of_two:
        return scattering.SCHEDULES.algorithms["noncommutative"](call)
    return call.in_blocks(_butterfly_patterns(call.comm.size), REDUCING)


_ALLGATHERS: dict[str, Algorithm] = {
    "linear": _gather_and_bcast,
    "gatherv_bcast": _gather_and_bcast,
    "bruck": allgather.SCHEDULES.algorithms["brucks"],
    "recursive_doubling": allgather.SCHEDULES.algorithms["recursive_doubling"],
    "ring": _ring_allgather,
    "neighbor": lambda call: call.in_blocks(_neighbor_patterns(call.comm.size)),
    "two_proc": _ring_allgather,
    "sparbit": lambda call: call.in_blocks(_sparbit_patterns(call.comm.size)),
}
_REDUCE_SCATTERS: dict[str, Algorithm] = {
    "non-overlapping": _reduce_and_scatter,
    "basic_linear": _reduce_and_scatter,
    "recursive_doubling": scattering.SCHEDULES.algorithms["recursive_doubling"],
    "recursive_halving": scattering.SCHEDULES.algorithms["recursive_halving"],
    "ring": _ring_reduce_scatter,
    "butterfly": _butterfly,
}
_ALGORITHMS: dict[str, dict[str, Algorithm]] = {
    "allgather": _ALLGATHERS,
    "allgatherv": _ALLGATHERS,
    "allreduce": {
        "basic_linear": _linear_allreduce,
        "nonoverlapping": _nonoverlapping,
        "recursive_doubling": allreduce.SCHEDULES.algorithms["recursive_doubling"],
        "ring": _ring_allreduce,
        "segmented_ring": _ring_allreduce,
        "rabenseifner": _rabenseifner_allreduce,
    },
    "alltoall": {
        "linear": partial(_rotation, at_once=True),
        "pairwise": partial(_rotation, at_once=False),
        "modified_bruck": alltoall.SCHEDULES.algorithms["brucks"],
        "linear_sync": partial(_rotation, at_once=True),
        "two_proc": partial(_rotation, at_once=False),
    },
    "alltoallv": {
        "basic_linear": partial(_rotation, at_once=True),
        "pairwise": partial(_rotation, at_once=False),
    },
    "barrier": {
        "linear": lambda call: barrier.in_and_out(call, _star(call)),
        "double_ring": _double_ring,
        "recursive_doubling": _doubling_barrier,
        "bruck": barrier.SCHEDULES.algorithms["nb"],
        "two_proc": _doubling_barrier,
        "tree": lambda call: barrier.in_and_out(call, _nearest_first(call)),
    },
    "bcast": {
        "basic_linear": partial(_down, _star),
        "chain": partial(_down, _chains),
        "pipeline": partial(_down, _chains),
        "split_binary_tree": _split_binary_tree,
        "binary_tree": partial(_down, _sized(trees.binary)),
        "binomial": partial(_down, _sized(trees.binomial_by_highest_bit)),
        "knomial": partial(_down, _sized(trees.knomial)),
        "scatter_allgather": bcast.SCHEDULES.algorithms["scatter_recursive_doubling_allgather"],
        "scatter_allgather_ring": bcast.SCHEDULES.algorithms["scatter_ring_allgather"],
    },
    "gather": {
        "basic_linear": partial(gather, by_tree=False),
        "binomial": gather,
        "linear_sync": _gather_in_sync,
    },
    "reduce": {
        "linear": partial(_up, _star),
        "chain": partial(_up, _chains),
        "pipeline": partial(_up, _chains),
        "binary": partial(_up, _sized(trees.binary)),
        "binomial": partial(_up, _nearest_first),
        "in-order_binary": _in_order_binary,
        "rabenseifner": _rabenseifner_reduce,
    },
    "reduce_scatter": _REDUCE_SCATTERS,
    "reduce_scatter_block": _REDUCE_SCATTERS,
    "scatter": {
        "basic_linear": partial(scatter, by_tree=False),
        "binomial": scatter,
        "linear_nb": partial(scatter, by_tree=False, manner=Manner()),
    },
}


def schedule_of(
    shape: Shape, han_outranks_tuned: bool, candidate: Candidate, size_bytes: int, root: int = 0
) -> Schedule:
    called = COLLECTIVES[candidate.collective]
    if called.size_key and not size_bytes:
        return ()
    is_hans = candidate.is_default or candidate.algorithm == HAN_SIMPLE
    by_han = is_hans and is_under_han(called.name, shape, han_outranks_tuned)
    if not called.is_blocking:
        candidate = Candidate(called.name.removeprefix("i"))
    root *= called.is_rooted
    call = Invocation(candidate, RankGroup(shape.ranks), shape.ppn, size_bytes, root, _no_tree_type)
    steps = _han_steps(call, shape) if by_han else _tuned_steps(call)
    return tuple(step for step in steps if step.message_count)


def _no_tree_type(candidate: Candidate, comm: RankGroup, root: int) -> Sweeps:
    raise AssertionError(f"{candidate} is not Open MPI's")


def _han_steps(call: Invocation, shape: Shape) -> Iterator[Step]:
    """Yield HAN's steps. Each leader has the place on its node that the root has on its own."""
    collective, (node, place) = call.candidate.collective, divmod(call.root, shape.ppn)
    nodes = RankGroup(shape.ppn, 1, range(0, shape.ranks, shape.ppn))
    leaders = RankGroup(shape.nodes, shape.ppn, range(place, place + 1))

    def within(name: str, blocks: int = 1) -> Invocation:
        part = replace(call, candidate=Candidate(name), size_bytes=call.size_bytes * blocks)
        return replace(part, comm=nodes, root=place)

    def between(name: str, blocks: int = 1) -> Invocation:
        return replace(within(name, blocks), comm=leaders, root=node)

    match collective:
        case "allgather":
            parts = [within("gather"), between(collective, shape.ppn), within("bcast", shape.ranks)]
        case "gather":
            parts = [within(collective), between(collective, shape.ppn)]
        case "scatter":
            parts = [between(collective, shape.ppn), within(collective)]
        case "allreduce" if call.candidate.is_default:
            parts = [within("reduce"), between("reduce"), between("bcast"), within("bcast")]
        case "allreduce":
            parts = [within("reduce"), between(collective), within("bcast")]
        case "bcast":
            parts = [between(collective), within(collective)]
        case "reduce":
            parts = [within(collective), between(collective)]
        case _:
            parts = [within(collective), between(collective), within(collective)]
    for part in parts:
        yield from _tuned_steps(part)
