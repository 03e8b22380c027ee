"""The surrogate model: estimates every candidate's time in every cell from the samples so far.

Log time is a Gaussian process round the cost model's prediction. Each cell is fitted on its own
samples and its nearest cells', so the work grows with the number of cells and no faster, and each
region learns for itself how far results carry and how far the cost model can be trusted.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algorithms.candidate import Candidate, Delivery
from tuner.search.bench import Bench
from tuner.search.gaussian_process import (
    Floats,
    GaussianProcess,
    Indices,
    Inputs,
    Kernel,
    candidate_correlations,
    cell_coordinates,
    cell_correlations,
)
from tuner.search.problem import Candidates, Cell, Estimate

_WINDOW_CELLS = 10
_WINDOW_POINTS = 320
_PRIOR_NOISE = 0.05
_NOISE_FLOOR = 0.004  # what repeating does not average away
_NOISE_PRIOR_SAMPLES = 3
# The median deviation of a few samples is often near 0, and would end a noisy race too soon.
_MEAN_TO_STANDARD_DEVIATION = math.sqrt(math.pi / 2)
# No protocol step multiplies a time by this much, so such a rise with size is the bytes' doing.
_BANDWIDTH_BOUND_RISE = 4
_PER_BYTE_SLACK = 1.5
# How large each effect is expected to be, in log time. Rows are `Kernel.terms`, and columns
# `cell_correlations`: everywhere, nearby, along a shape, along a size, one cell.
_PRIOR_VARIANCES = np.square(
    [
        [3.00, 1.00, 0.20, 0.20, 0.10],  # on all candidates alike
        [0.30, 0.15, 0.10, 0.05, 0.05],  # in proportion to the prediction: the model's trust
        [0.20, 0.25, 0.10, 0.08, 0.05],  # on candidates with similar parameters
        [0.10, 0.10, 0.05, 0.05, 0.04],  # on one candidate
    ]
)


@dataclass(frozen=True)
class Observations:
    """One cell's samples, by candidate."""

    counts: Indices
    log_us: Floats  # the median; 0 with no sample
    noise: Floats  # the variance of one sample


@dataclass(frozen=True)
class Posterior:
    """The estimated times of one cell's candidates, in log microseconds."""

    candidates: Sequence[Candidate]
    deliveries: Sequence[Delivery]
    observed: Observations
    mean: Floats
    floor: Floats  # what smaller sizes show an untimed one to take at least; else -inf
    variance: Floats
    gap_variance: Floats  # of the difference from the leader
    novelty: Floats  # from 0 to 1: how unlike all that were timed in this cell
    alive: Indices  # those that have not failed, fastest first

    @cached_property
    def timed(self) -> dict[Candidate, int]:
        return {self.candidates[i]: i for i in np.flatnonzero(self.observed.counts).tolist()}

    @cached_property
    def untimed(self) -> dict[Candidate, int]:
        """Of those that have not failed."""
        return {self.candidates[i]: i for i in self.alive.tolist() if not self.observed.counts[i]}

    def ranking(self) -> list[Estimate]:
        return [
            Estimate(
                self.candidates[i],
                math.exp(self.mean[i]),
                math.sqrt(self.variance[i]),
                int(self.observed.counts[i]),
                self.deliveries[i],
            )
            for i in self.alive
        ]


class _CellState:
    """One cell's candidates, their samples' statistics, and the last fit."""

    def __init__(self, cell: Cell, candidates: Candidates, ids: Indices, prior: Floats) -> None:
        self.candidates, self.deliveries = list(candidates), list(candidates.values())
        self.points = [cell.point(candidate) for candidate in candidates]
        self.ids = ids
        self.prior = prior
        self.handicap = prior - np.quantile(prior, 0.25)
        self.counts = np.zeros(len(ids), np.intp)
        self.log_us = np.zeros(len(ids))
        self.scatter = np.zeros(len(ids))
        self.failed = np.zeros(len(ids), bool)
        self.variances = _PRIOR_VARIANCES
        self.fitted_on: object = None
        self.posterior: Posterior | None = None


class Surrogate:
    """Tracks the bench's samples, and refits a cell when it or its neighbours get more."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._states: dict[Cell, _CellState] = {}
        self._ids: dict[Candidate, int] = {}
        self._correlations = np.zeros((0, 0))
        self._failure_count = 0

    def add(self, cell: Cell, candidates: Candidates, prior_us: Floats) -> None:
        ids = np.array([self._ids.setdefault(c, len(self._ids)) for c in candidates])
        self._states[cell] = state = _CellState(cell, candidates, ids, np.log(prior_us))
        self._read_samples(state)
        self._read_failures(state)

    def update(self, cells: set[Cell]) -> None:
        """Read these cells' new samples, and any new failures."""
        for cell in cells:
            self._read_samples(self._states[cell])
        if self._failure_count != len(self._bench.failures()):
            self._failure_count = len(self._bench.failures())
            for state in self._states.values():
                self._read_failures(state)

    def posteriors(self) -> dict[Cell, Posterior]:
        if len(self._correlations) != len(self._ids):
            self._correlations = candidate_correlations(list(self._ids))
        states = list(self._states.values())
        coordinates = cell_coordinates(list(self._states))
        overall = _pooled_noise(states, _PRIOR_NOISE**2)
        observed = [_observations(state, overall) for state in states]
        timed = np.array([np.count_nonzero(state.counts) for state in states])
        posteriors = {}
        for index, (cell, state) in enumerate(self._states.items()):
            nearest = np.argsort(
                np.abs(coordinates - coordinates[index]).sum(axis=1), kind="stable"
            )
            window = [index, *(i for i in nearest[1:] if timed[i])][:_WINDOW_CELLS]
            # Once all of a cell is timed, news from its neighbours does not justify a new fit.
            news = 0 if state.counts.all() else timed[window].sum()
            basis = (news, state.counts.sum(), state.failed.sum())
            if state.posterior is None or state.fitted_on != basis:
                state.posterior = self._fit(
                    [states[i] for i in window],
                    [observed[i] for i in window],
                    coordinates[window],
                    self._floors(cell),
                )
                state.fitted_on = basis
            posteriors[cell] = state.posterior
        return posteriors

    def _read_samples(self, state: _CellState) -> None:
        taken = self._bench.samples()
        for index, point in enumerate(state.points):
            samples = taken.get(point, ())
            if len(samples) != state.counts[index]:
                # Clocks that are synchronised only so well can give a time of nothing.
                logs = [math.log(max(sample.time_us, 1e-3)) for sample in samples]
                middle = statistics.median(logs)
                deviation = statistics.fmean(abs(x - middle) for x in logs)
                state.counts[index], state.log_us[index] = len(logs), middle
                state.scatter[index] = (_MEAN_TO_STANDARD_DEVIATION * deviation) ** 2 * len(logs)

    def _read_failures(self, state: _CellState) -> None:
        state.failed = np.array([self._bench.has_failed(point) for point in state.points])

    def _floors(self, cell: Cell) -> Floats:
        """Return the least log time of untimed candidates that are bound by bandwidth already.

        The process draws it back towards the rest, and one such call can take much of a budget.
        """
        own = self._states[cell]
        log_us, log_bytes = np.full((2, 2, len(self._ids)), np.nan)  # at the last two timed sizes
        for smaller in sorted(c for c in self._states if c.shape == cell.shape and c < cell):
            state = self._states[smaller]
            timed = state.counts > 0
            ids = state.ids[timed]
            log_us[0, ids], log_bytes[0, ids] = log_us[1, ids], log_bytes[1, ids]
            log_us[1, ids], log_bytes[1, ids] = state.log_us[timed], math.log1p(smaller.size_bytes)
        log_us, log_bytes = log_us[:, own.ids], log_bytes[:, own.ids]
        rise = log_us[1] - log_us[0]
        slope = (rise / (log_bytes[1] - log_bytes[0])).clip(max=1)
        line = log_us[1] + slope * (math.log1p(cell.size_bytes) - log_bytes[1])
        # The default changes its algorithm with the size.
        is_fixed = np.array([not candidate.is_default for candidate in own.candidates])
        is_bound = is_fixed & (own.counts == 0) & (rise > math.log(_BANDWIDTH_BOUND_RISE))
        return np.where(is_bound, line - math.log(_PER_BYTE_SLACK), -np.inf)

    def _fit(
        self, states: list[_CellState], observed: list[Observations], where: Floats, floors: Floats
    ) -> Posterior:
        """Return the first cell's posterior, given the samples of all these cells."""
        own, timed = states[0], _window(states)

        def gather(by_cell: Iterable[NDArray[Any]]) -> NDArray[Any]:
            return np.concatenate([values[i] for values, i in zip(by_cell, timed, strict=True)])

        inputs = Inputs(
            list(map(len, timed)), gather(s.ids for s in states), gather(s.handicap for s in states)
        )
        residuals = gather(s.log_us - s.prior for s in states)
        noise = gather(o.noise for o in observed) / gather(o.counts for o in observed)
        noise += _NOISE_FLOOR**2
        kernel = Kernel(self._correlations, cell_correlations(where))
        # A few steps settle a first fit; later fits start from the last.
        for _ in range(3 if own.posterior is None else 1):
            process = GaussianProcess(kernel, own.variances, inputs, residuals, noise)
            own.variances = process.updated_variances(_PRIOR_VARIANCES)
        shift, variance, gap_from = process.predict(Inputs([len(own.ids)], own.ids, own.handicap))
        mean = np.maximum(own.prior + shift, floors)
        alive = np.flatnonzero(~own.failed)
        alive = alive[np.argsort(mean[alive], kind="stable")]
        gap = gap_from(alive[0] if len(alive) else 0)
        novelty = 1 - self._correlations[own.ids[timed[0]]][:, own.ids].max(axis=0, initial=0)
        return Posterior(
            own.candidates,
            own.deliveries,
            observed[0],
            mean,
            floors,
            variance.clip(1e-10),
            gap.clip(1e-10),
            novelty,
            alive,
        )


def _window(states: Sequence[_CellState]) -> list[Indices]:
    """Choose the points to fit: all that the first cell has timed, then the others' fastest."""
    chosen = [np.flatnonzero(states[0].counts)]
    for state in states[1:]:
        room = max(0, _WINDOW_POINTS - sum(map(len, chosen)))
        timed = np.flatnonzero(state.counts)
        chosen.append(timed[np.argsort(state.log_us[timed], kind="stable")][:room])
    return chosen


def _pooled_noise(states: Sequence[_CellState], prior: float) -> float:
    repeats = sum(int((state.counts - 1).clip(0).sum()) for state in states)
    scatter = sum(float(state.scatter.sum()) for state in states)
    return (scatter + _NOISE_PRIOR_SAMPLES * prior) / (repeats + _NOISE_PRIOR_SAMPLES)


def _observations(state: _CellState, overall_noise: float) -> Observations:
    """Shrink each point's noise towards its cell's, and the cell's towards `overall_noise`."""
    pooled = _pooled_noise([state], overall_noise)
    repeats = (state.counts - 1).clip(0)
    noise = (state.scatter + _NOISE_PRIOR_SAMPLES * pooled) / (repeats + _NOISE_PRIOR_SAMPLES)
    return Observations(state.counts.copy(), state.log_us.copy(), noise)
