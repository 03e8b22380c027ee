"""How much each collective, layout and size matters to an application."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from topology.placement import Shape
from tuner.request import Weight
from tuner.workload.calls import CallCount

_LEAST_WEIGHT = 0.05  # sizes that the application never uses are still tuned, with less effort
_BYTES_WORTH_A_LATENCY = 16384
_EXACT_ROWS = 500
_STEPS_PER_DOUBLING = 8


def condensed(calls: Sequence[CallCount]) -> tuple[CallCount, ...]:
    """Keep the heaviest rows, and add up the others whose sizes are within a tenth."""
    if len(calls) <= _EXACT_ROWS:
        return tuple(calls)
    by_time = sorted(calls, key=time_of, reverse=True)
    alike = defaultdict(list)
    for call in by_time[_EXACT_ROWS:]:
        step = math.ceil(_STEPS_PER_DOUBLING * math.log2(call.size_bytes or 0.5))
        alike[call.collective, call.ranks, call.nodes, step].append(call)
    return (*by_time[:_EXACT_ROWS], *map(_as_one, alike.values()))


def _as_one(calls: Sequence[CallCount]) -> CallCount:
    """Add up calls at their largest size, since rules stop at the last size that is searched."""
    largest = max(calls, key=lambda call: call.size_bytes)
    seconds = None if largest.seconds is None else sum(map(time_of, calls))
    count, waiting_s = sum(call.count for call in calls), sum(call.waiting_s for call in calls)
    return replace(largest, count=count, seconds=seconds, waiting_s=waiting_s)


def as_weight(call: CallCount) -> Weight:
    counted = (call.collective, call.size_bytes, float(call.count))
    if call.ranks is None and call.seconds is None:
        return counted
    timed = (*counted, call.ranks, call.nodes, call.seconds)
    return (*timed, call.waiting_s) if call.waiting_s else timed


def calls_of(weights: Iterable[Weight]) -> list[CallCount]:
    return [CallCount(w[0], w[1], round(w[2]), *w[3:]) for w in weights]


def time_of(call: CallCount) -> float:
    """Return the recorded seconds or, for a file that has none, a rough number of latencies."""
    if call.seconds is not None:
        return call.seconds
    return call.count * (1 + call.size_bytes / _BYTES_WORTH_A_LATENCY)


def own_time_of(call: CallCount) -> float:
    """Return the time that an algorithm can shorten, which leaves out waiting for late ranks."""
    return time_of(call) - call.waiting_s


def size_distance(size_bytes: int, other_bytes: int) -> float:
    return abs(math.log(max(size_bytes, 1) / max(other_bytes, 1)))


def shape_distance(shape: Shape, other: Shape) -> tuple[float, float]:
    return size_distance(shape.ppn, other.ppn), size_distance(shape.nodes, other.nodes)


def collective_efforts(weights: Iterable[Weight], collectives: Sequence[str]) -> dict[str, float]:
    """Weigh each collective by the time of its tunable calls, around a mean of 1."""
    times = dict.fromkeys(collectives, 0.0)
    for call in calls_of(weights):
        if call.is_tunable and call.collective in times:
            times[call.collective] += own_time_of(call)
    mean = fmean(times.values())
    return {name: max(_LEAST_WEIGHT, time / mean) if mean else 1.0 for name, time in times.items()}


def weigher(
    weights: Iterable[Weight], collective: str, sizes: Sequence[int], shapes: Sequence[Shape]
) -> Callable[[int, Shape], float]:
    """Return a function that weighs a size on a layout, around a mean of 1.

    Each weighs as the time of the calls nearest to it. Calls of no known layout count for all,
    and a layout that no call is near weighs as the nearest one that has calls.
    """

    def nearest(size_bytes: int) -> int:
        return min(sizes, key=lambda size: size_distance(size, size_bytes))

    def nearest_of(layouts: Iterable[Shape], shape: Shape) -> Shape:
        return min(layouts, key=lambda layout: shape_distance(layout, shape))

    calls = [call for call in calls_of(weights) if call.is_tunable]
    called = {call.shape for call in calls}
    in_use = shapes if None in called else sorted({nearest_of(shapes, s) for s in called if s})
    times = {(layout, size): 0.0 for layout in shapes for size in sizes}
    for call in calls:
        if call.collective == collective:
            for layout in [nearest_of(shapes, call.shape)] if call.shape else shapes:
                times[layout, nearest(call.size_bytes)] += own_time_of(call)
    mean = sum(times.values()) / len(sizes) / (len(in_use) or 1)

    def weight_of(size_bytes: int, shape: Shape) -> float:
        time = times[nearest_of(in_use or shapes, shape), nearest(size_bytes)]
        return max(_LEAST_WEIGHT, time / mean) if mean else 1.0

    return weight_of
