"""The cost model's predictions for a search: as its prior, or as its whole answer."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from algorithms.candidate import Candidate, Delivery
from topology.placement import Shape
from tuner.search.bench import Bench
from tuner.search.gaussian_process import Floats
from tuner.search.problem import Candidates, Cell, Estimate, Predict, Problem, Ranking, midpoints

# With no model, all that matters is that larger messages cost more.
_ROUGH_LATENCY_US, _ROUGH_BYTES_PER_US = 30.0, 3000.0
# A protocol step can make a message dearer per byte than a slightly smaller one.
_PAST_PROTOCOL_STEPS = 4
_INFERRED_LOG_ERROR = 0.25
_THOROUGH_SHARE = 0.75  # of the time; the rest is kept for each remaining cell's favourites
_FAVOURITES = 3


def rank_predictions(problem: Problem, bench: Bench, until_s: float = math.inf) -> Ranking:
    """Rank every cell, the likeliest candidates first, until the clock reaches `until_s`.

    The model has no noise, so only lower bounds can save work.
    Those that there was no time for are inferred from other sizes, or else left out.
    """
    ranker = _Ranker(problem, bench, until_s)
    by_shape: dict[Shape, Ranking] = defaultdict(dict)
    for cell in _ends_first(problem.cells):
        by_shape[cell.shape][cell] = ranker.rank(cell)
    unfinished = deque(by_shape.values())
    room = len(problem.cells) if problem.bisect else 0
    while unfinished and room:
        ranking = unfinished.popleft()
        for cell in filter(ranker.is_affordable, midpoints(ranking)[:1]):
            ranking[cell] = ranker.rank(cell)
            unfinished.append(ranking)
            room -= 1
    return dict(sorted(item for ranking in by_shape.values() for item in ranking.items()))


class _Ranker:
    def __init__(self, problem: Problem, bench: Bench, until_s: float) -> None:
        self._problem, self._bench, self._until_s = problem, bench, until_s
        self._thorough_until_s = bench.clock.spent_s + _THOROUGH_SHARE * (
            until_s - bench.clock.spent_s
        )
        self._known_us: dict[tuple[Shape, Candidate], dict[int, float]] = defaultdict(dict)

    def is_affordable(self, cell: Cell) -> bool:
        """Tell whether there is time left, or an earlier search has done the work."""
        was_ranked = cell.point(self._problem.baseline) in self._bench.samples()
        return was_ranked or self._bench.clock.spent_s < self._until_s

    def rank(self, cell: Cell) -> list[Estimate]:
        """Predict the likeliest first, and skip those that other sizes show cannot win."""
        bench, baseline, size_bytes = self._bench, self._problem.baseline, cell.size_bytes
        # The first cells build the trees and routes that the others reuse, so each may take half.
        thorough_until_s = (bench.clock.spent_s + self._thorough_until_s) / 2
        offered = {baseline: Delivery.FILE}
        offered |= self._problem.candidates(cell) if self.is_affordable(cell) else {}
        candidates = list(offered)
        known_us = [self._known_us[cell.shape, candidate] for candidate in candidates]
        guesses_us = [_interpolate_us(known, size_bytes) if known else 0.0 for known in known_us]
        turns = _turns(candidates)
        estimates: dict[int, Estimate] = {}
        best_us, favourites = (
            dict.fromkeys(Delivery, math.inf),
            dict.fromkeys(Delivery, _FAVOURITES),
        )
        for index in sorted(range(len(candidates)), key=lambda i: (guesses_us[i], turns[i])):
            candidate, known = candidates[index], known_us[index]
            point, bound_us = cell.point(candidate), _lower_bound_us(known, size_bytes)
            delivery = offered[candidate]
            if candidate == baseline:
                bench.measure({point: 1})
            elif bound_us <= min(best_us[Delivery.FILE], best_us[delivery]):
                is_favourite = bool(known) and favourites[delivery] > 0
                favourites[delivery] -= is_favourite
                bench.measure(
                    {point: 1}, until_s=self._until_s if is_favourite else thorough_until_s
                )
            if bench.has_failed(point):
                continue
            if samples := bench.samples().get(point):
                known[size_bytes] = time_us = samples[0].time_us
                best_us[delivery] = min(best_us[delivery], time_us)
                estimates[index] = Estimate(candidate, time_us, 0.0, 1, delivery)
            elif known:
                time_us = max(bound_us, guesses_us[index])
                estimates[index] = Estimate(candidate, time_us, _INFERRED_LOG_ERROR, 0, delivery)
        return [estimates[i] for i in sorted(estimates, key=lambda i: (estimates[i].time_us, i))]


def _turns(candidates: Sequence[Candidate]) -> list[int]:
    """Return each one's place among its algorithm's, so that every algorithm is tried early."""
    seen: Counter[str] = Counter()
    turns = []
    for candidate in candidates:
        turns.append(seen[candidate.algorithm])
        seen[candidate.algorithm] += 1
    return turns


def _lower_bound_us(known_us: dict[int, float], size_bytes: int) -> float:
    """Return the least time possible: a smaller message's, or a far larger one's per byte."""
    bounds = [0.0]
    for size, time_us in known_us.items():
        if size <= size_bytes:
            bounds.append(time_us)
        elif size >= _PAST_PROTOCOL_STEPS * size_bytes:
            bounds.append(time_us * size_bytes / size)
    return max(bounds)


def _ends_first(cells: Iterable[Cell]) -> list[Cell]:
    """Sort cells: the smallest size, the largest, and then the middle of each gap that is left."""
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


def _interpolate_us(known_us: Mapping[int, float], size_bytes: int) -> float:
    """Interpolate linearly between known sizes, and in proportion to size past the last."""
    sizes = sorted(known_us)
    inside = float(np.interp(size_bytes, sizes, [known_us[size] for size in sizes]))
    return inside * max(1.0, size_bytes / max(sizes[-1], 1))


class Priors:
    """The prior mean: predictions, interpolated where there was no time for all."""

    def __init__(self, predict_us: Predict | None, has_time: Callable[[], bool]) -> None:
        self._predict_us = predict_us
        self._has_time = has_time
        self._known_us: dict[tuple[Shape, Candidate], dict[int, float]] = defaultdict(dict)

    def predict(self, candidates: Mapping[Cell, Candidates]) -> None:
        for cell in _ends_first(candidates):
            for candidate in candidates[cell]:
                if self._predict_us is None or not self._has_time():
                    return
                time_us = self._predict_us(cell.point(candidate))
                if 0 < time_us < np.inf:
                    self._known_us[cell.shape, candidate][cell.size_bytes] = time_us

    def times_us(self, cell: Cell, candidates: Sequence[Candidate]) -> Floats:
        """Return each prior time. One with no prediction gets the others' lower quartile."""
        size = cell.size_bytes
        known = [self._known_us.get((cell.shape, candidate)) for candidate in candidates]
        times = np.array(
            [_interpolate_us(k, size) if k and min(k) <= size <= max(k) else np.nan for k in known]
        )
        if not np.isnan(times).all():
            return np.where(np.isnan(times), np.nanquantile(times, 0.25), times)
        return np.full(len(times), _ROUGH_LATENCY_US + size / _ROUGH_BYTES_PER_US)
