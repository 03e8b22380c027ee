"""Choosing for layouts that were not searched: by the model, corrected by their neighbours."""

import math
from statistics import fmean

from algorithms.candidate import Candidate
from topology.placement import Shape
from topology.regions import Region
from tuner.search.packing import Holds
from tuner.search.problem import Cell, Problem, Ranking

_LEADERS = 6  # of each neighbour's ranking are considered
_LEAST_GAIN = 1.06  # a margin for the layouts that no launch will try
_TIE = 1.03


class Interpolation:
    def __init__(self, problem: Problem, ranking: Ranking, holds: Holds) -> None:
        self._problem, self._holds = problem, holds
        self._times_us = {
            cell: {estimate.candidate: estimate.time_us for estimate in estimates}
            for cell, estimates in ranking.items()
        }

    def choices(self, region: Region) -> dict[Cell, Candidate]:
        """At each searched size, a candidate that gains all over the region, or the default."""
        chosen: dict[Cell, Candidate] = {}
        previous = self._problem.baseline
        for size_bytes in sorted({cell.size_bytes for cell in self._problem.cells}):
            cell = Cell(region.check, size_bytes)
            chosen[cell] = previous = self._best(region, cell, previous)
        return chosen

    def _best(self, region: Region, cell: Cell, previous: Candidate) -> Candidate:
        """`previous` is kept where it is nearly the best, which saves a rule."""
        around = [Cell(shape, cell.size_bytes) for shape in region.neighbours]
        valid = {candidate.algorithm for candidate in self._problem.candidates(cell)}
        leaders = (c for near in around for c in list(self._times_us[near])[:_LEADERS])
        corrections = {
            candidate: correction
            for candidate in dict.fromkeys([previous, *leaders])
            if candidate.algorithm in valid and not candidate.is_default
            if (correction := self._correction(candidate, around, cell.shape))
        }

        def gain(candidate: Candidate, shape: Shape) -> float:
            return corrections[candidate] * self._predicted(candidate, Cell(shape, cell.size_bytes))

        in_order = sorted(corrections, key=lambda c: -gain(c, cell.shape) * _TIE ** (c == previous))

        def is_sound(candidate: Candidate, shape: Shape) -> bool:
            point = Cell(shape, cell.size_bytes).point(candidate)
            return gain(candidate, shape) >= _LEAST_GAIN and self._holds(point)

        shapes = (cell.shape, *region.corners)
        sound = (c for c in in_order if all(is_sound(c, shape) for shape in shapes))
        return next(sound, self._problem.baseline)

    def _correction(self, candidate: Candidate, around: list[Cell], shape: Shape) -> float | None:
        """The found speed-up over the predicted one, with nearer neighbours counting more."""
        logs, weights = [], []
        for cell in around:
            times_us = self._times_us[cell]
            if candidate in times_us:
                found = times_us[self._problem.baseline] / times_us[candidate]
                logs.append(math.log(found / self._predicted(candidate, cell)))
                weights.append(1 / (0.1 + abs(math.log(cell.shape.ranks / shape.ranks))))
        return math.exp(fmean(logs, weights)) if logs else None

    def _predicted(self, candidate: Candidate, cell: Cell) -> float:
        predict_us, point = self._problem.predict_us, cell.point(candidate)
        return predict_us(point.under_default) / predict_us(point) if predict_us else 1.0
