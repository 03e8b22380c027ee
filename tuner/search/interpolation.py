"""Choosing by the model for jobs that were not searched: other layouts, and other nodes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from topology.regions import Region
from tuner.search.problem import Cell, Estimate, Predict, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.storage.records import Setup
from tuning_json.table import Rule

_LEADERS = 6  # of each neighbour's ranking are considered
_LEAST_GAIN = 1.13  # with a margin for the layouts that no launch will try
_TIE = 1.03
_LEAST_WHEN_PACKED = 0.95
_LEADERS_THAT_HOLD = 3  # of each cell; the model is not asked about those behind them

Holds = Callable[[Point], bool]


class Interpolation:
    """The model, corrected by what the search found on a region's neighbours."""

    def __init__(self, problem: Problem, ranking: Ranking, holds: Holds) -> None:
        self._problem, self._holds = problem, holds
        self._times_us = {
            cell: {estimate.candidate: estimate.time_us for estimate in estimates}
            for cell, estimates in ranking.items()
        }

    def rules_between(
        self, searched: Sequence[Rule], regions: Sequence[Region]
    ) -> tuple[Rule, ...]:
        """Return the rules of the regions between the layouts that have the `searched` ones."""
        rules: list[Rule] = []
        for region in reversed(regions):
            fuller = Shape(region.check.nodes, max(shape.ppn for shape in region.neighbours))
            if fuller == region.check:
                own = rules_from(self._choices(region))
            else:  # node leaders cannot tell how full their nodes are, so they get one choice
                own = tuple(rule for rule in (*searched, *rules) if rule.covers_shape(fuller))
            rules += (rule.across(region) for rule in own)
        return tuple(rules)

    def _choices(self, region: Region) -> dict[Cell, Candidate]:
        """Choose, at each searched size, a candidate that gains all over the region."""
        chosen: dict[Cell, Candidate] = {}
        previous = self._problem.baseline
        for size_bytes in sorted({cell.size_bytes for cell in self._problem.cells}):
            cell = Cell(region.check, size_bytes)
            chosen[cell] = previous = self._best(region, cell, previous)
        return chosen

    def _best(self, region: Region, cell: Cell, previous: Candidate) -> Candidate:
        """Choose for one size. `previous` stays where it is nearly the best, which saves a rule."""
        around = [Cell(shape, cell.size_bytes) for shape in region.neighbours]
        valid = {c.algorithm for c in self._problem.candidates(cell)}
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
        """Return the found speed-up over the predicted one. Nearer neighbours count more."""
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


def holding_when_packed(setup: Setup, predictor: Callable[[Setup], Predict | None]) -> Holds:
    """Return a test of whether a point keeps up with the default on nodes in few switches.

    The search takes the allocation's first nodes, which may lie far apart. Its largest layout has
    no other nodes to choose, and verification tries that in another order.
    """
    packed = tuple(sorted(setup.nodes, key=lambda node: (node.group, node.switch)))
    predict_us = predictor(replace(setup, nodes=packed)) if packed != setup.nodes else None

    def holds(point: Point) -> bool:
        if not predict_us or point.shape.nodes == max(setup.node_counts):
            return True
        return predict_us(point.under_default) >= _LEAST_WHEN_PACKED * predict_us(point)

    return holds


def led_by_those_that_hold(ranking: Ranking, holds: Holds) -> Ranking:
    def sifted(cell: Cell) -> list[Estimate]:
        leaders: list[Estimate] = []
        others = iter(ranking[cell])
        for estimate in others:
            if holds(cell.point(estimate.candidate)):
                leaders.append(estimate)
            if estimate.candidate.is_default or len(leaders) == _LEADERS_THAT_HOLD:
                break
        return [*leaders, *others]

    return {cell: sifted(cell) for cell in ranking}
