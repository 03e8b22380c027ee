"""The default sampler: the topology model, corrected by a Gaussian process, picks each trial."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from algorithms.candidate import Delivery
from algorithms.compositions import is_composition
from benchmarks.evaluators.interface import Point
from tuner.search.acquisition import expected_gains
from tuner.search.batches import Request, best_batch
from tuner.search.gaussian_process import Floats
from tuner.search.problem import Cell
from tuner.search.state import SearchState
from tuner.search.studies import ConditionalSpace
from tuner.search.surrogate import Posterior

# Measuring stops when, at the best rate, timing everything once more would gain less than this.
_MIN_GAIN_PER_PASS = 0.001
_NEGLIGIBLE_GAIN = 2e-5
_ROUNDS = 40  # into which the budget is cut, where planning is free
_MEASURING_PER_PLANNING = 15
_BASELINE_SHARE = 0.02  # of the time left, for which the baseline is timed whatever its chances
_FAVOURITES = 3  # algorithms that every cell times, if the model ranks them
_FAVOURITES_SHARE = 0.4  # of the budget
_FAVOURITES_WITHIN = np.log(1.5)  # of the leader
_PROBED_EVERY = 4  # sizes
_BLIND_SHARE = 0.001  # of the budget, up to which a first sample may skip the smaller sizes
_SLIGHT_WEIGHT = 0.1  # of the mean weight


class ModelSampler(BaseSampler):
    """Gives a trial the candidate that promises its cell the most gain per second.

    It samples whole candidates, because not every combination of parameters can run. One sampler
    serves all of a collective's studies, so that each cell learns from the others.
    """

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._space = cache(lambda cell: ConditionalSpace(state.candidates[cell]))
        self._rounds = 0
        self._worthwhile: list[Request] = []  # in the next launch, the best first
        self._samples: dict[Point, int] = {}

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._space(self._cell_of(study)).distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        state, cell = self._state, self._cell_of(study)
        if best := next((request for request in self._worthwhile if request.cell == cell), None):
            self._worthwhile.remove(best)
            index, samples = best.index, best.samples
        else:
            posteriors = state.surrogate.posteriors()
            gains, repeats = expected_gains(cell, posteriors)
            index = int(np.argmax(gains / state.costs_s(posteriors[cell])))
            samples = repeats[index]
        candidate = state.candidates[cell][index]
        self._samples[cell.point(candidate)] = samples if state.launches_persist else 1
        return self._space(cell).params(candidate)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise KeyError(f"{param_name} is no parameter of the chosen candidate")

    def samples_for(self, point: Point) -> int:
        """Return how many samples this point's latest trial is worth."""
        return self._samples.get(point, 1)

    def promising_cells(self) -> Sequence[Cell]:
        """Return a cell for each trial that is worth its cost in the most rewarding launch."""
        state, from_s = self._state, self._state.elapsed_s
        posteriors = state.surrogate.posteriors()
        costs_s = {cell: state.costs_s(posterior) for cell, posterior in posteriors.items()}
        pass_s = sum(c.sum() for c in costs_s.values()) + state.launches_s
        min_rate = _MIN_GAIN_PER_PASS * sum(state.weights.values()) / pass_s
        requests = [
            request
            for cell in posteriors
            for request in self._requests(cell, posteriors, costs_s[cell], min_rate)
        ]
        if state.problem.predict_us:
            requests = self._with_favourites(requests, posteriors, costs_s)
        else:
            requests = self._size_by_size(requests, posteriors, costs_s)
        # Rounds double in length at first, while little is known, least of all the costs.
        length_s = max(
            min(state.elapsed_s, min(pass_s, state.budget_s) / _ROUNDS),
            _MEASURING_PER_PLANNING * (state.elapsed_s - from_s),
        )
        batch = best_batch(requests, state.running, state.cost.launch_s, length_s, state.left_s)
        self._worthwhile = batch[: 4**self._rounds]
        self._rounds += bool(batch)
        return [request.cell for request in self._worthwhile]

    def _cell_of(self, study: Study) -> Cell:
        return next(cell for cell in self._state.candidates if repr(cell) == study.study_name)

    def _size_by_size(
        self,
        requests: list[Request],
        posteriors: Mapping[Cell, Posterior],
        costs_s: Mapping[Cell, Floats],
    ) -> list[Request]:
        """Move each costly first sample down to the size below, while that is untimed too.

        With no model, nothing else warns of a call that takes a hundred times the leader's.
        """
        state, cells = self._state, sorted(posteriors)
        below = {high: low for low, high in pairwise(cells) if low.shape == high.shape}
        blind_s = max(_BLIND_SHARE * state.budget_s, state.cost.launch_s)
        moved: dict[tuple[Cell, int], Request] = {}
        for request in sorted(requests, key=lambda request: request.gain / request.cost_s):
            cell, index = request.cell, request.index
            candidate = state.candidates[cell][index]
            while (
                costs_s[cell][index] > blind_s
                and not posteriors[cell].observed.counts[index]
                and cell in below
                and candidate in posteriors[below[cell]].untimed
            ):
                cell = below[cell]
                index = posteriors[cell].untimed[candidate]
            cost_s = costs_s[cell][index] * request.samples
            moved[cell, index] = replace(
                request,
                cell=cell,
                index=index,
                launch_key=state.launch_keys[cell][index],
                gain=request.gain * cost_s / request.cost_s,
                cost_s=cost_s,
            )
        return list(moved.values())

    def _with_favourites(
        self,
        requests: list[Request],
        posteriors: Mapping[Cell, Posterior],
        costs_s: Mapping[Cell, Floats],
    ) -> list[Request]:
        """Put each cell's untimed favourites first: gain per second alone starves large sizes."""
        state = self._state
        if not state.running or not requests:
            return requests
        least_weight = _SLIGHT_WEIGHT * np.mean(list(state.weights.values()))
        owed = sorted(
            (turn, costs_s[cell][index], cell, index)
            for cell, posterior in posteriors.items()
            if cell.shape == state.running[0] and state.weights[cell] >= least_weight
            for turn, index in enumerate(
                self._favourites(cell, posterior) + self._probes(cell, posterior)
            )
        )
        top_rate = max(request.gain / request.cost_s for request in requests)
        by_point = {(request.cell, request.index): request for request in requests}
        room_s = (
            _FAVOURITES_SHARE * state.budget_s * len({c for *_, c, _ in owed}) / len(posteriors)
        )
        for _, cost_s, cell, index in owed:
            room_s -= cost_s
            if room_s >= 0 and not posteriors[cell].observed.counts[index]:
                key = state.launch_keys[cell][index]
                by_point[cell, index] = Request(cell, index, key, 1, top_rate * cost_s, cost_s)
        return list(by_point.values())

    def _favourites(self, cell: Cell, posterior: Posterior) -> list[int]:
        """Return the best candidate of each leading algorithm that needs no new launch.

        The best of the files and the best of the selector come first, however far apart they seem.
        """
        running, keys = self._state.running, self._state.launch_keys[cell]
        alive = posterior.alive.tolist()
        at_hand = [i for i in alive if keys[i] is None or (cell.shape, keys[i]) == running]
        firsts = {posterior.deliveries[index]: index for index in reversed(at_hand)}
        leaders = {*at_hand[:1], firsts.get(Delivery.FILE), firsts.get(Delivery.PRELOAD)}
        best: dict[str, int] = {}
        for index in filter(leaders.__contains__, at_hand):
            best.setdefault(posterior.candidates[index].algorithm, index)
        for index in at_hand:
            behind = posterior.mean[index] - posterior.mean[posterior.alive[0]]
            if len(best) >= _FAVOURITES or behind > _FAVOURITES_WITHIN:
                break
            best.setdefault(posterior.candidates[index].algorithm, index)
        return list(best.values())

    def _probes(self, cell: Cell, posterior: Posterior) -> list[int]:
        """Return the compositions at every few sizes, unless they need a new launch.

        They win where the library is faster or slower than any model knows, as with offloading.
        """
        state = self._state
        if cell not in [c for c in state.problem.cells if c.shape == cell.shape][::_PROBED_EVERY]:
            return []
        return [
            index
            for index in posterior.alive.tolist()
            if is_composition(posterior.candidates[index])
            and state.launch_keys[cell][index] in (None, state.running_key)
        ]

    def _requests(
        self, cell: Cell, posteriors: Mapping[Cell, Posterior], costs_s: Floats, min_rate: float
    ) -> list[Request]:
        """Return the cell's measurements that promise more than `min_rate` of gain per second."""
        state, posterior = self._state, posteriors[cell]
        gains, repeats = expected_gains(cell, posteriors)
        cheap_baseline = costs_s[0] < _BASELINE_SHARE * state.left_s
        untimed = gains[0] and not posterior.observed.counts[0]
        if posterior.candidates[0] == state.problem.baseline and untimed and cheap_baseline:
            gains[0] = max(gains.max(), 2 * min_rate * costs_s[0])
        weighted = gains * state.weights[cell]
        worthwhile = (gains > _NEGLIGIBLE_GAIN) & (weighted > min_rate * costs_s)
        return [
            Request(cell, i, state.launch_keys[cell][i], n, weighted[i] * n, costs_s[i] * n)
            for i, n in zip(
                np.flatnonzero(worthwhile).tolist(), repeats[worthwhile].tolist(), strict=True
            )
        ]
