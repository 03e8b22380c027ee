"""Choosing for neighbouring sizes together, so that noise does not cut them into many rules."""

import math
from collections.abc import Callable, Mapping
from itertools import groupby
from statistics import fmean, median

from algorithms.candidate import Candidate
from tuner.search.problem import Cell, Ranking

TIE = 1.02

Gains = Mapping[Cell, Mapping[Candidate, float]]  # each possible choice's speed-up


def tie_in(ranking: Ranking) -> float:
    """Return the factor within which this search cannot tell two candidates apart."""
    errors = [estimates[0].log_error for estimates in ranking.values() if estimates]
    return TIE * math.exp(median(errors or [0.0]))


def steadiest(
    gains: Gains, tie: float = TIE, weigh: Callable[[Cell], float] = lambda cell: 1.0
) -> dict[Cell, Candidate]:
    """Return the choices that gain most in all, where each change between two sizes costs `tie`.

    A rule of its own must pass its own proof, which one size alone seldom does.
    """
    chosen: dict[Cell, Candidate] = {}
    for (_, has_choices), group in groupby(sorted(gains), lambda c: (c.shape, bool(gains[c]))):
        if not has_choices:
            continue
        cells = list(group)
        mean_weight = fmean(map(weigh, cells))
        paths: dict[Candidate | None, tuple[float, list[Candidate]]] = {None: (0.0, [])}
        for cell in cells:
            score, path = max(paths.values(), key=lambda each: each[0])
            changed, before, paths = (score - math.log(tie), path), paths, {}
            for candidate, gain in gains[cell].items():
                score, path = max(before.get(candidate, changed), changed, key=lambda each: each[0])
                score += math.log(gain) * weigh(cell) / mean_weight
                paths[candidate] = score, [*path, candidate]
        chosen |= zip(cells, max(paths.values(), key=lambda each: each[0])[1], strict=True)
    return chosen
