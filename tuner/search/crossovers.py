"""Finding the sizes at which the winner changes."""

import math
from itertools import pairwise

from algorithms.mpich.terms import DOUBLE_BYTES
from tuner.search.problem import Cell, Estimate, Ranking

_CLOSE_ENOUGH = 2.0  # the ratio of two sizes between which a threshold may go anywhere
_MATTERS = 1.05


def midpoints(ranking: Ranking) -> list[Cell]:
    """A cell halfway between each two neighbours that no one candidate serves, worst first."""
    stakes = {}
    for low, high in pairwise(sorted(cell for cell in ranking if ranking[cell])):
        small, large = max(low.size_bytes, 1), high.size_bytes
        size_bytes = round(math.sqrt(small * large) / DOUBLE_BYTES) * DOUBLE_BYTES
        if low.shape != high.shape or large <= _CLOSE_ENOUGH * small:
            continue
        loss = _least_loss(ranking[low], ranking[high])
        if loss > _MATTERS and small < size_bytes < large:
            stakes[Cell(low.shape, size_bytes)] = math.log(loss) * math.log(large / small)
    return sorted(stakes, key=lambda cell: -stakes[cell])


def _least_loss(low: list[Estimate], high: list[Estimate]) -> float:
    """How much slower than the winners the best single candidate for both cells is."""
    losses = {estimate.candidate: estimate.time_us / low[0].time_us for estimate in low}
    return min(
        (
            max(losses[e.candidate], e.time_us / high[0].time_us)
            for e in high
            if e.candidate in losses
        ),
        default=math.inf,
    )
