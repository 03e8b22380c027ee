"""Racing the selector's own algorithms against the best that a library's files can choose."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import is_hierarchical
from benchmarks.evaluators.interface import Point
from tuner.library import Search
from tuner.plan import Plan
from tuner.search.explore import explore, rank
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.storage.records import Speedup
from tuner.validation.confirm import is_gain
from tuner.validation.statistics import geometric_mean

_FILE_LEADERS = 2  # of each cell join the race
_NOTEWORTHY_GAIN = 1.02
# Predicting one of our own algorithms cannot be cut short, and takes up to this long.
_PREDICTING_S_PER_RANK = 1e-4
_NEGLIGIBLE_S = 1.0

Choices = Mapping[Cell, Candidate]
Confirmed = Mapping[Point, Speedup]
Offer = Callable[[Cell], Sequence[Candidate]]


@dataclass(frozen=True)
class Option:
    choices: Choices
    gain: float  # over the tuning files alone, by the search's estimates

    @property
    def points(self) -> list[Point]:
        return [cell.point(candidate) for cell, candidate in self.choices.items()]


class SelectorRace:
    """A `Proposal`. Making one runs the race; without --selector, it predicts the outcome."""

    step = "own algorithms"  # of the budget
    _means = "running its own algorithms where they win"

    def __init__(self, search: Search, in_files: Ranking, own_in: Offer) -> None:
        self._search, self._in_files, self._own_in = search, in_files, own_in
        self._default, self._policy = search.problem.baseline, search.goal.policy
        self._ranking = self._explore(own_in if self._policy.selector else lambda _: ())

    @property
    def points(self) -> list[Point]:
        return [cell.point(c) for cell in self._ranking for c in self._contenders(cell)]

    def added_to(self, plan: Plan, best: Choices, confirmed: Confirmed) -> tuple[Plan, list[str]]:
        if not self._policy.selector:
            return plan, self._notes_on_the_flag(gain_without=1.0)
        selected = {cell: self._selected(cell, best, confirmed) for cell in self._ranking}
        return replace(plan, selector_rules=rules_from(selected)), []

    @cached_property
    def _selection(self) -> Option | None:
        if self._policy.selector:
            return self._best_selection(self._ranking)
        safest_bets = self._problem(lambda cell: self._own_in(cell)[:1])
        return self._best_selection(rank(safest_bets, self._search.bench))

    def _best_selection(self, ranking: Ranking) -> Option | None:
        choices, gains = {}, []
        for cell, estimates in ranking.items():
            fastest = min(estimates, key=lambda estimate: estimate.time_us)
            file_us = min(e.time_us for e in estimates if not is_hierarchical(e.candidate))
            gains.append(file_us / fastest.time_us)
            if is_hierarchical(fastest.candidate):
                choices[cell] = fastest.candidate
        return Option(choices, geometric_mean(gains, map(self._search.weigh, ranking)))

    def _notes_on_the_flag(self, gain_without: float) -> list[str]:
        search = self._search
        needed_s = _PREDICTING_S_PER_RANK * max(cell.shape.ranks for cell in self._in_files)
        if needed_s > max(_NEGLIGIBLE_S, search.budget.end_s - search.bench.spent_s):
            return []
        gain = self._selection.gain / gain_without if self._selection else 0
        if gain < _NOTEWORTHY_GAIN:
            return []
        return [f"--selector would add {gain:.2f}x (predicted), by {self._means}."]

    def _problem(self, offer: Offer) -> Problem:
        search, in_files = self._search, self._in_files

        def candidates(cell: Cell) -> list[Candidate]:
            leaders = [self._default, *(e.candidate for e in in_files[cell][:_FILE_LEADERS])]
            return [*dict.fromkeys(leaders), *offer(cell)]

        return replace(
            search.problem,
            cells=tuple(sorted(in_files)),
            candidates=candidates,
            weights={cell: search.weigh(cell) for cell in in_files},
            bisect=False,
        )

    def _explore(self, own_in: Offer) -> Ranking:
        search, bench, problem = self._search, self._search.bench, self._problem(own_in)
        with search.budget.phase(search.collective, self.step) as until_s:
            self._until_s = until_s
            if until_s > bench.spent_s and bench.evaluator.source.has_noise:
                safest = [cell.point(c) for cell in search.problem.cells for c in own_in(cell)[:1]]
                bench.measure(dict.fromkeys(safest, 1), until_s=until_s)
                bench.measure(dict.fromkeys(self._favourites(problem), 1), until_s=until_s)
            return explore(problem, bench, until_s, search.goal.seed)

    def _favourites(self, problem: Problem) -> Sequence[Point]:
        """Points to time before the search chooses any."""
        return ()

    def _contenders(self, cell: Cell) -> list[Candidate]:
        """The favourite and, since that may be untimed, our best timed one."""
        if not self._policy.selector or not self._selection or cell not in self._selection.choices:
            return []
        timed = [
            e.candidate for e in self._ranking[cell] if e.samples and is_hierarchical(e.candidate)
        ]
        return list(dict.fromkeys([self._selection.choices[cell], *timed[:1]]))

    def _selected(self, cell: Cell, best: Choices, confirmed: Confirmed) -> Candidate:
        ratios = {self._default: confirmed_ratio(cell, best, confirmed)}
        for candidate in self._contenders(cell):
            if (speedup := confirmed.get(cell.point(candidate))) and is_gain(speedup):
                ratios[candidate] = speedup.ratio
        return max(ratios, key=ratios.__getitem__)


def confirmed_ratio(cell: Cell, choices: Choices, confirmed: Confirmed) -> float:
    return 1.0 if choices[cell].is_default else confirmed[cell.point(choices[cell])].ratio
