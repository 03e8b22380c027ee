"""Searching what no file can choose, topology trees and our own algorithms, and exporting it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.faults import Promise, faults_of
from algorithms.mpich.terms import ELEMENT_BYTES, Version
from benchmarks.evaluators.interface import Point
from benchmarks.preload.selector import required_cvars
from tuner.libraries.mpich.tree_options import TreeOptions
from tuner.library import Search
from tuner.mpi.selector_race import Choices, Confirmed, Offer, Option, SelectorRace, confirmed_ratio
from tuner.plan import Pin, Plan
from tuner.request import Policy
from tuner.search.explore import rank
from tuner.search.predicted import LEAST_PREDICTING_S
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.validation.confirm import LEAST_GAIN
from tuner.validation.statistics import geometric_mean, is_slower


def may_be_exported(collective: str, policy: Policy, version: Version) -> bool:
    """Whether this policy lets a topology tree be exported, so that one is worth timing."""
    faults = faults_of(Candidate(collective), version, Delivery.ENVIRONMENT, policy.promises)
    return policy.selector or (policy.pin and not faults)


class TopologyTrees(SelectorRace):
    """The race with MPICH's topology trees in it. Without --selector, one of them may be pinned."""

    step = "topology trees"
    _means = "choosing its own algorithms and topology trees per size"

    def __init__(
        self,
        search: Search,
        in_files: Ranking,
        trees_in: Offer,
        own_in: Offer,
        predict_us: Callable[[Point], float],
        version: Version,
    ) -> None:
        self._predict_us, self._version, self._trees_in = predict_us, version, trees_in
        super().__init__(search, in_files, own_in)
        # Measuring uses up the phase, and a resumed search has none; neither may cost it the pin.
        bench, self._predicting_until_s = search.bench, math.inf
        if self._until_s and not bench.evaluator.source.has_noise:
            self._predicting_until_s = max(self._until_s, bench.spent_s + LEAST_PREDICTING_S)
        options = TreeOptions(self._ranking, search.weigh, predict_us, self._has_time)
        may_pin = self._policy.pin
        # The bolder one is what further promises would allow.
        self._pin, self._bolder_pin = (
            self._best_pin(options, promises) if may_pin and not self._policy.selector else None
            for promises in (self._policy.promises, frozenset(Promise))
        )

    @property
    def points(self) -> list[Point]:
        points = super().points
        return points + (self._pin.points + self._other_roots(self._pin) if self._pin else [])

    def added_to(self, plan: Plan, best: Choices, confirmed: Confirmed) -> tuple[Plan, list[str]]:
        if self._policy.selector:
            return super().added_to(plan, best, confirmed)
        pin, bolder_pin = self._pin, self._bolder_pin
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
        return plan, notes + self._notes_on_the_flag(pin_gain)

    def _problem(self, offer: Offer) -> Problem:
        return super()._problem(lambda cell: [*self._trees_in(cell), *offer(cell)])

    def _favourites(self, problem: Problem) -> Sequence[Point]:
        """One tree type must serve all sizes, so the model's favourite overall goes first."""
        search = self._search
        inferred = TreeOptions(rank(problem, search.bench), search.weigh, self._predict_us)
        return favourite.points if (favourite := inferred.selection({})) else ()

    def _best_selection(self, ranking: Ranking) -> Option | None:
        options = TreeOptions(ranking, self._search.weigh, self._predict_us)
        return options.selection(required_cvars(self._search.rest.selector_rules))

    def _has_time(self) -> bool:
        return self._search.bench.spent_s < self._predicting_until_s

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

    def _pin_gain(self, pin: Option, best: Choices, confirmed: Confirmed) -> float:
        """Over the files alone; nothing if it fails or is slower than the default anywhere."""
        for point in pin.points + self._other_roots(pin):
            if point not in confirmed or is_slower(confirmed[point]):
                return 0.0
        gains = (
            confirmed_ratio(c, pin.choices, confirmed) / confirmed_ratio(c, best, confirmed)
            for c in best
        )
        return geometric_mean(gains, map(self._search.weigh, best))
