"""A cost model behind the evaluator's interface. It launches nothing."""

from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass

from benchmarks.evaluators.interface import Outcome, Point, Sample, Source


@dataclass(frozen=True)
class ModelEvaluator:
    predict_us: Callable[[Point], float]
    source = Source.PREDICTED

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        for point in points:
            yield Sample(point, self.predict_us(point), launch="model")

    def launch_key(self, point: Point) -> Hashable:
        return None

    def close(self) -> None:
        """Do nothing, since there is no launch to end."""
