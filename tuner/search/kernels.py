"""The prior correlations between candidates, and between cells."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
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


def candidate_correlations(candidates: Sequence[Candidate]) -> Floats:
    """An exponential kernel over the algorithm and its parameters."""
    columns = _one_hot([candidate.algorithm for candidate in candidates], _OTHER_ALGORITHM)
    params = [dict(candidate.params) for candidate in candidates]
    for name in sorted({name for given in params for name in given}):
        columns += _parameter_axes([given.get(name) for given in params])
    coordinates = np.array(columns).T
    return np.asarray(np.exp(-cdist(coordinates, coordinates, "cityblock")))


def cell_coordinates(cells: Sequence[Cell]) -> Floats:
    """Coordinates in which a distance of 1 is about as far as a result carries."""
    rows = [(max(cell.size_bytes, 1), cell.shape.nodes, cell.shape.ppn) for cell in cells]
    return np.asarray(np.log2(rows) / _DOUBLINGS)


def cell_correlations(coordinates: Floats) -> Floats:
    """The cell kernels: everywhere, nearby, along a shape, along a size, one cell."""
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
    """Matern 3/2, which carries a trend a little way past the last measurement."""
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
