"""Optuna's own samplers, held to the candidates that can run and have been tried least."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial

from algorithms.candidate import Candidate
from tuner.search.problem import Cell
from tuner.search.space import ALGORITHM
from tuner.search.state import SearchState
from tuner.search.studies import Studies, finished_trial
from tuner.search.surrogate import Posterior

OPTUNA_SAMPLERS: dict[str, Callable[[int], BaseSampler]] = {
    # Only with `group` are an algorithm's parameters sampled jointly.
    "tpe": lambda seed: TPESampler(seed=seed, multivariate=True, group=True, constant_liar=False),
    "random": RandomSampler,
}
_PASSES = 3
_MEASURING_PER_LAUNCHING = 2
_MOST_TRIALS = 10  # of one cell in a round


class OptunaSampler(Studies):
    """Gives every cell the same number of trials, and takes the nearest to what optuna draws.

    TPE knows no preconditions and repeats itself, so its own point may be timed or not exist.
    """

    def __init__(self, state: SearchState, seed: int) -> None:
        super().__init__(state.problem.baseline.collective, state.candidates.__getitem__)
        self._state, self._seed = state, seed
        self._samplers: dict[Cell, BaseSampler] = {}
        self._open: dict[Cell, list[Candidate]] = {}  # those that this round may still take

    def next_round(
        self, posteriors: Mapping[Cell, Posterior], fitting_s: float
    ) -> Sequence[tuple[Cell, int]]:
        """The cells to ask for a trial of one sample: enough of them to be worth the launches."""
        state = self._state
        turn_s = sum(state.costs_s(posterior).mean() for posterior in posteriors.values())
        worthwhile_s = min(_MEASURING_PER_LAUNCHING * state.launches_s, state.left_s / 2)
        turns = min(max(1, math.ceil(worthwhile_s / turn_s)), _MOST_TRIALS)
        self._open = {cell: self._least_tried(posterior) for cell, posterior in posteriors.items()}
        return [(c, 1) for turn in range(turns) for c in posteriors if turn < len(self._open[c])]

    def earlier_trials(self, cell: Cell) -> list[FrozenTrial]:
        bench = self._state.bench
        return [
            finished_trial(self.space(cell), point.candidate, samples, bench.has_failed(point))
            for point in map(cell.point, self._state.candidates[cell])
            if (samples := bench.samples().get(point))
        ]

    def choose(self, cell: Cell, trial: FrozenTrial) -> Candidate:
        among, space = self._open[cell], self.space(cell)
        if self._state.problem.baseline in among:
            chosen = self._state.problem.baseline
        else:
            drawn = self._draw(cell, trial)
            chosen = max(among, key=lambda c: len(space.params(c).items() & drawn.items()))
        among.remove(chosen)
        return chosen

    def _draw(self, cell: Cell, trial: FrozenTrial) -> dict[str, Any]:
        """The parameters that optuna's sampler would give this trial."""
        if cell not in self._samplers:
            seed = hash((self._seed, len(self._samplers))) % 2**32
            self._samplers[cell] = OPTUNA_SAMPLERS[self._state.problem.sampler](seed)
        sampler, study, space = self._samplers[cell], self.study(cell), self.space(cell)
        joint = sampler.sample_relative(
            study, trial, sampler.infer_relative_search_space(study, trial)
        )

        def draw(name: str) -> Any:
            if name in joint:
                return joint[name]
            return sampler.sample_independent(study, trial, name, space.distributions[name])

        algorithm = draw(ALGORITHM)
        return {ALGORITHM: algorithm} | {name: draw(name) for name in space.names(algorithm)}

    def _least_tried(self, posterior: Posterior) -> list[Candidate]:
        """In the catalogue's order, so that the surrogate's ranking gives no hint."""
        passes = _PASSES if self._state.bench.evaluator.source.has_noise else 1
        counts, alive = posterior.observed.counts, sorted(posterior.alive)
        least = counts[alive].min(initial=passes)
        return [posterior.candidates[i] for i in alive if counts[i] == least < passes]
