"""The prior mean: the cost model's predictions, interpolated where there was no time for all."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.search.kernels import Floats
from tuner.search.problem import Cell

# With no model, all that matters is that larger messages cost more.
_ROUGH_LATENCY_US, _ROUGH_BYTES_PER_US = 30.0, 3000.0


def ends_first(cells: Iterable[Cell]) -> list[Cell]:
    """Sorts cells: the smallest size, the largest, and then the middle of each gap that is left."""
    in_order = sorted(set(cells))
    sizes = sorted({cell.size_bytes for cell in in_order})
    turns = sizes[:1] + sizes[-1:]
    gaps = [(0, len(sizes) - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            turns.append(sizes[middle])
            gaps += [(low, middle), (middle, high)]
    return sorted(in_order, key=lambda cell: turns.index(cell.size_bytes))


def interpolate_us(known_us: Mapping[int, float], size_bytes: int) -> float:
    """Interpolates linearly between known sizes, and in proportion to size past the last."""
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

    def predict(self, candidates: Mapping[Cell, Sequence[Candidate]]) -> None:
        for cell in ends_first(candidates):
            for candidate in candidates[cell]:
                if self._predict_us is None or not self._has_time():
                    return
                time_us = self._predict_us(cell.point(candidate))
                if 0 < time_us < np.inf:
                    self._known_us[cell.shape, candidate][cell.size_bytes] = time_us

    def times_us(self, cell: Cell, candidates: Sequence[Candidate]) -> Floats:
        """Each candidate's prior time: the lower quartile of the rest, if it has no prediction."""
        size = cell.size_bytes
        known = [self._known_us.get((cell.shape, candidate)) for candidate in candidates]
        times = np.array(
            [interpolate_us(k, size) if k and min(k) <= size <= max(k) else np.nan for k in known]
        )
        if not np.isnan(times).all():
            return np.where(np.isnan(times), np.nanquantile(times, 0.25), times)
        return np.full(len(times), _ROUGH_LATENCY_US + size / _ROUGH_BYTES_PER_US)
