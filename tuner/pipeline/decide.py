"""One collective, from its candidates to a confirmed plan."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from algorithms.candidate import Candidate
from algorithms.mpich.catalog import (
    Delivery,
    Fault,
    Promise,
    algorithm_of,
    faults_of,
    needs_coordinates,
)
from algorithms.mpich.layers import layer_params
from algorithms.mpich.space import Space
from algorithms.schedules import TreeBuilder
from benchmarks.evaluators.interface import Point
from benchmarks.preload.selector import required_cvars
from topology.placement import Shape
from tuner.libraries.mpich.tree_options import Option, TreeOptions
from tuner.pipeline.budget import Budget
from tuner.plan import Pin, Plan
from tuner.run import Attempt, Decision, Setup
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.validation.confirm import LEAST_GAIN, confirm, finalists, is_gain, winners
from tuner.validation.statistics import Speedup, geometric_mean, is_slower
from tuner.workload.weights import weigher
from tuning_json.mpich.calls import Call, world_of
from tuning_json.mpich.resolve import unlike_default

Confirmed = Mapping[Point, Speedup]
_FILE_LEADERS = 2  # of each cell join the topology trees' race
_NOTEWORTHY_GAIN = 1.02


@dataclass(frozen=True)
class Decider:
    setup: Setup
    attempt: Attempt
    collective: str
    bench: Bench
    schedule: Budget
    predict_us: Callable[[Point], float]
    trees: TreeBuilder
    others: Mapping[str, Plan]  # by collective; they share the files and the environment

    @property
    def _default(self) -> Candidate:
        return Candidate(self.collective)

    @property
    def _rest(self) -> Plan:
        return sum(self.others.values(), Plan())

    def decide(self) -> Decision:
        policy = self.attempt.goal.policy
        weigh = weigher(self.attempt.goal.weights, self.collective, self.setup.sizes)
        any_promise = frozenset(Promise)
        is_pinnable = not self._faults(self._default, Delivery.ENVIRONMENT, any_promise)
        may_pin = policy.pin and not policy.selector and is_pinnable
        in_files, with_trees = self._explore(weigh, measure_trees=may_pin or policy.selector)
        options = TreeOptions(with_trees, weigh, self.predict_us)
        pin, bolder_pin = (
            self._best_pin(options, promises) if may_pin else None
            for promises in (policy.promises, any_promise)
        )
        selection = options.selection(required_cvars(self._rest.selector_rules))

        contenders = {
            cell: list(dict.fromkeys(self._as_it_will_run(cell, c) for c in candidates))
            for cell, candidates in finalists(in_files, self.bench.evaluator.launch_key).items()
        }
        points = [cell.point(c) for cell, candidates in contenders.items() for c in candidates]
        if selection and policy.selector:
            points += selection.points
        for option in filter(None, (pin, bolder_pin)):
            points += option.points + self._other_roots(option)
        with self.schedule.phase(self.collective, "confirm") as until_s:
            stage = f"confirm {self.attempt.number} {self.collective}"
            confirmed = confirm(self.bench, dict.fromkeys(points), stage, until_s)

        best = winners(contenders, confirmed, self._default)
        plan, notes = Plan(rules_from({cell: self._as_written(c) for cell, c in best.items()})), []
        if selection and policy.selector:
            selected = {c: self._selected(c, selection, best, confirmed) for c in with_trees}
            plan = replace(plan, selector_rules=rules_from(selected))
        pin_gain = 1.0
        if pin and (gain := self._pin_gain(pin, best, confirmed, weigh)) >= LEAST_GAIN:
            plan, pin_gain = replace(plan, pins=(self._as_pin(pin),)), gain
        if bolder_pin and (missing := self._promises_for(bolder_pin) - policy.promises):
            gain = self._pin_gain(bolder_pin, best, confirmed, weigh) / pin_gain
            flags = " and ".join(promise.value for promise in Promise if promise in missing)
            if gain >= LEAST_GAIN:
                notes.append(
                    f"{flags} would add {gain:.2f}x ({self.setup.source}), "
                    f"by pinning {'another' if plan.pins else 'a'} topology tree."
                )
        if selection and not policy.selector:
            gain = selection.gain / (pin.gain if pin and plan.pins else 1)
            if gain >= _NOTEWORTHY_GAIN:
                notes.append(
                    f"--selector would add {gain:.2f}x (predicted), "
                    "by choosing topology trees per size."
                )
        return Decision(self.attempt.number, self.collective, plan, tuple(notes))

    def _explore(
        self, weigh: Callable[[Cell], float], measure_trees: bool
    ) -> tuple[Ranking, Ranking]:
        """The ranking of what files can choose, and that of its leaders and the topology trees."""
        everything = self._candidates()
        cells = tuple(Cell(s, size) for s in self.setup.shapes for size in self.setup.sizes)
        seed = self.attempt.goal.seed
        for_files = Problem(
            baseline=self._default,
            cells=cells,
            candidates=lambda cell: [c for c in everything(cell) if not needs_coordinates(c)],
            predict_us=self.predict_us,
            weights={cell: weigh(cell) for cell in cells},
        )
        has_trees = any(needs_coordinates(c) for cell in cells for c in everything(cell))
        if not (measure_trees and has_trees):
            self.schedule.skip(self.collective, "topology trees")
        with self.schedule.phase(self.collective, "explore") as until_s:
            in_files = explore(for_files, self.bench, until_s, seed)

        def with_trees(cell: Cell) -> list[Candidate]:
            leaders = [self._default, *(e.candidate for e in in_files[cell][:_FILE_LEADERS])]
            return [*dict.fromkeys(leaders), *filter(needs_coordinates, everything(cell))]

        problem = replace(
            for_files,
            cells=tuple(sorted(in_files)),
            candidates=with_trees,
            weights={cell: weigh(cell) for cell in in_files},
            bisect=False,
        )
        with self.schedule.phase(self.collective, "topology trees") as until_s:
            if until_s > self.bench.spent_s and self.setup.source != "predicted":
                # One tree type must serve all sizes, so the model's favourite overall goes first.
                inferred = TreeOptions(
                    explore(problem, self.bench, 0, seed), weigh, self.predict_us
                )
                if favourite := inferred.selection({}):
                    self.bench.measure(dict.fromkeys(favourite.points, 1), until_s=until_s)
            return in_files, explore(problem, self.bench, until_s, seed)

    def _candidates(self) -> Callable[[Cell], Sequence[Candidate]]:
        mpich = self.setup.mpich
        assert mpich

        @cache
        def space(shape: Shape) -> Space:
            return Space(
                self.collective,
                mpich.library.version,
                self.setup.placement(shape),
                mpich.fitted_network,
                trees=self.trees,
                multi_threaded=mpich.is_threaded,
                offers=mpich.library.offers,
            )

        def is_safe(candidate: Candidate) -> bool:
            # What no pin may use is still timed where the selector could.
            via = Delivery.PRELOAD if needs_coordinates(candidate) else Delivery.FILE
            return not self._faults(candidate, via)

        @cache
        def candidates(cell: Cell) -> list[Candidate]:
            shape, size_bytes = cell.shape, cell.size_bytes
            call = Call(
                self.collective,
                world_of(shape),
                shape,
                size_bytes,
                multi_threaded=mpich.is_threaded,
            )
            safe = filter(is_safe, space(shape).candidates(size_bytes))
            return unlike_default(mpich.base, mpich.library.version, safe, call)

        return candidates

    def _faults(
        self, candidate: Candidate, via: Delivery, promises: Collection[Promise] = ()
    ) -> list[Fault]:
        assert self.setup.mpich
        return faults_of(candidate, self.setup.mpich.library.version, via, promises)

    def _best_pin(self, options: TreeOptions, promises: Collection[Promise]) -> Option | None:
        return options.pin(
            lambda candidate: not self._faults(candidate, Delivery.ENVIRONMENT, promises)
        )

    def _promises_for(self, pin: Option) -> set[Promise]:
        faults = (
            fault for c in pin.choices.values() for fault in self._faults(c, Delivery.ENVIRONMENT)
        )
        return {fault.unless for fault in faults if fault.unless}

    def _as_pin(self, pin: Option) -> Pin:
        [(usual, _)] = Counter(pin.choices.values()).most_common(1)
        unusual = {cell: self._default if c == usual else c for cell, c in pin.choices.items()}
        return Pin(usual, rules_from(unusual), Promise.NO_SPAWN in self._promises_for(pin))

    def _as_written(self, candidate: Candidate) -> Candidate:
        """A hand-over to a collective that is tuned too cannot choose that one's algorithm."""
        algorithm = algorithm_of(candidate)
        if algorithm and algorithm.collective in self.others:
            return Candidate.of(self.collective, "nb", **layer_params(candidate))
        return candidate

    def _as_it_will_run(self, cell: Cell, candidate: Candidate) -> Candidate:
        return self._rest.followed(self._as_written(candidate), cell.shape, cell.size_bytes)

    def _other_roots(self, pin: Option) -> list[Point]:
        """Each root has a tree of its own, tried at the smallest, a middle and the largest size."""
        if self.collective == "allreduce":
            return []
        sizes = self.setup.sizes
        return [
            Point(shape, pin.choices[Cell(shape, size_bytes)], size_bytes, root)
            for shape in self.setup.shapes
            for root in sorted({shape.ranks // 2, shape.ranks - 1})
            for size_bytes in sorted({sizes[0], sizes[len(sizes) // 2], sizes[-1]})
        ]

    def _pin_gain(
        self,
        pin: Option,
        best: Mapping[Cell, Candidate],
        confirmed: Confirmed,
        weigh: Callable[[Cell], float],
    ) -> float:
        """Over the files alone; nothing if it fails or is slower than the default anywhere."""
        for point in pin.points + self._other_roots(pin):
            if point not in confirmed or is_slower(confirmed[point]):
                return 0.0
        gains = (_ratio(c, pin.choices, confirmed) / _ratio(c, best, confirmed) for c in best)
        return geometric_mean(gains, map(weigh, best))

    def _selected(
        self, cell: Cell, selection: Option, best: Mapping[Cell, Candidate], confirmed: Confirmed
    ) -> Candidate:
        tree = selection.choices.get(cell, self._default)
        speedup = confirmed.get(cell.point(tree), Speedup(0, 0, math.inf))
        is_better = is_gain(speedup) and speedup.ratio > _ratio(cell, best, confirmed)
        return tree if is_better else self._default


def _ratio(cell: Cell, choices: Mapping[Cell, Candidate], confirmed: Confirmed) -> float:
    return 1.0 if choices[cell].is_default else confirmed[cell.point(choices[cell])].ratio
