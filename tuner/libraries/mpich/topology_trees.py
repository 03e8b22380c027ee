"""Searching what no file can choose, topology trees and our own algorithms, and exporting it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.mpich.faults import Promise, faults_of
from algorithms.mpich.terms import ELEMENT_BYTES, Version
from benchmarks.evaluators.interface import Point
from benchmarks.preload.selector import required_cvars
from tuner.libraries.mpich.tree_options import Option, TreeOptions
from tuner.library import Search
from tuner.plan import Pin, Plan
from tuner.request import Policy
from tuner.search.explore import explore, rank
from tuner.search.predicted import LEAST_PREDICTING_S
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.storage.records import Speedup
from tuner.validation.confirm import LEAST_GAIN, is_gain
from tuner.validation.statistics import geometric_mean, is_slower

STEP = "topology trees"
_FILE_LEADERS = 2  # of each cell join the topology trees' race
_NOTEWORTHY_GAIN = 1.02

_Choices = Mapping[Cell, Candidate]
_Offer = Callable[[Cell], Sequence[Candidate]]
_Confirmed = Mapping[Point, Speedup]


def may_be_exported(collective: str, policy: Policy, version: Version) -> bool:
    """Whether this policy lets a topology tree be exported, so that one is worth timing."""
    faults = faults_of(Candidate(collective), version, Delivery.ENVIRONMENT, policy.promises)
    return policy.selector or (policy.pin and not faults)


class TopologyTrees:
    """A `Proposal`. Making one races the trees and our own against the files' leaders."""

    def __init__(
        self,
        search: Search,
        in_files: Ranking,
        trees_in: _Offer,
        own_in: _Offer,
        predict_us: Callable[[Point], float],
        version: Version,
    ) -> None:
        self._search, self._predict_us, self._version = search, predict_us, version
        self._default, self._policy = search.problem.baseline, search.goal.policy
        self._in_files, self._trees_in = in_files, trees_in
        self._ranking, has_time = self._explore(own_in if self._policy.selector else lambda _: ())
        options = TreeOptions(self._ranking, search.weigh, predict_us, has_time)
        may_pin = self._policy.pin
        # The bolder one is what further promises would allow.
        self._pin, self._bolder_pin = (
            self._best_pin(options, promises) if may_pin and not self._policy.selector else None
            for promises in (self._policy.promises, frozenset(Promise))
        )
        if not self._policy.selector:  # only to say what it would add, by each size's safest bet
            untimed = rank(self._problem(lambda cell: own_in(cell)[:1]), search.bench)
            options = TreeOptions(untimed, search.weigh, predict_us, has_time)
        self._selection = options.selection(required_cvars(search.rest.selector_rules))

    @property
    def points(self) -> list[Point]:
        points = [cell.point(c) for cell in self._ranking for c in self._contenders(cell)]
        return points + (self._pin.points + self._other_roots(self._pin) if self._pin else [])

    def added_to(self, plan: Plan, best: _Choices, confirmed: _Confirmed) -> tuple[Plan, list[str]]:
        pin, bolder_pin, selection = self._pin, self._bolder_pin, self._selection
        if selection and self._policy.selector:
            selected = {c: self._selected(c, best, confirmed) for c in self._ranking}
            return replace(plan, selector_rules=rules_from(selected)), []
        notes, pin_gain = [], 1.0
        if pin and self._pin_gain(pin, best, confirmed) >= LEAST_GAIN:
            plan, pin_gain = replace(plan, pins=(self._as_pin(pin),)), pin.gain
        if bolder_pin and (missing := self._promises_for(bolder_pin) - self._policy.promises):
            gain = bolder_pin.gain / pin_gain
            flags = " and ".join(promise.value for promise in Promise if promise in missing)
            if gain >= LEAST_GAIN:
                notes.append(
                    f"{flags} would add {gain:.2f}x (predicted), "
                    f"by pinning {'another' if plan.pins else 'a'} topology tree."
                )
        gain = selection.gain / pin_gain if selection else 0
        if gain >= _NOTEWORTHY_GAIN:
            notes.append(
                f"--selector would add {gain:.2f}x (predicted), "
                "by choosing its own algorithms and topology trees per size."
            )
        return plan, notes

    def _problem(self, own_in: _Offer) -> Problem:
        search, in_files = self._search, self._in_files

        def candidates(cell: Cell) -> list[Candidate]:
            leaders = [self._default, *(e.candidate for e in in_files[cell][:_FILE_LEADERS])]
            return [*dict.fromkeys(leaders), *self._trees_in(cell), *own_in(cell)]

        return replace(
            search.problem,
            cells=tuple(sorted(in_files)),
            candidates=candidates,
            weights={cell: search.weigh(cell) for cell in in_files},
            bisect=False,
        )

    def _explore(self, own_in: _Offer) -> tuple[Ranking, Callable[[], bool]]:
        """The ranking, and a test of whether there is time for more predictions."""
        search, bench, problem = self._search, self._search.bench, self._problem(own_in)
        with search.budget.phase(search.collective, STEP) as until_s:
            if until_s > bench.spent_s and bench.evaluator.source.has_noise:
                safest = [cell.point(c) for cell in search.problem.cells for c in own_in(cell)[:1]]
                bench.measure(dict.fromkeys(safest, 1), until_s=until_s)
                # One tree type must serve all sizes, so the model's favourite overall goes first.
                inferred = TreeOptions(rank(problem, bench), search.weigh, self._predict_us)
                if favourite := inferred.selection({}):
                    bench.measure(dict.fromkeys(favourite.points, 1), until_s=until_s)
            ranking = explore(problem, bench, until_s, search.goal.seed)
        # Measuring uses up the phase, and a resumed search has none; neither may cost it the pin.
        if bench.evaluator.source.has_noise or not until_s:
            return ranking, lambda: True
        until_s = max(until_s, bench.spent_s + LEAST_PREDICTING_S)
        return ranking, lambda: bench.spent_s < until_s

    def _best_pin(self, options: TreeOptions, promises: Collection[Promise]) -> Option | None:
        pin = options.pin(lambda c: not faults_of(c, self._version, Delivery.ENVIRONMENT, promises))
        return pin if pin and not self._slows_tiny_calls(pin) else None

    def _slows_tiny_calls(self, pin: Option) -> bool:
        """By the model, where none was searched: a pin takes calls of every size."""
        cell = min(pin.choices)
        tiny = Point(cell.shape, pin.choices[cell], ELEMENT_BYTES)
        is_unsearched = cell.size_bytes > 4 * ELEMENT_BYTES
        return is_unsearched and self._predict_us(tiny) > self._predict_us(tiny.under_default)

    def _promises_for(self, pin: Option) -> set[Promise]:
        return {
            fault.unless
            for candidate in pin.choices.values()
            for fault in faults_of(candidate, self._version, Delivery.ENVIRONMENT)
            if fault.unless
        }

    def _as_pin(self, pin: Option) -> Pin:
        [(usual, _)] = Counter(pin.choices.values()).most_common(1)
        unusual = {cell: self._default if c == usual else c for cell, c in pin.choices.items()}
        return Pin(usual, rules_from(unusual), Promise.NO_SPAWN in self._promises_for(pin))

    def _other_roots(self, pin: Option) -> list[Point]:
        """Each root has a tree of its own, tried at the smallest, a middle and the largest size."""
        if not COLLECTIVES[self._search.collective].is_rooted:
            return []
        cells = self._search.problem.cells
        sizes = sorted({cell.size_bytes for cell in cells})
        return [
            Point(shape, pin.choices[Cell(shape, size_bytes)], size_bytes, root)
            for shape in dict.fromkeys(cell.shape for cell in cells)
            for root in sorted({shape.ranks // 2, shape.ranks - 1})
            for size_bytes in sorted({sizes[0], sizes[len(sizes) // 2], sizes[-1]})
        ]

    def _pin_gain(self, pin: Option, best: _Choices, confirmed: _Confirmed) -> float:
        """Over the files alone; nothing if it fails or is slower than the default anywhere."""
        for point in pin.points + self._other_roots(pin):
            if point not in confirmed or is_slower(confirmed[point]):
                return 0.0
        gains = (_ratio(c, pin.choices, confirmed) / _ratio(c, best, confirmed) for c in best)
        return geometric_mean(gains, map(self._search.weigh, best))

    def _contenders(self, cell: Cell) -> list[Candidate]:
        """For the selector: the favourite and, since that may be untimed, our best timed one."""
        if not self._policy.selector or not self._selection or cell not in self._selection.choices:
            return []
        timed = [
            e.candidate for e in self._ranking[cell] if e.samples and is_hierarchical(e.candidate)
        ]
        return list(dict.fromkeys([self._selection.choices[cell], *timed[:1]]))

    def _selected(self, cell: Cell, best: _Choices, confirmed: _Confirmed) -> Candidate:
        ratios = {self._default: _ratio(cell, best, confirmed)}
        for candidate in self._contenders(cell):
            if (speedup := confirmed.get(cell.point(candidate))) and is_gain(speedup):
                ratios[candidate] = speedup.ratio
        return max(ratios, key=ratios.__getitem__)


def _ratio(cell: Cell, choices: _Choices, confirmed: _Confirmed) -> float:
    return 1.0 if choices[cell].is_default else confirmed[cell.point(choices[cell])].ratio
