"""Race a few rivals of each call against the default, all in one launch."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import NamedTuple

from benchmarks.evaluators.interface import Evaluator, Point
from benchmarks.evaluators.mpi import MpiEvaluator
from tuner.search.bench import Bench
from tuner.storage.records import Speedup
from tuner.validation.paired import Arm, compare
from tuner.validation.statistics import LEAST_GAIN, speedups

_PLANNED_ROUNDS = 2  # so the first may take half of the time
_FEWEST_FOR_A_WINNER = 3
_STALL = 2.0  # times a call's best
_PRECISE = 1.3  # the ratio of an interval's ends


class Raced(NamedTuple):
    """What a race found for one rival at one size."""

    speedup: Speedup
    default_us: float
    own_us: float
    rounds: int  # without those that stalled


@contextmanager
def one_launch(evaluator: Evaluator, points: Sequence[Point]) -> Iterator[list[Point]]:
    """Yield the points that one launch can time with their defaults, and keep to that launch.

    Where two need other values of a start-up variable, the earlier one has its way.
    """
    defaults, key_of = [point.under_default for point in points], evaluator.launch_key
    with ExitStack() as stack:
        if isinstance(evaluator, MpiEvaluator):
            stack.enter_context(evaluator.sharing_a_launch([*defaults, *points]))
        keys = Counter(filter(None, map(key_of, [*defaults, *points])))
        served = {None, *(key for key, _ in keys.most_common(1))}
        yield [p for p in points if {key_of(p), key_of(p.under_default)} <= served]


def race(
    bench: Bench,
    points: Sequence[Point],
    series: str,
    until_s: float,
    bar: float = LEAST_GAIN,
    planned_rounds: int = _PLANNED_ROUNDS,
    fewest_rounds: int = _FEWEST_FOR_A_WINNER,
    most_rounds: float = math.inf,
) -> dict[Point, Raced]:
    """Time the points of one layout in turns with the default, in their order, until `until_s`.

    Each round is one observation. A rival leaves once it is clearly under the `bar` or behind
    another, or once its gain is known well. The running launch goes on if it can time them.
    """
    with one_launch(bench.evaluator, list(dict.fromkeys(points))) as served:
        arm = Arm(served)

        def still_open() -> list[Point]:
            has_room = len(arm.rounds) < most_rounds
            return _still_open(_found(bench, arm), bar, fewest_rounds) if has_room else []

        compare(bench, [arm], series, still_open, until_s, planned_rounds, in_one_launch=True)
    return _found(bench, arm)


def _found(bench: Bench, arm: Arm) -> dict[Point, Raced]:
    pairs = {
        point: _without_stalls(timed)
        for point in arm.points
        if (timed := [each[point] for each in arm.rounds if point in each])
        and not bench.has_failed(point)
    }
    ratios = {p: _trimmed([default / own for default, own in pairs[p]]) for p in pairs}
    return {
        point: Raced(
            speedup,
            median(default_us for default_us, _ in pairs[point]),
            median(own_us for _, own_us in pairs[point]),
            len(pairs[point]),
        )
        for point, speedup in speedups(ratios, exact=not bench.evaluator.source.has_noise).items()
    }


def _without_stalls(pairs_us: Sequence[tuple[float, float]]) -> Sequence[tuple[float, float]]:
    """Leave out the rounds in which either call took far longer than it did in another."""
    default_us, own_us = (_STALL * min(times_us) for times_us in zip(*pairs_us, strict=True))
    return [pair for pair in pairs_us if pair[0] < default_us and pair[1] < own_us] or pairs_us


def _trimmed(ratios: Sequence[float]) -> Sequence[float]:
    """Keep the middle half, which sheds lesser disturbances too."""
    quarter = len(ratios) // 4
    return sorted(ratios)[quarter : len(ratios) - quarter]


def _still_open(found: Mapping[Point, Raced], bar: float, fewest_rounds: int) -> list[Point]:
    to_beat: dict[Point, float] = defaultdict(lambda: bar)
    for point, raced in found.items():
        to_beat[point.under_default] = max(to_beat[point.under_default], raced.speedup.low)

    def is_open(point: Point) -> bool:
        speedup = found[point].speedup
        is_known = bar < speedup.low and speedup.high < _PRECISE * speedup.low
        is_settled = is_known and found[point].rounds >= fewest_rounds
        return speedup.high > to_beat[point.under_default] and not is_settled

    return list(filter(is_open, found))
