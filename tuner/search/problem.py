"""What a search is asked, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.placement import Shape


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
    candidates: Callable[[Cell], Sequence[Candidate]]
    predict_us: Callable[[Point], float] | None = None
    weights: Mapping[Cell, float] = field(default_factory=dict)  # 1 where left out
    bisect: bool = True  # whether sizes between the cells' may be timed
    sampler: str = "model"  # or tpe or random, which are optuna's own


@dataclass(frozen=True)
class Estimate:
    candidate: Candidate
    time_us: float
    log_error: float  # the standard error of log(time_us)
    samples: int  # taken in this very cell; 0 where it is inferred


# Each cell's candidates that have not failed, fastest first, with the cells that bisection added.
Ranking = dict[Cell, list[Estimate]]
