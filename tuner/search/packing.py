"""Keeping to candidates that also hold where a scheduler packs a small job into few switches."""

from collections.abc import Callable
from dataclasses import replace

from benchmarks.evaluators.interface import Point
from tuner.search.problem import Cell, Estimate, Ranking
from tuner.storage.records import Setup

_LEAST_SPEEDUP = 0.95
_LEADERS = 3  # of each cell that hold; the model is not asked about those behind them

Predict = Callable[[Point], float]
Holds = Callable[[Point], bool]


def holding_when_packed(setup: Setup, predictor: Callable[[Setup], Predict | None]) -> Holds:
    """Whether a point is predicted no slower than the default there.

    The search takes the allocation's first nodes, which may lie far apart. Its largest layout has
    no other nodes to choose, and verification tries that in another order.
    """
    packed = tuple(sorted(setup.nodes, key=lambda node: (node.group, node.switch)))
    predict_us = predictor(replace(setup, nodes=packed)) if packed != setup.nodes else None

    def holds(point: Point) -> bool:
        if not predict_us or point.shape.nodes == max(setup.node_counts):
            return True
        return predict_us(point.under_default) >= _LEAST_SPEEDUP * predict_us(point)

    return holds


def led_by_those_that_hold(ranking: Ranking, holds: Holds) -> Ranking:
    def sifted(cell: Cell) -> list[Estimate]:
        leaders: list[Estimate] = []
        others = iter(ranking[cell])
        for estimate in others:
            if holds(cell.point(estimate.candidate)):
                leaders.append(estimate)
            if estimate.candidate.is_default or len(leaders) == _LEADERS:
                break
        return [*leaders, *others]

    return {cell: sifted(cell) for cell in ranking}
