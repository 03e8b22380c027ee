"""What a run measured near one call."""

from dataclasses import dataclass

from algorithms.candidate import Delivery
from benchmarks.evaluators.interface import Source
from topology.placement import Shape
from tuner.run import Run
from tuner.storage.records import Row
from tuning_json.table import Rule


@dataclass(frozen=True)
class Evidence:
    route: Delivery
    rule: Rule | None
    source: Source
    verified: bool
    rows: tuple[Row, ...]  # at the call's size and node count, or else on either side


def nearest_rows(run: Run, collective: str, shape: Shape, size_bytes: int) -> tuple[Row, ...]:
    alike = [r for r in run.result.rows if (r.collective, r.shape.ppn) == (collective, shape.ppn)]
    node_counts = _around({row.shape.nodes for row in alike}, shape.nodes)
    sizes = _around({row.size_bytes for row in alike}, size_bytes)
    return tuple(r for r in alike if r.shape.nodes in node_counts and r.size_bytes in sizes)


def _around(measured: set[int], value: int) -> set[int]:
    """Return the value if it was measured, or else its two neighbours if it has both."""
    below, above = ([m for m in measured if m <= value], [m for m in measured if m >= value])
    return {max(below), min(above)} if below and above else set()
