"""The best ways to use topology trees: one pinned for all sizes, or a selector's for some."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import takewhile

from algorithms.candidate import Candidate, Delivery
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.mpich.catalog import algorithm_of, deliveries_of, needs_coordinates
from algorithms.mpich.cvars import startup_cvars
from algorithms.mpich.layers import without_layers
from algorithms.mpich.terms import WAVE_DEFAULTS
from algorithms.trees import tree_key
from benchmarks.evaluators.interface import Point
from tuner.mpi.selector_race import Option
from tuner.search.problem import Cell, Ranking
from tuner.validation.confirm import LEAST_GAIN
from tuner.validation.statistics import geometric_mean

# Pins race: each heat has so many times the cells of the last, and that share of its families.
_FIRST_HEAT_CELLS, _HEAT_GROWTH, _FINALISTS = 6, 3, 3
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class TreeOptions:
    def __init__(
        self,
        ranking: Ranking,
        weigh: Callable[[Cell], float],
        predict_us: Callable[[Point], float],
        has_time: Callable[[], bool] = lambda: True,
    ) -> None:
        self._has_time = has_time
        self._ranking = ranking
        self._weigh = weigh
        self._predict_us = predict_us
        self._times_us = {
            cell: {estimate.candidate: estimate.time_us for estimate in estimates}
            for cell, estimates in ranking.items()
        }
        self._file_us = {
            cell: min(t for c, t in times.items() if Delivery.FILE in deliveries_of(c))
            for cell, times in self._times_us.items()
        }
        ranked = dict.fromkeys(c for times in self._times_us.values() for c in times)
        self._trees = list(filter(needs_coordinates, ranked))
        self._own = list(filter(is_hierarchical, ranked))

    def pin(self, is_allowed: Callable[[Candidate], bool]) -> Option | None:
        """The best allowed one that promises a gain."""
        families = defaultdict(list)
        for candidate in dict.fromkeys(map(without_layers, self._trees)):
            if is_allowed(candidate):
                families[_pin_family(candidate)].append(candidate)
        finalists = self._race(list(families.values()))
        in_time = takewhile(lambda _: self._has_time(), finalists)
        return _best([self._pin_of(family) for family in in_time])

    def selection(self, startup: Mapping[str, object]) -> Option | None:
        """The best family of those that agree with these start-up settings, and our own."""
        families = defaultdict(list)
        for candidate in self._trees:
            settings = startup_cvars(candidate)
            if all(startup.get(name, value) == value for name, value in settings.items()):
                # MPICH caches one tree of a type, so a second would be rebuilt again and again.
                families[tree_key(candidate)].append(candidate)
        mixed = [[*self._own, *family] for family in ([], *families.values())]
        return _best([self._selection_of(family) for family in mixed if family])

    def _race(self, families: list[list[Candidate]]) -> list[list[Candidate]]:
        """Those that do best on ever more cells. All on every cell takes too many predictions."""
        spread = {cell: index * _GOLDEN_RATIO % 1 for index, cell in enumerate(self._ranking)}
        cells = sorted(spread, key=lambda cell: (-self._weigh(cell), spread[cell]))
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
        return geometric_mean(times_us, map(self._weigh, cells))

    def _pin_of(self, family: Sequence[Candidate]) -> Option:
        gains = {c: self._option(dict.fromkeys(self._ranking, c)).gain for c in family}
        usual = max(gains, key=gains.__getitem__)
        choices = {}
        for cell in self._ranking:
            best = self._fastest(cell, family)
            is_worth_a_rule = self._time_us(cell, usual) > LEAST_GAIN * self._time_us(cell, best)
            choices[cell] = best if is_worth_a_rule else usual
        return self._option(choices)

    def _selection_of(self, family: Sequence[Candidate]) -> Option:
        choices = {}
        for cell, times_us in self._times_us.items():
            best = min(family, key=lambda candidate: times_us.get(candidate, math.inf))
            if times_us.get(best, math.inf) < self._file_us[cell]:
                choices[cell] = best
        return self._option(choices)

    def _fastest(self, cell: Cell, candidates: Sequence[Candidate]) -> Candidate:
        return min(candidates, key=lambda candidate: self._time_us(cell, candidate))

    def _option(self, choices: Mapping[Cell, Candidate]) -> Option:
        gains = (
            file_us / self._time_us(cell, choices[cell]) if cell in choices else 1.0
            for cell, file_us in self._file_us.items()
        )
        return Option(choices, geometric_mean(gains, map(self._weigh, self._file_us)))

    def _time_us(self, cell: Cell, candidate: Candidate) -> float:
        """A cell's ranking leaves out those that equal another there; the model relates them."""
        if candidate in self._times_us[cell]:
            return self._times_us[cell][candidate]
        predicted_us = self._predict_us(cell.point(candidate))
        anchor = self._ranking[cell][0]
        if not anchor.log_error:  # the ranking is the model's own
            return predicted_us
        for estimate in self._ranking[cell]:
            if math.isclose(self._predict_us(cell.point(estimate.candidate)), predicted_us):
                return estimate.time_us
        return predicted_us * anchor.time_us / self._predict_us(cell.point(anchor.candidate))


def _best(options: Sequence[Option]) -> Option | None:
    return max((o for o in options if o.gain > 1.01), key=lambda o: o.gain, default=None)


def _pin_family(candidate: Candidate) -> Hashable:
    """What the environment fixes. The file can vary the rest by size."""
    algorithm = algorithm_of(candidate)
    if algorithm and algorithm.wave_may_vary:
        return tuple(param for param in candidate.params if param[0] not in WAVE_DEFAULTS)
    return candidate
