"""The best uses of what MPICH sets for a whole job: a topology tree, and alltoall's throttle."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, needs_coordinates, without_layers
from algorithms.mpich.cvars import startup_cvars
from algorithms.mpich.faults import Promise, faults_of
from algorithms.mpich.terms import DEFAULT_THROTTLE, ELEMENT_BYTES, THROTTLE, WAVE_DEFAULTS, Version
from algorithms.trees import tree_key
from benchmarks.evaluators.interface import Point
from tuner.library import Bundle
from tuner.search.problem import Cell, Problem, Ranking, delivered_by
from tuner.validation.statistics import WORTH_A_CHANGE, geometric_mean

THROTTLED = ("alltoall", "alltoallv")  # they share one throttle
_SCATTERED = "scattered"  # the algorithm that has it
_THROTTLES = (4, 8, 16, 128, 0)
# A pin reaches every size. So it is also tried at this many times the largest searched one, and
# at a size where bandwidth rules. Where it rules already, twice the largest size will do.
_BEYOND, _BANDWIDTH_BYTES, _MOST_BEYOND_BYTES = 8, 4 << 20, 128 << 20
# Pins race: each heat has so many times the cells of the last, and that share of its families.
_FIRST_HEAT_CELLS, _HEAT_GROWTH, _FINALISTS = 6, 3, 3
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def throttled(collective: str, ranks: int) -> list[Candidate]:
    """Return `scattered` with each throttle that makes a difference on this many ranks."""
    by_window = {min(value or ranks, ranks): value for value in reversed(_THROTTLES)}
    by_window.pop(min(DEFAULT_THROTTLE, ranks), None)
    return [Candidate.of(collective, _SCATTERED, throttle=value) for value in by_window.values()]


def sizes_beyond(largest_bytes: int) -> list[int]:
    """Return the sizes above the searched ones at which a pin must keep up with the default."""
    beyond = min(_BEYOND * largest_bytes, 2 * max(largest_bytes, _BANDWIDTH_BYTES))
    beyond = min(beyond, _MOST_BEYOND_BYTES)
    return sorted(size for size in {beyond, max(beyond, _BANDWIDTH_BYTES)} if size > largest_bytes)


class Bundler:
    """A chooser of candidates that share a setting, which goes by a search's estimates."""

    def __init__(self, problem: Problem, ranking: Ranking, has_time: Callable[[], bool]) -> None:
        assert problem.predict_us
        self._problem, self._predict_us = problem, problem.predict_us
        self._ranking, self._has_time = ranking, has_time
        self._times_us = {cell: {e.candidate: e.time_us for e in ranking[cell]} for cell in ranking}
        self._ranked = dict.fromkeys(c for times_us in self._times_us.values() for c in times_us)
        free = delivered_by(ranking, Delivery.FILE, Delivery.PRELOAD)
        self._free_us = {cell: estimates[0].time_us for cell, estimates in free.items()}

    def selection(self, startup: Mapping[str, object]) -> list[Bundle]:
        """Return the selector's best tree of those that agree with these start-up settings."""
        families = defaultdict(list)
        for tree in filter(needs_coordinates, self._ranked):
            if all(
                startup.get(name, value) == value for name, value in startup_cvars(tree).items()
            ):
                # MPICH caches one tree of a type, so a second would be rebuilt again and again.
                families[tree_key(tree)].append(tree)
        return _best(map(self._selection_of, families.values()))

    def pin(
        self, trees: Iterable[Candidate], version: Version, promises: Collection[Promise]
    ) -> list[Bundle]:
        """Return the best pin that is safe under these promises, if one promises a gain."""
        families = defaultdict(list)
        for tree in dict.fromkeys(map(without_layers, trees)):
            is_safe = not faults_of(tree, version, Delivery.ENVIRONMENT, promises)
            if is_safe and self._has_time() and self._keeps_up_outside(tree):
                families[_pin_family(tree)].append(tree)
        finalists = takewhile(lambda _: self._has_time(), self._race(list(families.values())))
        return [
            replace(pin, checks=list(self._checks(pin)), promises=_promises_for(pin, version))
            for pin in _best(map(self._pin_of, finalists))
        ]

    def throttle(
        self, default_in: Callable[[Cell], Candidate], held: Iterable[Candidate] = ()
    ) -> list[Bundle]:
        """Return the best throttle. Each cell that it reaches gets a rule, and so a verdict.

        Where a `held` choice has one already, only that can be taken.
        """
        others = delivered_by(self._ranking, Delivery.FILE)
        plain = Candidate(self._problem.baseline.collective, _SCATTERED)
        taken = {choice.get(THROTTLE) for choice in held} - {None}

        def bundle_of(own: Candidate) -> Bundle:
            choices = {}
            for cell, estimates in others.items():
                reached = {plain, *[self._problem.baseline] * (default_in(cell) == plain)}
                spared = [e.candidate for e in estimates if e.candidate not in reached]
                best = self._fastest(cell, [own, *spared[:1]])
                if best == own or (len(reached) > 1 and not best.is_default):
                    choices[cell] = best
            return self._bundle(Delivery.FILE, choices)

        throttles = (c for c in self._ranked if c.get(THROTTLE) is not None)
        return _best(bundle_of(c) for c in throttles if taken <= {c.get(THROTTLE)})

    def _keeps_up_outside(self, tree: Candidate) -> bool:
        """Tell whether the model finds it no slower than the default at sizes not searched."""
        first, last = min(self._ranking), max(self._ranking)
        below = [ELEMENT_BYTES] * (first.size_bytes > 4 * ELEMENT_BYTES)
        points = (
            Point(last.shape, tree, size) for size in (*sizes_beyond(last.size_bytes), *below)
        )
        return all(self._predict_us(p) <= self._predict_us(p.under_default) for p in points)

    def _checks(self, pin: Bundle) -> Iterator[Point]:
        """Yield larger calls than were searched, and other roots, which have trees of their own."""
        sizes = sorted({cell.size_bytes for cell in self._problem.cells})
        is_rooted = COLLECTIVES[self._problem.baseline.collective].is_rooted
        for shape in dict.fromkeys(cell.shape for cell in self._problem.cells):
            for root in sorted({shape.ranks // 2, shape.ranks - 1}) if is_rooted else ():
                for size in sorted({sizes[0], sizes[len(sizes) // 2], sizes[-1]}):
                    yield Point(shape, pin.choices[Cell(shape, size)], size, root)
            usual = statistics.mode(pin.choices.values())
            yield from (Point(shape, usual, size) for size in sizes_beyond(sizes[-1]))

    def _race(self, families: list[list[Candidate]]) -> list[list[Candidate]]:
        """Keep those that do best on ever more cells, since predicting all takes too long."""
        spread = {cell: index * _GOLDEN_RATIO % 1 for index, cell in enumerate(self._ranking)}
        cells = sorted(spread, key=lambda cell: (-self._problem.weigh(cell), spread[cell]))
        count = _FIRST_HEAT_CELLS
        while len(families) > _FINALISTS and count < len(cells):
            in_time = takewhile(lambda _: self._has_time(), families)
            times_us = [self._typical_us(family, cells[:count]) for family in in_time]
            places = max(_FINALISTS, len(families) // _HEAT_GROWTH)
            through = sorted(range(len(times_us)), key=times_us.__getitem__)[:places]
            families = [families[index] for index in sorted(through)]
            count *= _HEAT_GROWTH
        return families

    def _typical_us(self, family: Sequence[Candidate], cells: Sequence[Cell]) -> float:
        times_us = (min(self._time_us(cell, candidate) for candidate in family) for cell in cells)
        return geometric_mean(times_us, map(self._problem.weigh, cells))

    def _pin_of(self, family: Sequence[Candidate]) -> Bundle:
        usual = min(family, key=lambda tree: self._typical_us([tree], list(self._ranking)))
        choices = {}
        for cell in self._ranking:
            best = self._fastest(cell, family)
            gain = self._time_us(cell, usual) / self._time_us(cell, best)
            choices[cell] = best if gain > WORTH_A_CHANGE else usual
        return self._bundle(Delivery.ENVIRONMENT, choices)

    def _selection_of(self, family: Sequence[Candidate]) -> Bundle:
        choices = {}
        for cell, times_us in self._times_us.items():
            best = min(family, key=lambda candidate: times_us.get(candidate, math.inf))
            if times_us.get(best, math.inf) < self._free_us[cell]:
                choices[cell] = best
        return self._bundle(Delivery.PRELOAD, choices)

    def _fastest(self, cell: Cell, candidates: Sequence[Candidate]) -> Candidate:
        return min(candidates, key=lambda candidate: self._time_us(cell, candidate))

    def _bundle(self, delivery: Delivery, choices: Mapping[Cell, Candidate]) -> Bundle:
        gains = (
            free_us / self._time_us(cell, choices[cell]) if cell in choices else 1.0
            for cell, free_us in self._free_us.items()
        )
        weights = map(self._problem.weigh, self._free_us)
        return Bundle(delivery, choices, geometric_mean(gains, weights))

    def _time_us(self, cell: Cell, candidate: Candidate) -> float:
        """Return the search's estimate, or else the model's time on the search's scale."""
        if candidate in self._times_us[cell]:
            return self._times_us[cell][candidate]
        predicted_us = self._predict_us(cell.point(candidate))
        anchor = self._ranking[cell][0]
        if not anchor.log_error:  # the ranking is the model's own
            return predicted_us
        for estimate in self._ranking[cell]:
            if estimate.samples and math.isclose(
                self._predict_us(cell.point(estimate.candidate)), predicted_us
            ):
                return estimate.time_us
        return predicted_us * anchor.time_us / self._predict_us(cell.point(anchor.candidate))


def _best(bundles: Iterable[Bundle]) -> list[Bundle]:
    return sorted((b for b in bundles if b.gain > 1.01), key=lambda bundle: -bundle.gain)[:1]


def _promises_for(pin: Bundle, version: Version) -> frozenset[Promise]:
    faults = (faults_of(tree, version, Delivery.ENVIRONMENT) for tree in pin.choices.values())
    return frozenset(fault.unless for each in faults for fault in each if fault.unless)


def _pin_family(candidate: Candidate) -> Hashable:
    """Return what the environment fixes. The file can vary the rest by size."""
    algorithm = algorithm_of(candidate)
    if algorithm and algorithm.wave_may_vary:
        return tuple(param for param in candidate.params if param[0] not in WAVE_DEFAULTS)
    return candidate
