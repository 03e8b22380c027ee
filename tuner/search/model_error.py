"""How far measured times lie from the cost model's, in a form that carries to other layouts."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from statistics import linear_regression, median
from typing import Self

from algorithms.candidate import DEFAULT, Candidate
from algorithms.scaling import segment_bytes
from benchmarks.evaluators.interface import Point


@dataclass(frozen=True)
class ModelError:
    """A factor for each algorithm, times a power of the number of segments.

    The power is above 0 where messages cost more than the probe saw.
    """

    by_algorithm: Mapping[str, float]
    usual: float  # for any other algorithm
    power: float

    @classmethod
    def fitted_to(cls, ratios: Mapping[Point, float]) -> Self:
        """Fit it to these calls' measured times over their predicted ones."""
        segments = {point: _segments(point.candidate, point.size_bytes) for point in ratios}
        logs = ([*map(math.log, each.values())] for each in (segments, ratios))
        power = max(0.0, linear_regression(*logs).slope) if len({*segments.values()}) > 1 else 0.0
        left: dict[str, list[float]] = defaultdict(list)
        for point, ratio in ratios.items():
            left[point.candidate.algorithm].append(ratio / segments[point] ** power)
        usual = median([*chain(*left.values())] or [1.0])
        left.pop(DEFAULT, None)  # which is another algorithm on another layout
        return cls({name: median([usual, *each]) for name, each in left.items()}, usual, power)

    def factor(self, candidate: Candidate, size_bytes: int) -> float:
        own = self.by_algorithm.get(candidate.algorithm, self.usual)
        return own * math.pow(_segments(candidate, size_bytes), self.power)


def _segments(candidate: Candidate, size_bytes: int) -> int:
    return -(-size_bytes // segment_bytes(candidate, size_bytes)) if size_bytes else 1
