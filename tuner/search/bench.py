"""Measuring through an evaluator, with every outcome stored and the time spent counted."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Evaluator, Failure, Point, Sample, by_launch
from topology.placement import Shape
from tuner.storage.records import EXPLORE, MEASUREMENT, Measurement, Stage
from tuner.storage.store import Store

_MAX_REPEATS = 3
_SMALL_BYTES = 32768
_POINTS_PER_START = 25  # that could be timed while a launch starts

_Failures = dict[tuple[Shape, Candidate], Failure]


class Grace(NamedTuple):
    """The last seconds of a launch's time, which are for the points that must not go untimed."""

    seconds: float = 0.0
    points: Collection[Point] = ()
    forgiven: float = 0.0  # the share of a slow start by which these may end later still


_NO_GRACE = Grace()


class Bench:
    """Starts from what the store holds, so a resumed run repeats nothing."""

    def __init__(
        self,
        evaluator: Evaluator,
        store: Store,
        clock_s: Callable[[], float] = time.monotonic,
        calls_are_cheap: bool = False,
    ) -> None:
        self.evaluator = evaluator
        self.store = store
        self.launch_s = 0.0  # what it takes to start the largest layout, once that is known
        self.latest: Point | None = None  # what the evaluator timed last, if its launch may run yet
        self.failures: _Failures = {}
        # Calls under an export go by the default's name, and what fails there is the export's.
        self._export_failures: dict[str, _Failures] = defaultdict(dict)  # by series
        self._samples: dict[Stage, dict[Point, list[Sample]]] = defaultdict(dict)
        self._clock_s = clock_s
        # Small calls are the most easily disturbed, and a median of three sheds an outlier.
        self._least_small_repeats = 3 if calls_are_cheap else 1
        self._max_rounds = (16 if calls_are_cheap else 5) if evaluator.source.has_noise else 1
        earlier = store.all(MEASUREMENT)
        for measurement in earlier:
            self._remember(measurement)
        self._origin_s = clock_s() - max((m.at_s for m in earlier), default=0.0)

    @property
    def spent_s(self) -> float:
        return self._clock_s() - self._origin_s

    def samples(self, stage: Stage = EXPLORE) -> Mapping[Point, list[Sample]]:
        return self._samples[stage]

    def failures_under_export(self, series: str) -> list[Failure]:
        return list(self._export_failures[series].values())

    def has_failed(self, point: Point, stage: Stage = EXPLORE) -> bool:
        """A candidate that failed at one size is trusted at none on that shape."""
        return (point.shape, point.candidate) in self._failures_in(stage)

    def measure(
        self, wanted: Mapping[Point, int], stage: Stage = EXPLORE, until_s: float = math.inf
    ) -> None:
        """Bring each point up to this many samples in all, interleaved, or stop at `until_s`."""
        self._measure(self.evaluator, wanted, stage, lambda point: until_s)

    def close(self) -> None:
        """End the running launch."""
        self.evaluator.close()
        self.latest = None

    def measure_stage(
        self,
        evaluator: Evaluator,
        points: Sequence[Point],
        repeats: int,
        stage: Stage,
        until_s: float,
        grace: Grace = _NO_GRACE,
    ) -> None:
        """The same, and then end the launches. Where time is short, each one's last points go."""
        small_repeats = max(repeats, self._least_small_repeats)
        # All of a point's samples in a stage are of one launch, also after a resume.
        ahead = [point for point in dict.fromkeys(points) if point not in self._samples[stage]]
        ordinary_share = 1 - grace.seconds / max(until_s - self.spent_s, 1e-9)
        is_running, self.latest = bool(self.latest), None
        with closing(evaluator):
            for launch, own_s, end_s in self.in_turn(by_launch(evaluator, ahead), until_s):
                began_s = self.spent_s
                if until_s - began_s < self.launch_s / 2 and not is_running:
                    return
                spare_end_s = began_s + ordinary_share * (end_s - began_s)
                if grace.forgiven and launch[0] in grace.points and began_s < end_s:
                    self._measure(evaluator, {launch[0]: 1}, stage, lambda point: math.inf)
                    end_s += grace.forgiven * max(0.0, self.spent_s - began_s - self.launch_s)
                last = max((i for i, p in enumerate(launch) if p in grace.points), default=-1)
                ends_s = {p: end_s if i <= last else spare_end_s for i, p in enumerate(launch)}
                # Every point comes before any repeat, which later launches must not pay for.
                repeats_end_s = min(spare_end_s, began_s + 0.8 * ordinary_share * own_s)
                for turn in range(1, small_repeats + 1):
                    wanted = {
                        p: turn for p in launch if turn <= repeats or p.size_bytes <= _SMALL_BYTES
                    }
                    self._measure(evaluator, wanted, stage, ends_s.__getitem__)
                    ends_s = dict.fromkeys(launch, repeats_end_s)

    def in_turn(
        self, launches: Sequence[list[Point]], until_s: float
    ) -> Iterator[tuple[list[Point], float, float]]:
        """Yields each launch's points, its share of the time left, and when it must end.

        Starts and calls both take longer on more ranks, so small layouts cannot starve large ones.
        """
        costs = [(_POINTS_PER_START + len(each)) * each[0].job_shape.ranks for each in launches]
        for index, launch in enumerate(launches):
            own_s = (until_s - self.spent_s) * (costs[index] / sum(costs[index:]))
            yield launch, own_s, min(until_s, self.spent_s + 1.2 * max(own_s, self.launch_s))

    def rounds(
        self, series: str, until_s: float, fewest: int, grace_s: float = 0.0
    ) -> Iterator[tuple[Stage, int, float]]:
        """Yields rounds of fresh launches: the stage, the calls for each point, and when to end.

        The `fewest` rounds share the time and the grace. Further ones are taken while they fit
        in the time, or are stored.
        """
        round_s, repeats = 0.0, 1
        for number in range(self._max_rounds):
            began_s = self.spent_s
            is_stored = any((s.series, s.round) == (series, number) for s in self._samples)
            if number >= fewest and not is_stored and began_s + 0.7 * round_s >= until_s:
                return
            left_s = until_s + grace_s * (number < fewest) - began_s
            end_s = began_s + left_s / max(1, fewest - number)
            # A round that lacks its last points would waste their earlier samples.
            end_s += self.launch_s * (0 < number < fewest)
            yield (
                Stage(series, number),
                repeats,
                end_s if self.evaluator.source.launches else math.inf,
            )
            round_s = self.spent_s - began_s
            if not is_stored and repeats == 1:
                affordable = (until_s - self.spent_s) / max(round_s, 1e-9)
                repeats = int(max(1, min(_MAX_REPEATS, affordable / self._max_rounds)))

    def _measure(
        self,
        evaluator: Evaluator,
        wanted: Mapping[Point, int],
        stage: Stage,
        end_s_for: Callable[[Point], float],
    ) -> None:
        have = self._samples[stage]
        missing = {
            p: n - len(have.get(p, ())) for p, n in wanted.items() if not self.has_failed(p, stage)
        }
        turns = range(max(missing.values(), default=0))
        points = [point for turn in turns for point, count in missing.items() if turn < count]
        if not points or self.spent_s >= end_s_for(points[0]):
            return
        following = dict(pairwise(points)) if stage != EXPLORE else {}
        timed: list[tuple[int, float]] = []  # each point's size, and when its first outcome came
        point = None
        with closing(evaluator.measure(points)) as outcomes:
            for outcome in outcomes:
                measurement = Measurement(stage, self.spent_s, outcome)
                self.store.add(MEASUREMENT, measurement)
                self._remember(measurement)
                if stage == EXPLORE:
                    self.latest = outcome.point if isinstance(outcome, Sample) else None
                if point != outcome.point:
                    point = outcome.point
                    timed.append((point.size_bytes, measurement.at_s))
                next_s = _extrapolated_s(timed, following[point]) if point in following else 0.0
                if measurement.at_s + next_s >= end_s_for(following.get(point, point)):
                    break

    def _remember(self, measurement: Measurement) -> None:
        outcome, point = measurement.outcome, measurement.outcome.point
        if isinstance(outcome, Sample):
            self._samples[measurement.stage].setdefault(point, []).append(outcome)
        else:
            self._failures_in(measurement.stage)[point.shape, point.candidate] = outcome

    def _failures_in(self, stage: Stage) -> _Failures:
        return self._export_failures[stage.series] if stage.under_export else self.failures


def _extrapolated_s(timed: Sequence[tuple[int, float]], point: Point) -> float:
    """What timing this point will take, if time goes on growing with size as it last did."""
    if len(timed) < 3:
        return 0.0
    (_, first_s), (smaller, second_s), (larger, third_s) = timed[-3:]
    if not smaller < larger < point.size_bytes:
        return 0.0
    before_s, last_s = second_s - first_s, third_s - second_s
    line_s = last_s + max(0.0, last_s - before_s) * (point.size_bytes - larger) / (larger - smaller)
    return min(line_s, last_s * point.size_bytes / larger)
