"""Measuring through an evaluator, with every outcome stored and the time spent counted."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Evaluator, Failure, Point, Sample, by_launch
from topology.placement import Shape
from tuner.storage.records import EXPLORE, MEASUREMENT, Measurement, Stage
from tuner.storage.store import Store

_MIN_ROUNDS, _MAX_REPEATS = 2, 3
_SMALL_BYTES = 32768

_Failures = dict[tuple[Shape, Candidate], Failure]


class Bench:
    """Starts from what the store holds, so a resumed run repeats nothing."""

    def __init__(
        self,
        evaluator: Evaluator,
        store: Store,
        clock_s: Callable[[], float] = time.monotonic,
        on_progress: Callable[[float], None] = lambda spent_s: None,
        calls_are_cheap: bool = False,
    ) -> None:
        self.evaluator = evaluator
        self.store = store
        self.failures: _Failures = {}
        # Calls under an export go by the default's name, and what fails there is the export's.
        self._export_failures: dict[str, _Failures] = defaultdict(dict)  # by series
        self._samples: dict[Stage, dict[Point, list[Sample]]] = defaultdict(dict)
        self._clock_s = clock_s
        # Small calls are the most easily disturbed, and a median of three sheds an outlier.
        self._least_small_repeats = 3 if calls_are_cheap else 1
        self._max_rounds = (16 if calls_are_cheap else 5) if evaluator.source.has_noise else 1
        self._on_progress = on_progress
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
        self._measure(self.evaluator, wanted, stage, until_s)

    def measure_fresh(
        self, evaluator: Evaluator, points: Iterable[Point], repeats: int, stage: Stage
    ) -> None:
        """The same, in launches of their own."""
        small_repeats = max(repeats, self._least_small_repeats)
        wanted = {p: small_repeats if p.size_bytes <= _SMALL_BYTES else repeats for p in points}
        self.evaluator.close()
        with closing(evaluator):
            for launch in by_launch(evaluator, list(wanted)):
                # A pass at a time, since one request for a short call brings several samples.
                for turn in range(1, small_repeats + 1):
                    so_far = {point: min(turn, wanted[point]) for point in launch}
                    self._measure(evaluator, so_far, stage, math.inf)

    def rounds(self, series: str, until_s: float) -> Iterator[tuple[Stage, int]]:
        """Yields rounds of fresh launches, with the calls per point that the time allows.

        The fewest that allow a verdict are taken even when the time is up, as are stored ones.
        """
        round_s, repeats = 0.0, 1
        for number in range(self._max_rounds):
            began_s = self.spent_s
            is_stored = any((s.series, s.round) == (series, number) for s in self._samples)
            if number >= _MIN_ROUNDS and not is_stored and began_s + round_s >= until_s:
                return
            yield Stage(series, number), 1 if is_stored else repeats
            round_s = self.spent_s - began_s
            if not is_stored and repeats == 1:
                affordable = (until_s - self.spent_s) / max(round_s, 1e-9)
                repeats = int(max(1, min(_MAX_REPEATS, affordable / self._max_rounds)))

    def _measure(
        self, evaluator: Evaluator, wanted: Mapping[Point, int], stage: Stage, until_s: float
    ) -> None:
        have = self._samples[stage]
        missing = {
            p: n - len(have.get(p, ())) for p, n in wanted.items() if not self.has_failed(p, stage)
        }
        turns = range(max(missing.values(), default=0))
        points = [point for turn in turns for point, count in missing.items() if turn < count]
        if not points or self.spent_s >= until_s:
            return
        with closing(evaluator.measure(points)) as outcomes:
            for outcome in outcomes:
                measurement = Measurement(stage, self.spent_s, outcome)
                self.store.add(MEASUREMENT, measurement)
                self._remember(measurement)
                self._on_progress(measurement.at_s)
                if measurement.at_s >= until_s:
                    break

    def _remember(self, measurement: Measurement) -> None:
        outcome, point = measurement.outcome, measurement.outcome.point
        if isinstance(outcome, Sample):
            self._samples[measurement.stage].setdefault(point, []).append(outcome)
        else:
            self._failures_in(measurement.stage)[point.shape, point.candidate] = outcome

    def _failures_in(self, stage: Stage) -> _Failures:
        return self._export_failures[stage.series] if stage.under_export else self.failures
