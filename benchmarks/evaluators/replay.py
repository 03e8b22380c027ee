"""Recorded timings behind the evaluator interface, on a clock of their own."""

import random
import statistics
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.evaluators.interface import Failure, Outcome, Point, Sample, Source
from topology.placement import Shape

Timings = Mapping[Point, Sequence[float]]


@dataclass(frozen=True)
class Overheads:
    """What the recorded machine charged beside the samples' own times."""

    launch_s: float = 0.0
    sample_s: float = 0.0
    launch_key: Callable[[Point], Hashable] = lambda point: None


class ReplayEvaluator:
    """Draws each sample from the point's recorded ones, with replacement."""

    source = Source.IMPORTED

    def __init__(self, timings: Timings, seed: int, overheads: Overheads | None = None) -> None:
        self._timings = timings
        self._random = random.Random(seed)
        self._overheads = overheads or Overheads()
        self._running: tuple[Shape, Hashable] | None = None
        self.launches = 0
        self.spent_s = 0.0

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        for point in points:
            if point not in self._timings:
                yield Failure(point, "rejected", "it was not recorded")
                continue
            self._launch_for(point)
            time_us = self._random.choice(self._timings[point])
            self.spent_s += self._overheads.sample_s + time_us * 1e-6
            yield Sample(point, time_us, f"replay-{self.launches}")

    def launch_key(self, point: Point) -> Hashable:
        return self._overheads.launch_key(point)

    def close(self) -> None:
        self._running = None

    def _launch_for(self, point: Point) -> None:
        key = self.launch_key(point)
        if (
            not self._running
            or self._running[0] != point.job_shape
            or key not in (None, self._running[1])
        ):
            self._running = point.job_shape, key
            self.launches += 1
            self.spent_s += self._overheads.launch_s


def medians_us(timings: Timings) -> dict[Point, float]:
    return {point: statistics.median(times) for point, times in timings.items()}
