"""What the samples so far say about every candidate in every cell, timed or not.

Log time is a Gaussian process round the cost model's prediction. Each cell is fitted on its own
samples and its nearest cells', so the work grows with the number of cells and no faster, and each
region learns for itself how far results carry and how far the cost model can be trusted.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from algorithms.candidate import Candidate
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Estimate
from tuner.search.similarity import (
    Floats,
    Indices,
    candidate_correlations,
    cell_correlations,
    cell_places,
)

_WINDOW_CELLS = 10
_WINDOW_POINTS = 320
_PRIOR_NOISE = 0.05
_NOISE_FLOOR = 0.004  # what repeating does not average away
_NOISE_PRIOR_SAMPLES = 3
_MAD_TO_DEVIATION = 1.4826
# How large each effect is expected to be, in log time. Columns are the reaches of
# `cell_correlations`: everywhere, nearby, along a shape, along a size, one cell.
_PRIOR_VARIANCES = np.square(
    [
        [3.00, 1.00, 0.20, 0.20, 0.10],  # on all candidates alike
        [0.30, 0.15, 0.10, 0.05, 0.05],  # in proportion to the prediction: the model's trust
        [0.20, 0.25, 0.10, 0.08, 0.05],  # on candidates with similar parameters
        [0.10, 0.10, 0.05, 0.05, 0.04],  # on one candidate
    ]
)
_PRIOR_STRENGTH = 2.0


@dataclass(frozen=True)
class Evidence:
    """One cell's samples, by candidate."""

    counts: Indices
    log_us: Floats  # the median; 0 with no sample
    noise: Floats  # the variance of one sample


@dataclass(frozen=True)
class Posterior:
    """One cell's candidates, in log microseconds."""

    candidates: Sequence[Candidate]
    evidence: Evidence
    mean: Floats
    variance: Floats
    gap_variance: Floats  # of the difference from the leader
    novelty: Floats  # from 0 to 1: how unlike all that were timed in this cell
    alive: Indices  # those that have not failed, fastest first

    @cached_property
    def timed(self) -> dict[Candidate, int]:
        return {self.candidates[i]: i for i in np.flatnonzero(self.evidence.counts).tolist()}

    def ranking(self) -> list[Estimate]:
        return [
            Estimate(
                self.candidates[i],
                math.exp(self.mean[i]),
                math.sqrt(self.variance[i]),
                int(self.evidence.counts[i]),
            )
            for i in self.alive
        ]


class _Slot:
    """A cell's place in the belief, and its last fit."""

    def __init__(
        self, cell: Cell, candidates: Sequence[Candidate], ids: Indices, prior: Floats
    ) -> None:
        self.candidates = candidates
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


class Belief:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._slots: dict[Cell, _Slot] = {}
        self._ids: dict[Candidate, int] = {}
        self._correlations = np.zeros((0, 0))
        self._failure_count = 0

    def add(self, cell: Cell, candidates: Sequence[Candidate], prior_us: Floats) -> None:
        ids = np.array([self._ids.setdefault(c, len(self._ids)) for c in candidates])
        self._slots[cell] = slot = _Slot(cell, candidates, ids, np.log(prior_us))
        self._read_samples(slot)
        self._read_failures(slot)

    def absorb(self, cells: set[Cell]) -> None:
        """Take in what the bench has learnt since measuring in these cells."""
        for cell in cells:
            self._read_samples(self._slots[cell])
        if self._failure_count != len(self._bench.failures):
            self._failure_count = len(self._bench.failures)
            for slot in self._slots.values():
                self._read_failures(slot)

    def posteriors(self) -> dict[Cell, Posterior]:
        if len(self._correlations) != len(self._ids):
            self._correlations = candidate_correlations(list(self._ids))
        slots = list(self._slots.values())
        places = cell_places(list(self._slots))
        overall = _pooled_noise(slots, _PRIOR_NOISE**2)
        evidence = [_evidence(slot, overall) for slot in slots]
        timed = np.array([np.count_nonzero(slot.counts) for slot in slots])
        posteriors = {}
        for index, (cell, slot) in enumerate(self._slots.items()):
            nearest = np.argsort(np.abs(places - places[index]).sum(axis=1), kind="stable")
            window = [index, *(i for i in nearest[1:] if timed[i])][:_WINDOW_CELLS]
            # Once all of a cell is timed, news from its neighbours is not worth a new fit.
            news = 0 if slot.counts.all() else timed[window].sum()
            basis = (news, slot.counts.sum(), slot.failed.sum())
            if slot.posterior is None or slot.fitted_on != basis:
                slot.posterior = self._fit(
                    [slots[i] for i in window], [evidence[i] for i in window], places[window]
                )
                slot.fitted_on = basis
            posteriors[cell] = slot.posterior
        return posteriors

    def _read_samples(self, slot: _Slot) -> None:
        taken = self._bench.samples()
        for index, point in enumerate(slot.points):
            samples = taken.get(point, ())
            if len(samples) != slot.counts[index]:
                # Clocks that are synchronised only so well can give a time of nothing.
                logs = [math.log(max(sample.time_us, 1e-3)) for sample in samples]
                middle = statistics.median(logs)
                deviation = _MAD_TO_DEVIATION * statistics.median(abs(x - middle) for x in logs)
                slot.counts[index], slot.log_us[index] = len(logs), middle
                slot.scatter[index] = deviation**2 * len(logs)

    def _read_failures(self, slot: _Slot) -> None:
        slot.failed = np.array([self._bench.has_failed(point) for point in slot.points])

    def _fit(self, slots: list[_Slot], evidence: list[Evidence], places: Floats) -> Posterior:
        """The first slot's posterior, given all of theirs."""
        own = slots[0]
        timed = _window(slots)
        seen = _Points.of(slots, timed)
        asked = _Points.of([own], [np.arange(len(own.ids))])
        residuals = np.concatenate(
            [(s.log_us - s.prior)[i] for s, i in zip(slots, timed, strict=True)]
        )
        noise = np.concatenate(
            [e.noise[i] / e.counts[i] for e, i in zip(evidence, timed, strict=True)]
        )
        reaches = cell_correlations(places)
        effects = self._effects(seen, seen)

        def whitener() -> Floats:
            covariance = _covariance(own.variances, reaches, effects, seen, seen)
            covariance[np.diag_indices(len(noise))] += noise + _NOISE_FLOOR**2
            lower = cholesky(covariance, lower=True, check_finite=False)
            return np.asarray(solve_triangular(lower, np.eye(len(noise)), lower=True))

        # A few steps settle a first fit; later fits start from the last.
        white = whitener()
        for _ in range(2 if own.posterior is None else 0):
            own.variances = _relearn(own.variances, reaches, effects, seen, white, residuals)
            white = whitener()
        cross = _covariance(own.variances, reaches, self._effects(seen, asked), seen, asked)
        explained = white @ cross
        mean = own.prior + explained.T @ (white @ residuals)
        alive = np.flatnonzero(~own.failed)
        alive = alive[np.argsort(mean[alive], kind="stable")]
        leader = alive[0] if len(alive) else 0
        within = own.variances.sum(axis=1)
        variance = within @ [1, 0, 1, 1] + within[1] * own.handicap**2 - (explained**2).sum(axis=0)
        first = _Points.of([own], [np.array([leader])])
        with_leader = _covariance(own.variances, reaches, self._effects(first, asked), first, asked)
        gap = variance + variance[leader] - 2 * (with_leader[0] - explained[:, leader] @ explained)
        own.variances = _relearn(own.variances, reaches, effects, seen, white, residuals)
        novelty = 1 - self._correlations[own.ids[timed[0]]][:, own.ids].max(axis=0, initial=0)
        return Posterior(
            own.candidates, evidence[0], mean, variance.clip(1e-10), gap.clip(1e-10), novelty, alive
        )

    def _effects(self, rows: "_Points", columns: "_Points") -> list[Floats]:
        """How alike two candidates are under each row of the variances."""
        return [
            np.ones((1, 1)),
            np.outer(rows.handicap, columns.handicap),
            self._correlations[rows.ids][:, columns.ids],
            np.equal.outer(rows.ids, columns.ids),
        ]


@dataclass(frozen=True)
class _Points:
    """Candidates of several cells, cell after cell."""

    per_cell: list[int]
    ids: Indices
    handicap: Floats

    @classmethod
    def of(cls, slots: Sequence[_Slot], chosen: Sequence[Indices]) -> "_Points":
        pairs = list(zip(slots, chosen, strict=True))
        return cls(
            [len(indices) for indices in chosen],
            np.concatenate([slot.ids[indices] for slot, indices in pairs]),
            np.concatenate([slot.handicap[indices] for slot, indices in pairs]),
        )


def _window(slots: Sequence[_Slot]) -> list[Indices]:
    """All of the first cell's timed candidates, then the others' fastest while there is room."""
    chosen = [np.flatnonzero(slots[0].counts)]
    for slot in slots[1:]:
        room = max(0, _WINDOW_POINTS - sum(map(len, chosen)))
        timed = np.flatnonzero(slot.counts)
        chosen.append(timed[np.argsort(slot.log_us[timed], kind="stable")][:room])
    return chosen


def _covariance(
    variances: Floats, reaches: Floats, effects: list[Floats], rows: _Points, columns: _Points
) -> Floats:
    by_cells = np.tensordot(variances, reaches, 1)[:, : len(rows.per_cell), : len(columns.per_cell)]
    total = np.zeros((len(rows.ids), len(columns.ids)))
    for effect, between in zip(effects, by_cells, strict=True):
        total += effect * between.repeat(columns.per_cell, axis=1).repeat(rows.per_cell, axis=0)
    return total


def _relearn(
    variances: Floats,
    reaches: Floats,
    effects: list[Floats],
    seen: _Points,
    white: Floats,
    residuals: Floats,
) -> Floats:
    """One step of MacKay's update: each effect's fitted size over its degrees of freedom."""
    precision = white.T @ white
    pull = precision @ residuals
    member = np.eye(len(seen.per_cell)).repeat(seen.per_cell, axis=0)

    def traces(matrix: Floats) -> Floats:
        by_cells = np.array([member.T @ (matrix * effect) @ member for effect in effects])
        return np.asarray(np.einsum("eab,rab->er", by_cells, reaches))

    fitted = variances**2 * traces(np.outer(pull, pull))
    freedom = variances * traces(precision)
    return (fitted + _PRIOR_STRENGTH * _PRIOR_VARIANCES) / (freedom + _PRIOR_STRENGTH)


def _pooled_noise(slots: Sequence[_Slot], prior: float) -> float:
    repeats = sum(int((slot.counts - 1).clip(0).sum()) for slot in slots)
    scatter = sum(float(slot.scatter.sum()) for slot in slots)
    return (scatter + _NOISE_PRIOR_SAMPLES * prior) / (repeats + _NOISE_PRIOR_SAMPLES)


def _evidence(slot: _Slot, overall_noise: float) -> Evidence:
    """A point's noise leans on its cell's, and a cell's on that of all."""
    pooled = _pooled_noise([slot], overall_noise)
    repeats = (slot.counts - 1).clip(0)
    noise = (slot.scatter + _NOISE_PRIOR_SAMPLES * pooled) / (repeats + _NOISE_PRIOR_SAMPLES)
    return Evidence(slot.counts.copy(), slot.log_us.copy(), noise)
