"""Optuna's TPE over one cell's conditional space."""

import warnings
from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from algorithms.candidate import Candidate, Value

_ALGORITHM = "algorithm"


class Proposer:
    """Proposes a candidate: first an algorithm, then each parameter that this algorithm has."""

    def __init__(self, candidates: Sequence[Candidate], seed: int, random_trials: int = 0) -> None:
        self._seed = seed % 2**32
        self._random_trials = random_trials
        self._algorithms = tuple(dict.fromkeys(c.algorithm for c in candidates))
        self._choices: dict[str, dict[str, tuple[Value | None, ...]]] = {}
        for algorithm in self._algorithms:
            family = [dict(c.params) for c in candidates if c.algorithm == algorithm]
            self._choices[algorithm] = {
                name: tuple(dict.fromkeys(params.get(name) for params in family))
                for name in sorted({name for params in family for name in params})
            }

    def propose(self, times: Mapping[Candidate, float], among: Sequence[Candidate]) -> Candidate:
        """The one `among` those given that is nearest to what TPE makes of these times.

        TPE repeats itself and knows no preconditions, so its own point may be timed or not exist.
        """
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                algorithm, params = self._ask(times)
        finally:
            optuna.logging.set_verbosity(verbosity)
        return max(
            among, key=lambda c: (c.algorithm == algorithm, sum(p in params for p in c.params))
        )

    def _ask(self, times: Mapping[Candidate, float]) -> tuple[str, set[tuple[str, object]]]:
        self._seed = (self._seed + 1) % 2**32
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=self._random_trials, multivariate=True, group=True, seed=self._seed
        )
        study = optuna.create_study(sampler=sampler)
        study.add_trials([self._trial(candidate, value) for candidate, value in times.items()])
        trial = study.ask()
        algorithm = trial.suggest_categorical(_ALGORITHM, self._algorithms)
        return algorithm, {
            (name, trial.suggest_categorical(f"{algorithm}.{name}", choices))
            for name, choices in self._choices[algorithm].items()
        }

    def _trial(self, candidate: Candidate, value: float) -> optuna.trial.FrozenTrial:
        params: dict[str, Value | None] = {_ALGORITHM: candidate.algorithm}
        spaces: dict[str, BaseDistribution] = {
            _ALGORITHM: CategoricalDistribution(self._algorithms)
        }
        for name, choices in self._choices[candidate.algorithm].items():
            params[f"{candidate.algorithm}.{name}"] = candidate.get(name)
            spaces[f"{candidate.algorithm}.{name}"] = CategoricalDistribution(choices)
        return optuna.trial.create_trial(params=params, distributions=spaces, value=value)
