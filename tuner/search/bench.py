"""Measuring through an evaluator, with every outcome stored."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import pairwise

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Evaluator, Failure, Point, Sample
from benchmarks.launch.deadline import TimeUp
from topology.placement import Shape
from tuner.clock import Clock
from tuner.storage.records import EXPLORE, MEASUREMENT, Measurement, Stage
from tuner.storage.store import Store

Failures = dict[tuple[Shape, Candidate], Failure]
_HEAVY_SHARE = 0.05
_FARTHEST_STEP = 8  # in size, up to which two calls' times tell more than their noise


class Bench:
    """It starts from what the store holds, so a resumed run repeats nothing."""

    def __init__(self, evaluator: Evaluator, store: Store, clock: Clock) -> None:
        self.evaluator, self.store, self.clock = evaluator, store, clock
        self.latest: Point | None = None  # what the search timed last, if its launch still runs
        self.shares: Mapping[Point, float] = {}  # of an application's time, by the default's point
        self._failures: dict[Hashable, Failures] = defaultdict(dict)
        self._samples: dict[Stage, dict[Point, list[Sample]]] = defaultdict(dict)
        earlier = store.all(MEASUREMENT)
        for measurement in earlier:
            self._remember(measurement)
        self._origin = clock.now() - max((m.at_s for m in earlier), default=0.0)

    @property
    def at_s(self) -> float:
        """The time that all of the folder's commands have spent measuring."""
        return self.clock.now() - self._origin

    def samples(self, stage: Stage = EXPLORE) -> Mapping[Point, list[Sample]]:
        return self._samples[stage]

    def failures(self, stage: Stage = EXPLORE) -> Failures:
        """Return the forced candidates' failures, or those of the export that this stage tries."""
        return self._failures[(stage.series, stage.launch) if stage.under_export else None]

    def has_failed(self, point: Point, stage: Stage = EXPLORE) -> bool:
        """Tell whether the candidate has failed on this layout, at whatever size."""
        return (point.shape, point.candidate) in self.failures(stage)

    @property
    def heavy(self) -> set[Point]:
        """The calls in which the application spends much of its time."""
        return {point for point, share in self.shares.items() if share >= _HEAVY_SHARE}

    def is_heavy(self, point: Point) -> bool:
        """Tell whether this times a heavy call, with whatever candidate and on whatever nodes."""
        return Point(point.shape, point.under_default.candidate, point.size_bytes) in self.heavy

    def heaviest_first(self, points: Iterable[Point]) -> list[Point]:
        """Sort by the application's time at each size and above, so that sizes still ascend."""

        def share(point: Point) -> float:
            call = (point.candidate.collective, point.shape)
            return sum(
                each
                for other, each in self.shares.items()
                if (other.candidate.collective, other.shape) == call
                and other.size_bytes >= point.size_bytes
            )

        return sorted(points, key=share, reverse=True)

    def measure(
        self,
        wanted: Mapping[Point, int],
        stage: Stage = EXPLORE,
        until_s: float | Mapping[Point, float] = math.inf,
        evaluator: Evaluator | None = None,
    ) -> None:
        """Bring each point up to this many samples in all, in turns, or stop at its `until_s`."""
        evaluator, have = evaluator or self.evaluator, self._samples[stage]
        missing = {
            p: n - len(have.get(p, ())) for p, n in wanted.items() if not self.has_failed(p, stage)
        }
        turns = range(max(missing.values(), default=0))
        points = [point for turn in turns for point, count in missing.items() if turn < count]
        ends_s = until_s if isinstance(until_s, Mapping) else dict.fromkeys(points, until_s)
        if points and self.clock.spent_s < ends_s[points[0]]:
            try:
                self._measure(evaluator, points, stage, ends_s)
            except TimeUp:
                self.close(evaluator)

    def sample(self, *points: Point) -> None:
        """Time each point once more, which starts the ranks if none are running."""
        self.measure({point: len(self.samples().get(point, ())) + 1 for point in points})

    def close(self, evaluator: Evaluator | None = None) -> None:
        """End the running launch."""
        (evaluator or self.evaluator).close()
        self.latest = None

    def _measure(
        self,
        evaluator: Evaluator,
        points: Sequence[Point],
        stage: Stage,
        ends_s: Mapping[Point, float],
    ) -> None:
        # The search knows what its points cost. Elsewhere they come in order of size.
        following = dict(pairwise(points)) if stage != EXPLORE else {}
        timed: dict[Point | None, float] = {None: self.at_s}  # when each one's first outcome came
        with closing(evaluator.measure(points)) as outcomes:
            for outcome in outcomes:
                measurement, point = Measurement(stage, self.at_s, outcome), outcome.point
                self.store.add(MEASUREMENT, measurement)
                self._remember(measurement)
                if stage == EXPLORE:
                    self.latest = point if isinstance(outcome, Sample) else None
                timed.setdefault(point, measurement.at_s)
                next_s = _extrapolated_s(timed, following[point]) if point in following else 0.0
                if self.clock.spent_s + next_s >= ends_s[following.get(point, point)]:
                    break

    def _remember(self, measurement: Measurement) -> None:
        outcome, point = measurement.outcome, measurement.outcome.point
        if isinstance(outcome, Sample):
            self._samples[measurement.stage].setdefault(point, []).append(outcome)
        else:
            self.failures(measurement.stage)[point.shape, point.candidate] = outcome


def _extrapolated_s(timed: Mapping[Point | None, float], point: Point) -> float:
    """Estimate what timing this point takes, if time goes on growing with size as it last did."""
    if len(timed) < 3:
        return 0.0
    (_, first_s), (second, second_s), (third, third_s) = list(timed.items())[-3:]
    assert second and third
    smaller, larger = second.size_bytes, third.size_bytes
    if not smaller < larger < point.size_bytes:
        return 0.0
    before_s, last_s = second_s - first_s, third_s - second_s
    line_s = last_s + max(0.0, last_s - before_s) * (point.size_bytes - larger) / (larger - smaller)
    return min(line_s, last_s * min(point.size_bytes / larger, _FARTHEST_STEP))
