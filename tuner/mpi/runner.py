"""The part of a `Runner` that is the same for every MPI library."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import MODES_OF
from algorithms.hierarchical.space import HierarchicalSpace
from benchmarks.conformance.cases import Case
from benchmarks.conformance.driver import FailedCase, first_fault
from benchmarks.evaluators.interface import Evaluator, Point
from benchmarks.evaluators.model import ModelEvaluator
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.export.publish import exported
from tuner.library import ENV_SCRIPT, Library, Proposal, Runner, Search
from tuner.mpi.selector_race import SelectorRace
from tuner.plan import Note, Plan
from tuner.search.problem import Cell, Ranking
from tuner.storage.records import Goal
from tuner.validation.conformance import conforming


class MpiRunner(Runner):
    calls_are_cheap = True
    race_step = SelectorRace.step
    predict_us: Callable[[Point], float]

    def __init__(self, library: Library, site: Site, folder: Path) -> None:
        self.library, self.source, self.allocation = library, site.source, site.allocation
        self._site, self._folder = site, folder
        self._own_space = cache(self._new_own_space)

    @property
    def has_base_files(self) -> bool:
        """Whether the baseline runs under the user's own files, as an empty plan exports them."""
        return False

    def promised_cases(self, plan: Plan, cases: Iterable[Case]) -> Iterable[Case]:
        """Less the calls that the user has promised not to make."""
        return cases

    def shares(self, collective: str, goal: Goal) -> Mapping[str, float]:
        has_race = goal.policy.selector and collective in MODES_OF
        if not self.source.launches:  # predictions need next to no proof
            race = {self.race_step: 0.5} if has_race else {}
            return {"explore": 0.4, "confirm": 0.05, "verify": 0.05} | race
        shares = {"explore": 0.45, "confirm": 0.17, "verify": 0.38}
        # The selector's rules and the file rules beneath them both need proof.
        with_race = {"explore": 0.25, self.race_step: 0.4, "verify": 0.5}
        return shares | with_race if has_race else shares

    def own_candidates(self, collective: str, cell: Cell) -> list[Candidate]:
        """The selector's. `predict_us` must take them, as a `CostModel` does."""
        return self._own_space(collective, cell.shape).candidates(cell.size_bytes)

    def propose(self, search: Search, in_files: Ranking) -> Proposal:
        return SelectorRace(search, in_files, partial(self.own_candidates, search.collective))

    @contextmanager
    def baseline(self) -> Iterator[Evaluator]:
        if not self.source.launches:
            yield ModelEvaluator(self.predict_us)
            return
        with ExitStack() as stack:
            script = None
            if self.has_base_files:
                export = exported(self.library, Plan(), self._folder)
                script = stack.enter_context(export) / ENV_SCRIPT
            yield stack.enter_context(closing(self._site.evaluator(self._folder, script)))

    def under(self, plan: Plan, folder: Path) -> Evaluator:
        return self._site.evaluator(
            self._folder, folder / ENV_SCRIPT, lambda p: plan.choice_at(p)[0]
        )

    def conforming(self, plan: Plan, calls_s: float = math.inf) -> tuple[Plan, list[Note]]:
        if not self.source.launches:
            return plan, []
        return conforming(self.library.setup, plan, self.source, self._first_fault, calls_s)

    def _new_own_space(self, collective: str, shape: Shape) -> HierarchicalSpace:
        network = self.library.network
        assert network
        return HierarchicalSpace(collective, self.library.setup.placement(shape), network)

    def _first_fault(self, shape: Shape, plan: Plan, cases: Iterable[Case]) -> FailedCase | None:
        site, folder = self._site, self._folder
        with exported(self.library, plan, folder) as scratch:
            return first_fault(
                lambda: site.launch(shape, {}, folder, scratch / ENV_SCRIPT, is_timed=False),
                shape.ranks,
                site.thread_level,
                self.promised_cases(plan, cases),
            )
