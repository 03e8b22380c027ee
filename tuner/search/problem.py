"""What a search is asked, and what it answers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.terms import DOUBLE_BYTES
from benchmarks.evaluators.interface import Point
from topology.placement import Shape

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler

_CLOSE_ENOUGH = 2.0  # the ratio of two sizes between which a threshold may go anywhere
_MATTERS = 1.05

Predict = Callable[[Point], float]  # the cost model's microseconds
# How each can reach a program. `ENVIRONMENT` marks those that need a setting for the whole job.
Candidates = Mapping[Candidate, Delivery]


@dataclass(frozen=True, order=True)
class Cell:
    """One decision to make."""

    shape: Shape
    size_bytes: int

    def point(self, candidate: Candidate) -> Point:
        return Point(self.shape, candidate, self.size_bytes)


@dataclass(frozen=True)
class Problem:
    """One collective's search."""

    baseline: Candidate
    cells: tuple[Cell, ...]
    # Those that can run in a cell, the baseline among them. Also asked between the given sizes.
    candidates: Callable[[Cell], Candidates]
    predict_us: Predict | None = None
    weigh: Callable[[Cell], float] = lambda cell: 1.0
    bisect: bool = True  # whether sizes between the cells' may be timed
    sampler: "str | BaseSampler" = "model"  # or tpe or random, or the user's own
    pruner: "BasePruner | None" = None  # the user's own


@dataclass(frozen=True)
class Estimate:
    candidate: Candidate
    time_us: float
    log_error: float  # the standard error of log(time_us)
    samples: int  # taken in this very cell; 0 where it is inferred
    delivery: Delivery = Delivery.FILE


# Each cell's candidates that have not failed, fastest first, with the cells that bisection added.
Ranking = dict[Cell, list[Estimate]]


def delivered_by(ranking: Ranking, *deliveries: Delivery) -> Ranking:
    return {cell: [e for e in ranking[cell] if e.delivery in deliveries] for cell in ranking}


def midpoints(ranking: Ranking) -> list[Cell]:
    """Return a cell halfway between each two neighbours that no one rule serves, worst first."""
    stakes, ranking = {}, delivered_by(ranking, Delivery.FILE, Delivery.PRELOAD)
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
    """Return how much slower than the winners the best single candidate for both cells is."""
    losses = {estimate.candidate: estimate.time_us / low[0].time_us for estimate in low}
    in_both = (estimate for estimate in high if estimate.candidate in losses)
    return min(
        (max(losses[e.candidate], e.time_us / high[0].time_us) for e in in_both), default=math.inf
    )
