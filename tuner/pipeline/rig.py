"""A library at a site: timing its calls and checking their results, under any plan."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.compositions import compositions_of, parts_of
from algorithms.hierarchical.space import HierarchicalSpace
from algorithms.hierarchical.steps import are_available
from benchmarks.conformance.cases import Case
from benchmarks.conformance.driver import FailedCase
from benchmarks.evaluators.interface import Evaluator, Point
from benchmarks.evaluators.model import ModelEvaluator
from benchmarks.launch.deadline import TimeUp
from topology.placement import Shape
from tuner.clock import Clock
from tuner.cluster.site import Site
from tuner.export.publish import exported
from tuner.library import ENV_SCRIPT, AnySite, Library
from tuner.plan import Note, Plan
from tuner.search.problem import Cell, Predict
from tuner.validation.conformance import bytes_for_a_rule, conforming
from tuner.validation.prune import note_on
from tuning_json.table import Rule


@dataclass(frozen=True)
class Rig:
    library: Library
    site: AnySite
    folder: Path  # which all nodes see

    @cached_property
    def predict_us(self) -> Predict | None:
        predict_us = self.library.predictor(self.library.setup)
        return predict_us and with_compositions(predict_us)

    @cached_property
    def own_space(self) -> Callable[[str, Shape], HierarchicalSpace]:
        """Our own algorithms for a collective on a layout."""
        setup, mpi = self.library.setup, self.library.mpi
        assert mpi
        return cache(
            lambda name, shape: HierarchicalSpace(name, setup.placement(shape), mpi.fitted_network)
        )

    def selectors_candidates(self, collective: str, cell: Cell) -> list[Candidate]:
        """Return our own algorithms, and then the compositions. Both take a C compiler."""
        own = self.own_space(collective, cell.shape).candidates(cell.size_bytes)
        composed = compositions_of(collective, cell.shape.ranks, cell.size_bytes)
        return [*own, *composed] if composed and are_available() else own

    def baseline(self) -> AbstractContextManager[Evaluator]:
        """Return what times the default, and any candidate by forcing it."""
        if self.site.source.launches and not self.library.setup.has_base_files:
            return closing(self.site.evaluator(self.folder))
        return self.under(Plan(), is_baseline=True)  # which exports just the site's own files

    @contextmanager
    def under(self, plan: Plan, is_baseline: bool = False) -> Iterator[Evaluator]:
        """Yield what times calls under the very files that an export of this plan consists of."""

        def predict_us(point: Point) -> float:
            assert self.predict_us
            chosen = point.candidate if is_baseline else plan.choice_at(point)[1]
            calls = plan.inner_calls(point) or [replace(point, candidate=chosen)]
            return sum(map(self.predict_us, calls))

        if not self.site.source.launches:
            yield ModelEvaluator(predict_us)
            return
        with (
            exported(self.library, plan, self.folder) as scratch,
            self.under_files(None if is_baseline else plan, scratch) as evaluator,
        ):
            yield evaluator

    def under_files(self, plan: Plan | None, folder: Path) -> closing[Evaluator]:
        """Return what times calls under the plan's export as it lies in this folder."""
        route_of = (lambda point: plan.choice_at(point)[0]) if plan else None
        return closing(self.site.evaluator(self.folder, folder / ENV_SCRIPT, route_of))

    def conforming(
        self,
        plan: Plan,
        tuned: Collection[str],
        clock: Clock,
        until_s: float,
        proven: Collection[str] = (),
        heavy: Collection[Point] = (),
    ) -> tuple[Plan, list[Note]]:
        """Drop the rules that the library does not follow, or under which it goes wrong."""
        try:
            followed = self.library.followed(plan, tuned, self.site, self.folder)
            verdict = "does not take effect"
        except TimeUp:
            followed = plan.without([r for r in plan.in_files if r.collective not in proven])
            verdict = "could not be seen to take effect in time"
        idle = (r for r in plan.rules if not any(is_same_reach(r, kept) for kept in followed.rules))
        notes = [note_on(rule, verdict) for rule in idle]
        plan, wrong = self.right(followed, clock, until_s, proven, heavy)
        return plan, notes + wrong

    def right(
        self,
        plan: Plan,
        clock: Clock,
        until_s: float,
        proven: Collection[str] = (),
        heavy: Collection[Point] = (),
        worth: Callable[[Rule], float] = lambda rule: 1.0,
        running: Evaluator | None = None,
    ) -> tuple[Plan, list[Note]]:
        """Drop the rules under which the library goes wrong, in a `running` launch if any."""
        if not (self.library.mpi and self.site.source.launches):
            return plan, []  # nccl-tests checks the data of every call that it times
        setup, network = self.library.setup, self.library.mpi.fitted_network
        rule_bytes = bytes_for_a_rule(self.site.source, network)
        first_fault = partial(self._first_fault, running)
        return conforming(
            setup, plan, rule_bytes, first_fault, clock, until_s, proven, heavy, worth
        )

    def _first_fault(
        self, running: Evaluator | None, shape: Shape, plan: Plan, cases: Iterable[Case]
    ) -> FailedCase | None:
        assert isinstance(self.site, Site)
        must_serve = self.library.export(plan, self.folder).must_serve
        with exported(self.library, plan, self.folder) as scratch:
            promised = filter(must_serve, cases)
            return self.site.first_fault(
                shape, self.folder, scratch / ENV_SCRIPT, promised, running
            )


def with_compositions(single_us: Predict) -> Predict:
    """Extend a cost model, so that a composition takes as long as its calls together."""

    def predict_us(point: Point) -> float:
        parts = parts_of(point.candidate, point.shape.ranks, point.size_bytes)
        calls = [replace(point, candidate=Candidate(name), size_bytes=size) for name, size in parts]
        return sum(map(single_us, calls or [point]))

    return predict_us


def is_same_reach(rule: Rule, other: Rule) -> bool:
    return rule.collective == other.collective and replace(rule, candidate=other.candidate) == other
