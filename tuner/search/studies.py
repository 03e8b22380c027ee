"""The search's optuna studies: one for each cell, since times compare only within a cell.

A trial times one candidate, and its value is the median of its samples in microseconds.
"""

import statistics
import warnings
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import optuna
from optuna import Study, Trial
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point, Sample
from tuner.search.problem import Cell
from tuner.search.space import ConditionalSpace


@dataclass(frozen=True)
class Asked:
    """A running trial, and the call that it times."""

    trial: Trial
    point: Point


class Studies(BaseSampler):
    """An optuna sampler with the studies that share it, so that one cell can learn from others.

    It samples whole candidates, because not every combination of parameters can run.
    """

    def __init__(self, collective: str, candidates: Callable[[Cell], Sequence[Candidate]]) -> None:
        self._collective, self._candidates = collective, candidates
        self._studies: dict[Cell, Study] = {}
        self._cells: dict[str, Cell] = {}  # by study name
        self._spaces: dict[Cell, ConditionalSpace] = {}

    @abstractmethod
    def choose(self, cell: Cell, trial: FrozenTrial) -> Candidate:
        """The candidate for a new trial."""

    def earlier_trials(self, cell: Cell) -> list[FrozenTrial]:
        """What a new study starts from."""
        return []

    def space(self, cell: Cell) -> ConditionalSpace:
        if cell not in self._spaces:
            self._spaces[cell] = ConditionalSpace(self._candidates(cell))
        return self._spaces[cell]

    def study(self, cell: Cell) -> Study:
        if cell not in self._studies:
            self._studies[cell] = study = optuna.create_study(sampler=self, study_name=repr(cell))
            self._cells[study.study_name] = cell
            study.add_trials(self.earlier_trials(cell))
        return self._studies[cell]

    def cell_of(self, study: Study) -> Cell:
        return self._cells[study.study_name]

    def ask(self, cell: Cell) -> Asked:
        trial = self.study(cell).ask()
        return Asked(trial, cell.point(self.space(cell).suggest(trial, self._collective)))

    def tell(self, asked: Asked, samples: Sequence[Sample], has_failed: bool) -> None:
        """End a trial. One that the deadline left without a sample counts as pruned."""
        study, trial = asked.trial.study, asked.trial
        if has_failed or not samples:
            study.tell(trial, state=TrialState.FAIL if has_failed else TrialState.PRUNED)
        else:
            study.tell(trial, statistics.median(sample.time_us for sample in samples))

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.space(self.cell_of(study)).distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        cell = self.cell_of(study)
        return self.space(cell).params(self.choose(cell, trial))

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise KeyError(f"{param_name} is no parameter of the chosen candidate")


class PlannedStudies(Studies):
    """Samples the candidates that were planned for each cell, in their order."""

    def __init__(self, collective: str, candidates: Callable[[Cell], Sequence[Candidate]]) -> None:
        super().__init__(collective, candidates)
        self._planned: dict[Cell, deque[Candidate]] = defaultdict(deque)

    def plan(self, cell: Cell, candidate: Candidate) -> None:
        # Optuna asks no sampler where there is nothing to choose.
        if len(self._candidates(cell)) > 1:
            self._planned[cell].append(candidate)

    def choose(self, cell: Cell, trial: FrozenTrial) -> Candidate:
        return self._planned[cell].popleft()


def finished_trial(
    space: ConditionalSpace, candidate: Candidate, samples: Sequence[Sample], has_failed: bool
) -> FrozenTrial:
    """One trial for all that the store holds of a point."""
    params = space.params(candidate)
    return create_trial(
        state=TrialState.FAIL if has_failed else TrialState.COMPLETE,
        value=None if has_failed else statistics.median(sample.time_us for sample in samples),
        params=params,
        distributions={name: space.distributions[name] for name in params},
        user_attrs={"candidate": str(candidate), "samples": len(samples)},
    )


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence optuna's logs and notices, and afterwards give a caller its own settings back."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
