"""The Gaussian process against the textbook's formulas, on dense matrices built entry by entry."""

from itertools import product

import numpy as np
import pytest

from tuner.search.gaussian_process import GaussianProcess, Inputs, Kernel, cell_correlations

CANDIDATES = 6
TERMS = list(product(range(4), range(5)))


class Dense:
    """A random regression problem. A point is (cell, candidate)."""

    def __init__(self, seed, per_cell):
        draw = np.random.default_rng(seed)
        positions = draw.normal(size=CANDIDATES)
        self.similar = np.exp(-abs(positions[:, None] - positions))
        self.cells = cell_correlations(draw.integers(0, 2, (len(per_cell), 3)) * [0.4, 0.3, 0])
        self.handicap = draw.normal(size=(len(per_cell), CANDIDATES))
        self.variances = draw.uniform(0.01, 1, (4, 5))
        self.seen = [
            (cell, candidate)
            for cell, count in enumerate(per_cell)
            for candidate in draw.permutation(CANDIDATES)[:count]
        ]
        self.asked = [(0, candidate) for candidate in range(CANDIDATES)]
        self.values = draw.normal(size=len(self.seen))
        noise = draw.uniform(0.001, 0.1, len(self.seen))
        self.precision = np.linalg.inv(self.covariance(self.seen, self.seen) + np.diag(noise))
        kernel, inputs = Kernel(self.similar, self.cells), self.inputs(self.seen, per_cell)
        self.process = GaussianProcess(kernel, self.variances, inputs, self.values, noise)

    def inputs(self, points, per_cell):
        ids = np.array([candidate for _, candidate in points], int)
        return Inputs(per_cell, ids, np.array([self.handicap[point] for point in points]))

    def term(self, term, rows, columns):
        matrix = np.zeros((len(rows), len(columns)))
        for (i, a), (j, b) in product(enumerate(rows), enumerate(columns)):
            alike = [1, self.handicap[a] * self.handicap[b], self.similar[a[1], b[1]], a[1] == b[1]]
            matrix[i, j] = self.variances[term] * alike[term[0]] * self.cells[term[1], a[0], b[0]]
        return matrix

    def covariance(self, rows, columns):
        return sum(self.term(term, rows, columns) for term in TERMS)


@pytest.fixture(params=[*enumerate([[4, 6, 2], [0, 3, 5], [2, 0, 3, 1], [6], [0]])], ids=str)
def dense(request):
    return Dense(*request.param)


def test_the_posterior_is_the_conditional_gaussian(dense):
    cross = dense.covariance(dense.asked, dense.seen)
    covariance = dense.covariance(dense.asked, dense.asked) - cross @ dense.precision @ cross.T
    mean, variance, gap_variance = dense.process.predict(dense.inputs(dense.asked, [CANDIDATES]))
    assert mean == pytest.approx(cross @ dense.precision @ dense.values)
    assert variance == pytest.approx(np.diag(covariance))
    for leader in range(CANDIDATES):
        differences = np.eye(CANDIDATES) - np.eye(CANDIDATES)[leader]
        expected = np.diag(differences @ covariance @ differences.T)
        assert gap_variance(leader) == pytest.approx(expected, abs=1e-9)


def test_mackays_update_is_each_terms_fitted_size_over_its_degrees_of_freedom(dense):
    prior = np.linspace(0.1, 2, 20).reshape(4, 5)
    updated = dense.process.updated_variances(prior)
    weights = dense.precision @ dense.values
    for term in TERMS:
        part = dense.term(term, dense.seen, dense.seen)
        fitted = dense.variances[term] * weights @ part @ weights
        freedom = np.trace(dense.precision @ part)
        assert updated[term] == pytest.approx((fitted + 2 * prior[term]) / (freedom + 2))
