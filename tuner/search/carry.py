"""Shortlist candidates for a new layout, from what others measured and from the cost model."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, zip_longest
from statistics import median

from algorithms.candidate import Candidate, Delivery
from algorithms.scaling import carried, spans_of
from benchmarks.evaluators.interface import Point, Sample
from topology.placement import Placement, Shape
from tuner.search.model_error import ModelError
from tuner.search.problem import Cell, Estimate, Problem, Ranking
from tuner.workload.weights import shape_distance, size_distance

RIVALS = 3  # of the default, in each cell
_LAYOUTS, _LEADERS = 2, 4  # the nearest ones, and the fastest in each of their cells, are carried
_ALIKE_SIZES = size_distance(1, 4)  # share the model's error
_VARIED = 3  # of the model's best in a cell have their parameters changed, one at a time
_AS_GOOD = (
    1.08  # as the best: then one that serves more sizes is better, since each rule costs time
)
_AKIN = 1.15  # how much faster a second form of an algorithm must be than another algorithm
_LOG_ERROR = 0.25  # of a prediction
_HOPELESS = 3.0  # times the default's predicted time

Times = Mapping[Cell, Mapping[Candidate, float]]
LaunchKey = Callable[[Point], Hashable]


@dataclass(frozen=True)
class Evidence:
    """What is known of one collective on other layouts."""

    measured_us: Times
    predicted_us: Times
    placement: Callable[[Shape], Placement]


def times_of(samples: Iterable[Sample], collective: str) -> Times:
    """Return the median time of each candidate in each cell, from calls on whole jobs."""
    found: dict[Cell, dict[Candidate, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        point = sample.point
        if point.candidate.collective == collective and not (point.job or point.root):
            found[Cell(point.shape, point.size_bytes)][point.candidate].append(sample.time_us)
    return {cell: {c: median(us) for c, us in found[cell].items()} for cell in found}


class Carrier:
    """Chooses for the cells of one layout, which are all that `problem` has."""

    def __init__(self, problem: Problem, placement: Placement, evidence: Evidence) -> None:
        self.problem, self._evidence = problem, evidence
        self._raced = [
            cell
            for cell, times_us in evidence.measured_us.items()
            if any(not candidate.is_default for candidate in times_us)
        ]
        layouts = sorted({cell.shape for cell in self._raced})
        layouts.sort(key=lambda shape: shape_distance(shape, placement.shape))
        self._own_spans = spans_of(placement)
        self._spans = {
            shape: list(zip(spans_of(evidence.placement(shape)), self._own_spans, strict=True))
            for shape in layouts[:_LAYOUTS]
        }
        self._predicted_us: dict[Cell, dict[Candidate, float]] = {c: {} for c in problem.cells}
        self._leaders, self._error = cache(self._find_leaders), cache(self._find_error)
        self._forms, self._variations = cache(self._find_forms), cache(self._find_variations)

    def think(
        self,
        cells: Iterable[Cell],
        has_time: Callable[[], bool],
        admits: Callable[[Point], bool] = lambda point: True,
    ) -> None:
        """Ask the model about each cell in turn, until no change of a parameter helps any."""
        predict_us, cells = self.problem.predict_us, list(cells)
        while predict_us and cells and has_time():
            known_us = self._predicted_us[cell := cells.pop(0)]
            fresh = (c for c in self._worth_asking(cell, admits) if c not in known_us)
            if candidate := next((c for c in fresh if admits(cell.point(c))), None):
                known_us[candidate] = predict_us(cell.point(candidate))
                cells.append(cell)

    @property
    def ranking(self) -> Ranking:
        """What the model has been asked, less the error that it showed on the nearest layouts."""
        return {
            cell: [
                Estimate(candidate, time_us, _LOG_ERROR, 0, self._delivery_of(cell, candidate))
                for candidate, time_us in self._times_us(cell).items()
            ]
            for cell in self.problem.cells
            if self._predicted_us[cell]
        }

    def best_launch(self, launch_key: LaunchKey) -> Hashable:
        """Return the kind of launch, such as a type of tree, whose candidates serve best."""
        best_us: dict[Cell, dict[Hashable, float]] = defaultdict(dict)
        leading: Counter[Hashable] = Counter()
        for cell in self.problem.cells:
            for candidate, time_us in self._times_us(cell).items():
                if self._is_free(cell, candidate):
                    best_us[cell].setdefault(launch_key(cell.point(candidate)), time_us)
            free = (c for c in self._leaders(cell) if self._is_free(cell, c))
            leading.update(launch_key(cell.point(candidate)) for candidate in free)

        def log_time(key: Hashable) -> float:
            served = (min(t.get(key, math.inf), t.get(None, math.inf)) for t in best_us.values())
            return sum(map(math.log, served))

        keys = chain((key for key, _ in leading.most_common()), *best_us.values())
        return min(filter(None, keys), key=log_time, default=None)

    def shortlists(
        self, admits: Callable[[Point], bool] = lambda point: True
    ) -> dict[Cell, list[Candidate]]:
        """Return each cell's rivals: in turns the model's best, and the best that were measured."""

        def rivals(cell: Cell, candidates: Iterable[Candidate]) -> list[Candidate]:
            free = (c for c in candidates if not c.is_default and self._is_free(cell, c))
            return [candidate for candidate in free if admits(cell.point(candidate))]

        times = {cell: self._times_us(cell) for cell in self.problem.cells}
        ranked = {cell: rivals(cell, times[cell]) for cell in times}
        close = {
            cell: [c for c in ranked[cell] if us[c] <= _AS_GOOD * us[ranked[cell][0]]]
            for cell, us in times.items()
        }
        reach = Counter(chain(*close.values()))
        lists = {}
        for cell in times:
            widest = sorted(close[cell], key=lambda candidate: -reach[candidate])[:1]
            by_model = _varied([*dict.fromkeys([*widest, *ranked[cell]])], times[cell])
            measured = rivals(cell, self._best_forms(cell))
            in_turns = [*filter(None, chain(*zip_longest(by_model, measured)))]
            # The library's best and the selector's both get a place.
            kinds = {self._delivery_of(cell, each): each for each in reversed(in_turns)}
            lists[cell] = self._distinct(
                cell, [*in_turns[: RIVALS - 1], *kinds.values(), *in_turns]
            )
        return lists

    def time_us(self, cell: Cell, candidate: Candidate) -> float:
        """Return the time that the model expects, or 0 if it was not asked."""
        return self._times_us(cell).get(candidate, 0.0)

    def asked_promise(self, cell: Cell, candidate: Candidate) -> float:
        """Ask the model for a candidate's speed-up, which is 0 if it cannot run in the cell."""
        if not self._forms(cell, candidate):
            return 0.0
        for each in (self.problem.baseline, candidate) if self.problem.predict_us else ():
            assert self.problem.predict_us
            self._predicted_us[cell][each] = self.problem.predict_us(cell.point(each))
        return self.promise(cell, candidate)

    def promise(self, cell: Cell, candidate: Candidate) -> float:
        """Return the speed-up that the model expects, or infinity if it was not asked."""
        times_us = self._times_us(cell)
        if candidate not in times_us:
            return math.inf
        return times_us[self.problem.baseline] / times_us[candidate]

    def _worth_asking(self, cell: Cell, admits: Callable[[Point], bool]) -> Iterator[Candidate]:
        """Yield the default, the next sizes' best, the leaders, and then others like the best."""

        def best_in(each: Cell) -> list[Candidate]:
            by_time = {us: c for c, us in reversed(self._times_us(each).items())}
            ranked = (by_time[time_us] for time_us in sorted(by_time))
            rivals = (c for c in ranked if not c.is_default and admits(each.point(c)))
            return list(islice(rivals, _VARIED))

        yield self.problem.baseline
        index, offered = self.problem.cells.index(cell), self.problem.candidates(cell)
        for near in self.problem.cells[max(0, index - 2) : index + 3]:
            for best in best_in(near)[:1] if near != cell else ():
                yield from self._forms(cell, best)[:1]
        yield from (form for forms in self._leaders(cell).values() for form in forms)
        yield from {candidate.algorithm: candidate for candidate in reversed([*offered])}.values()
        for best in best_in(cell):
            yield from self._variations(cell, best)

    def _find_forms(self, cell: Cell, candidate: Candidate) -> list[Candidate]:
        return carried(candidate, (), cell.size_bytes, self.problem.candidates(cell))

    def _find_variations(self, cell: Cell, candidate: Candidate) -> list[Candidate]:
        """Return those that differ in one parameter: each in turn, and on-off switches last."""
        own, by_parameter, switches = dict(candidate.params), defaultdict(list), []
        for other in self.problem.candidates(cell):
            changed = set(other.params) - own.items()
            if other.algorithm == candidate.algorithm and len(changed) == 1:
                [(name, value)] = changed
                if {value, own.get(name, 0)} <= {0, 1}:
                    switches.append(other)
                else:
                    by_parameter[name, self._is_free(cell, other)].append((value, other))
        # A radix that takes in a switch or a group is the likeliest.
        turns = (
            sorted(each, key=lambda v: v[0] not in self._own_spans)
            for each in by_parameter.values()
        )
        return [*(other for _, other in filter(None, chain(*zip_longest(*turns)))), *switches]

    def _find_leaders(self, cell: Cell) -> dict[Candidate, list[Candidate]]:
        """Return the forms that the nearest layouts' fastest take here, each under its first."""
        offered, by_layout = self.problem.candidates(cell), []
        for shape, spans in self._spans.items():
            near = min(
                (each for each in self._raced if each.shape == shape),
                key=lambda each: size_distance(each.size_bytes, cell.size_bytes),
            )
            times_us = self._evidence.measured_us[near]
            fastest = sorted((c for c in times_us if not c.is_default), key=times_us.__getitem__)
            forms = (carried(candidate, spans, cell.size_bytes, offered) for candidate in fastest)
            by_layout.append(list(islice(filter(None, forms), _LEADERS)))
        return {forms[0]: forms for forms in chain(*zip_longest(*by_layout)) if forms}

    def _best_forms(self, cell: Cell) -> list[Candidate]:
        """Return the leaders in their measured order, each in the form that the model likes."""
        known_us = self._predicted_us[cell]
        forms = self._leaders(cell).values()
        return [min(each, key=lambda form: known_us.get(form, math.inf)) for each in forms]

    def _find_error(self, size_bytes: int) -> ModelError:
        """Return how the model erred at such sizes on the nearest layouts."""
        ratios = {}
        for cell, predicted_us in self._evidence.predicted_us.items():
            is_alike = size_distance(cell.size_bytes, size_bytes) <= _ALIKE_SIZES
            if is_alike and cell.shape in self._spans:
                measured_us = self._evidence.measured_us.get(cell, {})
                for each in filter(measured_us.__contains__, predicted_us):
                    ratios[cell.point(each)] = measured_us[each] / predicted_us[each]
        return ModelError.fitted_to(ratios)

    def _times_us(self, cell: Cell) -> dict[Candidate, float]:
        """Return the corrected predictions, fastest first."""
        error = self._error(cell.size_bytes)
        times_us = (
            (candidate, time_us * error.factor(candidate, cell.size_bytes))
            for candidate, time_us in self._predicted_us[cell].items()
        )
        return dict(sorted(times_us, key=lambda item: item[1]))

    def _delivery_of(self, cell: Cell, candidate: Candidate) -> Delivery:
        """Return how the offered candidate that is most like this one reaches a program."""
        offered, own = self.problem.candidates(cell), set(candidate.params)
        if candidate in offered:
            return offered[candidate]
        alike = (each for each in offered if each.algorithm == candidate.algorithm)
        return offered[max(alike, key=lambda each: len(own.intersection(each.params)))]

    def _is_free(self, cell: Cell, candidate: Candidate) -> bool:
        """Tell whether it needs no setting of the whole job."""
        return self._delivery_of(cell, candidate) is not Delivery.ENVIRONMENT

    def _distinct(self, cell: Cell, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Take the first few, but none that is hopeless or sends the same messages as another."""
        taken: dict[object, Candidate] = {}
        for candidate in candidates:
            if self.promise(cell, candidate) * _HOPELESS >= 1:
                taken.setdefault(self._predicted_us[cell].get(candidate, candidate), candidate)
        return list(taken.values())[:RIVALS]


def _varied(
    candidates: Sequence[Candidate], times_us: Mapping[Candidate, float]
) -> list[Candidate]:
    """Favour each algorithm's first over any one's second, since the model errs by algorithm."""
    firsts = {candidate.algorithm: candidate for candidate in reversed(candidates)}
    others = sorted(
        candidates[1:], key=lambda c: times_us[c] * (1 if firsts[c.algorithm] == c else _AKIN)
    )
    return [*candidates[:1], *others]
