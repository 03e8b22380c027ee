"""The part of a `Runner` that is the same for every MPI library."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.conformance.cases import Case
from benchmarks.conformance.driver import FailedCase, first_fault
from benchmarks.evaluators.interface import Evaluator, Point
from benchmarks.evaluators.model import ModelEvaluator
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.export.publish import exported
from tuner.library import ENV_SCRIPT, Library, Runner
from tuner.plan import Note, Plan
from tuner.storage.records import Goal
from tuner.validation.conformance import conforming


class MpiRunner(Runner):
    calls_are_cheap = True
    predict_us: Callable[[Point], float]

    def __init__(self, library: Library, site: Site, folder: Path) -> None:
        self.library, self.source, self.allocation = library, site.source, site.allocation
        self._site, self._folder = site, folder

    @property
    def has_base_files(self) -> bool:
        """Whether the baseline runs under the user's own files, as an empty plan exports them."""
        return False

    def promised_cases(self, plan: Plan, cases: Sequence[Case]) -> Sequence[Case]:
        """Less the calls that the user has promised not to make."""
        return cases

    def shares(self, collective: str, goal: Goal) -> Mapping[str, float]:
        if not self.source.launches:  # predictions need next to no proof
            return {"explore": 0.4, "confirm": 0.05, "verify": 0.05}
        return {"explore": 0.45, "confirm": 0.17, "verify": 0.38}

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

    def conforming(self, plan: Plan) -> tuple[Plan, list[Note]]:
        if not self.source.launches:
            return plan, []
        return conforming(self.library.setup, plan, self.source, self._first_fault)

    def _first_fault(self, shape: Shape, plan: Plan, cases: Sequence[Case]) -> FailedCase | None:
        site, folder = self._site, self._folder
        with exported(self.library, plan, folder) as scratch:
            return first_fault(
                lambda: site.launch(shape, {}, folder, scratch / ENV_SCRIPT, is_timed=False),
                shape.ranks,
                site.thread_level,
                self.promised_cases(plan, cases),
            )
