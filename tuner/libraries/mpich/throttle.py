"""Choosing alltoall's throttle. Only a CVAR sets it, so one value must suit every size."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from algorithms.candidate import Candidate
from algorithms.mpich.terms import DEFAULT_THROTTLE
from benchmarks.evaluators.interface import Point
from tuner.library import Search
from tuner.plan import Plan
from tuner.search.problem import Cell, Ranking
from tuner.search.rules import rules_from
from tuner.storage.records import Speedup
from tuner.validation.confirm import LEAST_GAIN
from tuner.validation.statistics import geometric_mean, is_slower, median_us

SCATTERED = Candidate("alltoall", "scattered")  # the algorithm that has a throttle
_VALUES = (4, 8, 16, 128, 0)
_LEADERS = 3  # of a cell, any of which may yet win it


class Throttle:
    """A `Proposal`. Making one tries each value where a throttle matters most."""

    def __init__(
        self, search: Search, in_files: Ranking, default_in: Callable[[Cell], Candidate]
    ) -> None:
        self._search, self._default_in = search, default_in
        self._cells = [
            cell
            for cell, ranked in in_files.items()
            if default_in(cell) == SCATTERED
            or any(entry.candidate == SCATTERED for entry in ranked[:_LEADERS])
        ]
        self._throttled = self._fastest() if self._cells else SCATTERED

    @property
    def points(self) -> list[Point]:
        cells = self._cells if self._throttled != SCATTERED else []
        return [cell.point(self._throttled) for cell in cells]

    def added_to(
        self, plan: Plan, best: Mapping[Cell, Candidate], confirmed: Mapping[Point, Speedup]
    ) -> tuple[Plan, list[str]]:
        """Every cell that it reaches gets a rule, so that verification answers for all of them."""
        gains = {}
        for cell, winner in best.items() if self.points else ():
            if (self._default_in(cell) if winner.is_default else winner) == SCATTERED:
                speedup = confirmed.get(cell.point(self._throttled))
                if not speedup or is_slower(speedup):
                    return plan, []
                before = 1.0 if winner.is_default else confirmed[cell.point(winner)].ratio
                gains[cell] = speedup.ratio / before
        if not gains or geometric_mean(gains.values(), map(self._search.weigh, gains)) < LEAST_GAIN:
            return plan, []
        between = (
            replace(rule, candidate=self._throttled) if rule.candidate == SCATTERED else rule
            for rule in plan.rules
            if not any(rule.covers_shape(cell.shape) for cell in best)
        )
        searched = rules_from({**best, **dict.fromkeys(gains, self._throttled)})
        return replace(plan, rules=(*searched, *between)), []

    def _fastest(self) -> Candidate:
        cell = max(self._cells, key=lambda cell: (cell.shape.ranks, cell.size_bytes))
        ranks, bench = cell.shape.ranks, self._search.bench
        by_window = {min(DEFAULT_THROTTLE, ranks): SCATTERED}
        for value in _VALUES:
            by_window.setdefault(min(value or ranks, ranks), SCATTERED.with_params(throttle=value))
        points = [cell.point(candidate) for candidate in by_window.values()]
        bench.measure(dict.fromkeys(points, 1) if points[1:] else {})
        timed = {p.candidate: median_us(bench.samples()[p]) for p in points if p in bench.samples()}
        return min(timed, key=timed.__getitem__, default=SCATTERED)
