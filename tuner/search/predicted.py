"""Ranking by the cost model alone. It has no noise, so only lower bounds can save work."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from algorithms.candidate import Candidate
from topology.placement import Shape
from tuner.search.bench import Bench
from tuner.search.crossovers import midpoints
from tuner.search.priors import ends_first, interpolate_us
from tuner.search.problem import Cell, Estimate, Problem, Ranking

# A protocol step can make a message dearer per byte than a slightly smaller one.
_PAST_PROTOCOL_STEPS = 4
_INFERRED_LOG_ERROR = 0.25
_THOROUGH_SHARE = 0.75  # of the time; the rest is kept for each remaining cell's favourites
_FAVOURITES = 3
LEAST_PREDICTING_S = 1.0  # even when the time is up


def rank_predictions(problem: Problem, bench: Bench, until_s: float = math.inf) -> Ranking:
    """Rank every cell, the likeliest candidates first, until `bench.spent_s` reaches `until_s`.

    Those that there was no time for are inferred from other sizes, or else left out.
    """
    ranker = _Ranker(problem, bench, max(until_s, bench.spent_s + LEAST_PREDICTING_S))
    by_shape: dict[Shape, Ranking] = defaultdict(dict)
    for cell in ends_first(problem.cells):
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
        self._thorough_until_s = bench.spent_s + _THOROUGH_SHARE * (until_s - bench.spent_s)
        self._known_us: dict[tuple[Shape, Candidate], dict[int, float]] = defaultdict(dict)

    def is_affordable(self, cell: Cell) -> bool:
        """There is time left, or an earlier search on this bench has done the work."""
        was_ranked = cell.point(self._problem.baseline) in self._bench.samples()
        return was_ranked or self._bench.spent_s < self._until_s

    def rank(self, cell: Cell) -> list[Estimate]:
        """Predicts the likeliest first, and skips those that other sizes show cannot win."""
        bench, baseline, size_bytes = self._bench, self._problem.baseline, cell.size_bytes
        # The first cells build the trees and routes that the others reuse, so each may take half.
        thorough_until_s = (bench.spent_s + self._thorough_until_s) / 2
        candidates = self._problem.candidates(cell) if self.is_affordable(cell) else [baseline]
        known_us = [self._known_us[cell.shape, candidate] for candidate in candidates]
        guesses_us = [interpolate_us(known, size_bytes) if known else 0.0 for known in known_us]
        turns = _turns(candidates)
        estimates: dict[int, Estimate] = {}
        best_us, favourites = math.inf, _FAVOURITES
        for index in sorted(range(len(candidates)), key=lambda i: (guesses_us[i], turns[i])):
            candidate, known = candidates[index], known_us[index]
            point, bound_us = cell.point(candidate), _lower_bound_us(known, size_bytes)
            if candidate == baseline:
                bench.measure({point: 1})
            elif bound_us <= best_us:
                is_favourite = bool(known) and favourites > 0
                favourites -= is_favourite
                bench.measure(
                    {point: 1}, until_s=self._until_s if is_favourite else thorough_until_s
                )
            if bench.has_failed(point):
                continue
            if samples := bench.samples().get(point):
                known[size_bytes] = time_us = samples[0].time_us
                best_us = min(best_us, time_us)
                estimates[index] = Estimate(candidate, time_us, 0.0, 1)
            elif known:
                time_us = max(bound_us, guesses_us[index])
                estimates[index] = Estimate(candidate, time_us, _INFERRED_LOG_ERROR, 0)
        return [estimates[i] for i in sorted(estimates, key=lambda i: (estimates[i].time_us, i))]


def _turns(candidates: Sequence[Candidate]) -> list[int]:
    """Each one's place among its algorithm's, so that every algorithm is tried early."""
    seen: Counter[str] = Counter()
    turns = []
    for candidate in candidates:
        turns.append(seen[candidate.algorithm])
        seen[candidate.algorithm] += 1
    return turns


def _lower_bound_us(known_us: dict[int, float], size_bytes: int) -> float:
    """The least time possible: a smaller message's, or a far larger one's per byte."""
    bounds = [0.0]
    for size, time_us in known_us.items():
        if size <= size_bytes:
            bounds.append(time_us)
        elif size >= _PAST_PROTOCOL_STEPS * size_bytes:
            bounds.append(time_us * size_bytes / size)
    return max(bounds)
