"""Each candidate's time before it is measured: the cost model's, as far as there is time to ask."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from algorithms.candidate import Candidate
from benchmarks.evaluator import Point
from topology.placement import Shape
from tuner.search.problem import Cell
from tuner.search.similarity import Floats

T = TypeVar("T")
# With no model, all that matters is that larger messages cost more.
_ROUGH_LATENCY_US, _ROUGH_BYTES_PER_US = 30.0, 3000.0


def ends_first(items: Sequence[T]) -> Iterator[T]:
    """The first, the last, and then the middle of each gap that is left."""
    yield from (*items[:1], *items[1:][-1:])
    gaps = [(0, len(items) - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            yield items[middle]
            gaps += [(low, middle), (middle, high)]


def interpolate_us(known_us: Mapping[int, float], size_bytes: int) -> float:
    """Time is about linear in size between two sizes, and at most proportional past the last."""
    sizes = sorted(known_us)
    inside = float(np.interp(size_bytes, sizes, [known_us[size] for size in sizes]))
    return inside * max(1.0, size_bytes / max(sizes[-1], 1))


class Priors:
    def __init__(
        self, predict_us: Callable[[Point], float] | None, has_time: Callable[[], bool]
    ) -> None:
        self._predict_us = predict_us
        self._has_time = has_time
        self._known_us: dict[tuple[Shape, Candidate], dict[int, float]] = defaultdict(dict)

    def predict(self, cell: Cell, candidates: Sequence[Candidate]) -> None:
        for candidate in candidates:
            if self._predict_us is None or not self._has_time():
                return
            time_us = self._predict_us(cell.point(candidate))
            if 0 < time_us < np.inf:
                self._known_us[cell.shape, candidate][cell.size_bytes] = time_us

    def times_us(self, cell: Cell, candidates: Sequence[Candidate]) -> Floats:
        """A candidate that the model was never asked about starts among the better ones."""
        known = [self._known_us.get((cell.shape, candidate)) for candidate in candidates]
        times = np.array([interpolate_us(k, cell.size_bytes) if k else np.nan for k in known])
        if any(known):
            return np.where(np.isnan(times), np.nanquantile(times, 0.25), times)
        return np.full(len(times), _ROUGH_LATENCY_US + cell.size_bytes / _ROUGH_BYTES_PER_US)
