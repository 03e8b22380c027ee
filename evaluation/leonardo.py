"""Measures how well the cost model ranks Open MPI's algorithms, on timings from real hardware.

    python -m evaluation.leonardo pico_leonardo.csv

The file is PICO's (HLC-Lab/pico), from Open MPI 4.1.6 on Leonardo. It says nothing of the network
or of where the nodes sat, so the example dragonfly stands in and nothing is fitted.
"""

import argparse
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean, median

from algorithms.candidate import Candidate
from algorithms.cost import CostModel
from algorithms.openmpi.catalog import SEGSIZE
from algorithms.openmpi.schedules import schedule_of
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.replay import read_timings
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.placement import Placement, Shape

_SUFFIX = "_ompi"  # the file's other algorithms are PICO's own
_RENAMED = {
    "binary": "binary_tree",
    "split_binary": "split_binary_tree",
    "ring_segmented": "segmented_ring",
}
_RING_SEGMENT_BYTES = 1 << 20  # the file does not give it; the others are taken to be whole
_CLEAR_RATIO = 1.1


@dataclass(frozen=True)
class Entry:
    candidate: Candidate
    imported_us: float
    predicted_us: float


@cache
def model_of(shape: Shape) -> CostModel:
    placement = Placement(example_dragonfly(shape.nodes).nodes, shape.ppn)
    return CostModel(EXAMPLE_NETWORK, placement, schedule=partial(schedule_of, shape, False))


def as_ours(candidate: Candidate) -> Candidate:
    name = candidate.algorithm.removesuffix(_SUFFIX)
    ours = Candidate(candidate.collective, _RENAMED.get(name, name))
    return ours.with_params(**{SEGSIZE: _RING_SEGMENT_BYTES}) if name == "ring_segmented" else ours


def cells_of(timings: Mapping[Point, Sequence[float]]) -> dict[str, list[list[Entry]]]:
    """Group by collective the cells that timed both the default and another of Open MPI's."""
    cells = defaultdict(list)
    for point, times_us in timings.items():
        if point.candidate.algorithm.endswith(_SUFFIX):
            ours = as_ours(point.candidate)
            predicted_us = model_of(point.shape).predict_us(ours, point.size_bytes)
            entry = Entry(ours, median(times_us), predicted_us)
            cells[ours.collective, point.shape, point.size_bytes].append(entry)
    by_collective = defaultdict(list)
    for (collective, *_), cell in cells.items():
        if len(cell) > 1 and any(entry.candidate.is_default for entry in cell):
            by_collective[collective].append(cell)
    return by_collective


def scores(cells: Sequence[Sequence[Entry]]) -> dict[str, str]:
    pairs = [
        sorted(pair, key=lambda entry: entry.imported_us)
        for cell in cells
        for pair in combinations((e for e in cell if not e.candidate.is_default), 2)
    ]
    clear = [(a, b) for a, b in pairs if b.imported_us > _CLEAR_RATIO * a.imported_us]
    right = sum(a.predicted_us < b.predicted_us for a, b in clear)
    over_best: dict[str, list[float]] = defaultdict(list)
    for cell in cells:
        picks = {
            "the model's pick": [min(cell, key=lambda entry: entry.predicted_us)],
            "Open MPI's default": [entry for entry in cell if entry.candidate.is_default],
            "a random pick": cell,
        }
        best_us = min(entry.imported_us for entry in cell)
        for name, entries in picks.items():
            over_best[name].append(geometric_mean(e.imported_us for e in entries) / best_us)
    return {
        "layouts and sizes": str(len(cells)),
        "pairs over 10% apart, in the right order": f"{right} of {len(clear)}",
        **{f"{name} over the best": f"{geometric_mean(r):.2f}" for name, r in over_best.items()},
        "imported over predicted time, median": (
            f"{median(e.imported_us / e.predicted_us for cell in cells for e in cell):.2f}"
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    for collective, cells in cells_of(read_timings(parser.parse_args().csv)).items():
        print(f"{collective}, predicted against imported times")
        for name, value in scores(cells).items():
            print(f"  {name}: {value}")


if __name__ == "__main__":
    main()
