"""Ranking by the cost model alone. It has no noise, so only lower bounds can save work."""

import math
from collections import defaultdict

from algorithms.candidate import Candidate
from topology.placement import Shape
from tuner.search.bench import Bench
from tuner.search.crossovers import midpoints
from tuner.search.priors import ends_first, interpolate_us
from tuner.search.problem import Cell, Estimate, Problem, Ranking

# A protocol step can make a message dearer per byte than a slightly smaller one.
_PAST_PROTOCOL_STEPS = 4
_INFERRED_LOG_ERROR = 0.25


def rank_predictions(problem: Problem, bench: Bench, until_s: float = math.inf) -> Ranking:
    """Rank every cell. Sizes between the cells are added until `bench.spent_s` is `until_s`."""
    known_us: dict[tuple[Shape, Candidate], dict[int, float]] = defaultdict(dict)
    ranking = {cell: _rank(problem, bench, cell, known_us) for cell in ends_first(problem.cells)}
    for _ in range(len(ranking) if problem.bisect else 0):
        for cell in midpoints(ranking)[:1] if bench.spent_s < until_s else ():
            ranking[cell] = _rank(problem, bench, cell, known_us)
    return dict(sorted(ranking.items()))


def _rank(
    problem: Problem,
    bench: Bench,
    cell: Cell,
    known_us: dict[tuple[Shape, Candidate], dict[int, float]],
) -> list[Estimate]:
    """Predicts the likeliest first, and skips those that other sizes show cannot win."""

    def guess_us(candidate: Candidate) -> float:
        known = known_us[cell.shape, candidate]
        return interpolate_us(known, cell.size_bytes) if known else 0.0

    estimates, best_us = [], math.inf
    for candidate in sorted(problem.candidates(cell), key=guess_us):
        point, known = cell.point(candidate), known_us[cell.shape, candidate]
        bound_us = _lower_bound_us(known, cell.size_bytes)
        if bound_us <= best_us or candidate == problem.baseline:
            bench.measure({point: 1})
        if bench.has_failed(point):
            continue
        if samples := bench.samples().get(point):
            known[cell.size_bytes] = time_us = samples[0].time_us
            best_us = min(best_us, time_us)
            estimates.append(Estimate(candidate, time_us, 0.0, 1))
        else:
            time_us = max(bound_us, guess_us(candidate))
            estimates.append(Estimate(candidate, time_us, _INFERRED_LOG_ERROR, 0))
    order = {candidate: index for index, candidate in enumerate(problem.candidates(cell))}
    return sorted(estimates, key=lambda estimate: (estimate.time_us, order[estimate.candidate]))


def _lower_bound_us(known_us: dict[int, float], size_bytes: int) -> float:
    """The least time possible: a smaller message's, or a far larger one's per byte."""
    bounds = [0.0]
    for size, time_us in known_us.items():
        if size <= size_bytes:
            bounds.append(time_us)
        elif size >= _PAST_PROTOCOL_STEPS * size_bytes:
            bounds.append(time_us * size_bytes / size)
    return max(bounds)
