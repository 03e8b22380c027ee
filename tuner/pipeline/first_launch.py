"""Choosing what the first launch times, so that the search can go on in it."""

import math
from collections.abc import Callable, Hashable

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from tuner.library import Runner
from tuner.search.bench import Bench
from tuner.search.explore import rank
from tuner.search.optuna_samplers import OPTUNA_SAMPLERS
from tuner.search.problem import Cell, Problem, Ranking


def first_points(runner: Runner, collective: str, sampler: str, bench: Bench) -> list[Point]:
    """The default's cheapest call, and one that needs the kind of launch that the model favours."""
    setup, default = runner.library.setup, Candidate(collective)
    shape = max(setup.shapes, key=lambda shape: shape.ranks)
    cells = tuple(Cell(shape, size_bytes) for size_bytes in setup.sizes_of(collective))
    if not (runner.source.launches and runner.predict_us) or sampler in OPTUNA_SAMPLERS:
        return [cells[0].point(default)]
    problem = Problem(
        default,
        cells,
        lambda cell: runner.candidates(collective, cell, bench),
        runner.predict_us,
        bisect=False,
    )
    return [cells[0].point(default), *best_opener(rank(problem, bench), bench.evaluator.launch_key)]


def best_opener(ranking: Ranking, launch_key: Callable[[Point], Hashable]) -> list[Point]:
    """A small call of the kind of launch that serves all cells best; none if any launch will do."""
    openers: dict[Hashable, Point] = {}
    best_us: dict[Cell, dict[Hashable, float]] = {cell: {} for cell in ranking}
    for cell in sorted(ranking):
        for estimate in ranking[cell]:
            point = cell.point(estimate.candidate)
            best_us[cell].setdefault(key := launch_key(point), estimate.time_us)
            openers.setdefault(key, point)

    def log_time(key: Hashable) -> float:
        served = (min(t.get(key, math.inf), t.get(None, math.inf)) for t in best_us.values())
        return sum(map(math.log, served))

    return [openers[key] for key in sorted(filter(None, openers), key=log_time)[:1]]
