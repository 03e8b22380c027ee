"""The search as optuna sees it: a study for each cell, since times compare only within one.

A trial times one candidate, and its value is the median of its samples in microseconds.
"""

import math
import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import optuna
from optuna import Study, Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from algorithms.candidate import Candidate, Value
from benchmarks.evaluators.interface import Point, Sample
from tuner.search.problem import Cell
from tuner.search.state import SearchState

ALGORITHM = "algorithm"
_OUT_OF_THE_RACE = 0.4  # how far behind after one sample, in log time

Params = dict[str, Value | None]  # None where a candidate leaves a parameter to the library


class ConditionalSpace:
    """Candidates as optuna's conditional space: an algorithm, then that one's parameters."""

    def __init__(self, candidates: Iterable[Candidate]) -> None:
        families: dict[str, list[dict[str, Value]]] = defaultdict(list)
        for candidate in candidates:
            families[candidate.algorithm].append(dict(candidate.params))
        self._names = {
            algorithm: sorted({name for params in family for name in params})
            for algorithm, family in families.items()
        }
        self._choices: dict[str, list[Value | None]] = {ALGORITHM: list(families)}
        for algorithm, family in families.items():
            for name in self._names[algorithm]:
                values = {params.get(name) for params in family}
                self._choices[f"{algorithm}.{name}"] = sorted(values, key=_natural_order)
        self.distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(choices) for name, choices in self._choices.items()
        }

    def params(self, candidate: Candidate) -> Params:
        algorithm = candidate.algorithm
        own = {f"{algorithm}.{name}": candidate.get(name) for name in self._names[algorithm]}
        return {ALGORITHM: algorithm, **own}

    def suggest(self, trial: Trial, collective: str) -> Candidate:
        """Return the candidate that the study's sampler chooses for this trial."""
        algorithm = str(trial.suggest_categorical(ALGORITHM, self._choices[ALGORITHM]))
        params = []
        for name in self._names[algorithm]:
            key = f"{algorithm}.{name}"
            if isinstance(value := trial.suggest_categorical(key, self._choices[key]), int | str):
                params.append((name, value))
        return Candidate(collective, algorithm, tuple(params))

    def finished_trial(
        self, candidate: Candidate, samples: Sequence[Sample], has_failed: bool
    ) -> FrozenTrial:
        """Return one trial for all that the store holds of a point."""
        params = self.params(candidate)
        return create_trial(
            state=TrialState.FAIL if has_failed else TrialState.COMPLETE,
            value=None if has_failed else statistics.median(sample.time_us for sample in samples),
            params=params,
            distributions={name: self.distributions[name] for name in params},
            user_attrs={"candidate": str(candidate), "samples": len(samples)},
        )


class RacingPruner(BasePruner):
    """Ends a trial that is clearly behind its cell's fastest. The margin narrows with each step."""

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step, trials = trial.last_step or 0, study.get_trials(deepcopy=False)
        latest_us = (t.value or t.intermediate_values.get(t.last_step or 0) for t in trials)
        best_us = min(filter(None, latest_us), default=math.inf)
        margin = math.exp(_OUT_OF_THE_RACE / math.sqrt(step + 1))
        return trial.intermediate_values[step] > margin * best_us


class Studies:
    """One collective's studies, which share a sampler and a pruner.

    An `is_exact` sampler draws only candidates that can run in the cell. Any other gets one space
    for all cells, since optuna's samplers cache it, and the nearest to its draw is timed.
    """

    def __init__(
        self, state: SearchState, sampler: BaseSampler, pruner: BasePruner, is_exact: bool
    ) -> None:
        self._state, self._sampler, self._pruner = state, sampler, pruner
        self._studies: dict[Cell, tuple[Study, ConditionalSpace]] = {}
        self._offered = {c: None for each in state.candidates.values() for c in each}
        self._shared_space = None if is_exact else ConditionalSpace(self._offered)

    def trial_count(self, cell: Cell) -> int:
        return len(self._study(cell)[0].get_trials(deepcopy=False))

    def ask(self, cell: Cell) -> tuple[Trial, Point]:
        """Start a trial, and return it with the call that it times."""
        (study, space), offered = self._study(cell), self._state.candidates[cell]
        trial = study.ask()
        drawn = space.suggest(trial, self._state.problem.baseline.collective)

        def likeness(candidate: Candidate) -> tuple[bool, int]:
            return candidate.algorithm == drawn.algorithm, -len(
                {*candidate.params} ^ {*drawn.params}
            )

        return trial, cell.point(drawn if drawn in offered else max(offered, key=likeness))

    def _study(self, cell: Cell) -> tuple[Study, ConditionalSpace]:
        if cell not in self._studies:
            study = optuna.create_study(
                sampler=self._sampler, pruner=self._pruner, study_name=repr(cell)
            )
            space = self._shared_space or ConditionalSpace(self._state.candidates[cell])
            self._studies[cell] = study, space
            if self._shared_space:
                self._start_from_store(cell, study, space)
        return self._studies[cell]

    def _start_from_store(self, cell: Cell, study: Study, space: ConditionalSpace) -> None:
        """Add the samples of an earlier search, and see that the baseline is timed."""
        bench, baseline = self._state.bench, self._state.problem.baseline
        for point in map(cell.point, self._offered):
            if samples := bench.samples().get(point):
                study.add_trial(
                    space.finished_trial(point.candidate, samples, bench.has_failed(point))
                )
        if cell.point(baseline) not in bench.samples():
            study.enqueue_trial(space.params(baseline))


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


def _natural_order(value: Value | None) -> tuple[int, str]:
    return (value, "") if isinstance(value, int) else (0, value or "")
