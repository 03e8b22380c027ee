"""A cell's candidates as optuna's conditional space: an algorithm, then that one's parameters."""

from collections import defaultdict
from collections.abc import Iterable

from optuna import Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution

from algorithms.candidate import Candidate, Value

ALGORITHM = "algorithm"

Params = dict[str, Value | None]  # None where a candidate leaves a parameter to the library


class ConditionalSpace:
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

    def names(self, algorithm: str) -> list[str]:
        """The parameters that exist under this algorithm."""
        return [f"{algorithm}.{name}" for name in self._names[algorithm]]

    def params(self, candidate: Candidate) -> Params:
        algorithm = candidate.algorithm
        values = map(candidate.get, self._names[algorithm])
        return {ALGORITHM: algorithm, **dict(zip(self.names(algorithm), values, strict=True))}

    def suggest(self, trial: Trial, collective: str) -> Candidate:
        """The candidate that the study's sampler chooses for this trial."""
        algorithm = str(trial.suggest_categorical(ALGORITHM, self._choices[ALGORITHM]))
        values = [trial.suggest_categorical(n, self._choices[n]) for n in self.names(algorithm)]
        given = zip(self._names[algorithm], values, strict=True)
        params = tuple((name, value) for name, value in given if isinstance(value, int | str))
        return Candidate(collective, algorithm, params)


def _natural_order(value: Value | None) -> tuple[int, str]:
    return (value, "") if isinstance(value, int) else (0, value or "")
