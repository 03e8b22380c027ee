"""Gaussian process regression over candidates in cells.

The kernel is a weighted sum of products: each candidate kernel times each cell kernel, with a
variance for every pair. See Rasmussen and Williams, Gaussian Processes for Machine Learning, ch. 2.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from algorithms.candidate import Candidate, Value
from tuner.search.problem import Cell

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Distances: a correlation is exp(-distance).
_OTHER_ALGORITHM = 1.5
_OTHER_NAME = 0.4
_OTHER_SWITCH = 0.1
_PER_DOUBLING = 0.2
# How many doublings of the size, the node count and the ranks per node make a cell unlike another.
_DOUBLINGS = np.array([5.0, 6.0, 3.0])
_PRIOR_STRENGTH = 2.0  # the degrees of freedom that a prior variance counts for


@dataclass(frozen=True)
class Inputs:
    """Candidates in several cells, cell after cell."""

    per_cell: list[int]  # how many in each
    ids: Indices  # rows of `Kernel.candidates`
    handicap: Floats  # predicted log time, above that of the cell's better candidates


@dataclass(frozen=True)
class Kernel:
    """The prior covariance, given its variances: one per candidate kernel and cell kernel."""

    candidates: Floats  # a correlation matrix
    cells: Floats  # a stack of correlation matrices

    def terms(self, rows: Inputs, columns: Inputs) -> list[Floats]:
        """Return the candidate kernels: constant, linear in the handicap, similarity, identity."""
        return [
            np.ones((1, 1)),
            np.outer(rows.handicap, columns.handicap),
            self.candidates[rows.ids][:, columns.ids],
            np.equal.outer(rows.ids, columns.ids),
        ]

    def covariance(self, variances: Floats, rows: Inputs, columns: Inputs) -> Floats:
        by_cells = np.tensordot(variances, self.cells, 1)
        total = np.zeros((len(rows.ids), len(columns.ids)))
        for term, between in zip(self.terms(rows, columns), by_cells, strict=True):
            blocks = between[: len(rows.per_cell), : len(columns.per_cell)]
            total += term * blocks.repeat(columns.per_cell, axis=1).repeat(rows.per_cell, axis=0)
        return total


class GaussianProcess:
    """A zero-mean process, conditioned on values observed with the given noise variances."""

    def __init__(
        self, kernel: Kernel, variances: Floats, inputs: Inputs, values: Floats, noise: Floats
    ) -> None:
        self._kernel, self._variances = kernel, variances
        self._inputs, self._values = inputs, values
        covariance = kernel.covariance(variances, inputs, inputs) + np.diag(noise)
        lower = cholesky(covariance, lower=True, check_finite=False)
        self._whitener: Floats = solve_triangular(lower, np.eye(len(noise)), lower=True)

    def predict(self, at: Inputs) -> tuple[Floats, Floats, Callable[[int], Floats]]:
        """Return the posterior mean and variance of inputs in the first cell.

        The function returned gives the variance of their differences from the one at an index.
        """
        whitened = self._whitener @ self._kernel.covariance(self._variances, self._inputs, at)
        by_term = self._variances.sum(axis=1)
        prior_variance = by_term @ [1, 0, 1, 1] + by_term[1] * at.handicap**2
        variance = prior_variance - (whitened**2).sum(axis=0)

        def gap_variance(index: int) -> Floats:
            one = Inputs([1], at.ids[[index]], at.handicap[[index]])
            prior = self._kernel.covariance(self._variances, one, at)[0]
            covariance = prior - whitened[:, index] @ whitened
            return np.asarray(variance + variance[index] - 2 * covariance)

        return whitened.T @ (self._whitener @ self._values), variance, gap_variance

    def updated_variances(self, prior_variances: Floats) -> Floats:
        """Take one step of MacKay's update: each term's fitted size over its degrees of freedom."""
        precision = self._whitener.T @ self._whitener
        weights = precision @ self._values
        terms = self._kernel.terms(self._inputs, self._inputs)
        in_cell = np.eye(len(self._inputs.per_cell)).repeat(self._inputs.per_cell, axis=0)

        def traces(matrix: Floats) -> Floats:
            by_cells = np.array([in_cell.T @ (matrix * term) @ in_cell for term in terms])
            return np.asarray(np.einsum("eab,rab->er", by_cells, self._kernel.cells))

        fitted = self._variances**2 * traces(np.outer(weights, weights))
        freedom = self._variances * traces(precision)
        return (fitted + _PRIOR_STRENGTH * prior_variances) / (freedom + _PRIOR_STRENGTH)


def candidate_correlations(candidates: Sequence[Candidate]) -> Floats:
    """Return an exponential kernel over the algorithm and its parameters."""
    columns = _one_hot([candidate.algorithm for candidate in candidates], _OTHER_ALGORITHM)
    params = [dict(candidate.params) for candidate in candidates]
    for name in sorted({name for given in params for name in given}):
        columns += _parameter_axes([given.get(name) for given in params])
    coordinates = np.array(columns).T
    return np.asarray(np.exp(-cdist(coordinates, coordinates, "cityblock")))


def cell_coordinates(cells: Sequence[Cell]) -> Floats:
    """Return coordinates in which a distance of 1 is about as far as a result carries."""
    rows = [(max(cell.size_bytes, 1), cell.shape.nodes, cell.shape.ppn) for cell in cells]
    return np.asarray(np.log2(rows) / _DOUBLINGS)


def cell_correlations(coordinates: Floats) -> Floats:
    """Return the cell kernels: everywhere, nearby, along a shape, along a size, one cell."""
    sizes, shapes = (
        cdist(coordinates[:, :1], coordinates[:, :1]),
        cdist(coordinates[:, 1:], coordinates[:, 1:]),
    )
    return np.array(
        [
            np.ones_like(sizes),
            _matern(sizes) * _matern(shapes),
            _matern(sizes) * (shapes == 0),
            np.exp(-4 * sizes) * _matern(shapes),
            np.eye(len(coordinates)),
        ]
    )


def _matern(distances: Floats) -> Floats:
    """Apply Matern 3/2, which carries a trend a little way past the last measurement."""
    scaled = math.sqrt(3) * distances
    return (1 + scaled) * np.exp(-scaled)


def _parameter_axes(values: Sequence[Value | None]) -> list[list[float]]:
    numbers = {value for value in values if isinstance(value, int)}
    if len(numbers) <= 2:
        return _one_hot(values, _OTHER_SWITCH if numbers else _OTHER_NAME)
    unlimited = 2 * max(1, *numbers)  # what 0 and below mean for a chunk size or a channel count
    amounts = [v if isinstance(v, int) and v > 0 else unlimited for v in values]
    return [[_PER_DOUBLING * math.log2(amount) for amount in amounts]]


def _one_hot(values: Sequence[Value | None], distance: float) -> list[list[float]]:
    return [[distance / 2 * (value == name) for value in values] for name in dict.fromkeys(values)]
