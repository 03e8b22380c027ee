"""Gaussian process regression over candidates in cells: the algebra alone.

The kernel is a weighted sum of products: each candidate kernel times each cell kernel, with a
variance for every pair. See Rasmussen and Williams, Gaussian Processes for Machine Learning, ch. 2.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from tuner.search.kernels import Floats, Indices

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
        """The candidate kernels: constant, linear in the handicap, by similarity, by identity."""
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
        """The posterior mean and variance of inputs in the first cell.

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
        """One step of MacKay's update: each term's fitted size over its degrees of freedom."""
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
