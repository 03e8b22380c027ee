"""A result's rows where no launch ran under the exported file."""

from collections.abc import Mapping

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from tuner.plan import Route
from tuner.run import Row
from tuner.search.problem import Cell
from tuner.validation.statistics import Speedup


def row_of(cell: Cell, choice: Candidate, default_us: float, gains: Mapping[Point, Speedup]) -> Row:
    route: Route = "default" if choice.is_default else "file"
    speedup = Speedup(1.0, 1.0, 1.0) if choice.is_default else gains[cell.point(choice)]
    call = (choice.collective, cell.shape, cell.size_bytes)
    return Row(*call, route, choice, default_us, default_us / speedup.ratio, speedup)
