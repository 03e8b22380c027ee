"""Replays the shortlist and the race of `tuner extend` on public timings of large machines.

    python evaluation/carry.py CELLS.csv [--json]

CELLS.csv has a row for each run, algorithm and size, with the columns run, collective, algorithm,
origin (`default` for the library's own choice), nodes, ppn, bytes, p10_us, median_us and p90_us.

A cell is one run's collective, layout and size, with the default and two other algorithms or more.
A pair is a cell of at most 64 nodes, and one of 4 to 32 times as many that is otherwise the same.
Each call is drawn from its row's deciles, and a choice is judged by the large cell's medians. The
cost model does not know these algorithms, so the shortlist has the small cell's samples alone.
Each cell is decided by itself, also where a file could take only one choice for all sizes.
"""

import argparse
import csv
import json
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from statistics import NormalDist, fmean
from typing import NamedTuple

from algorithms.candidate import DEFAULT, Candidate, Delivery
from benchmarks.evaluators.interface import Sample
from benchmarks.evaluators.replay import ReplayEvaluator
from topology.model import Node
from topology.placement import Placement, Shape
from tuner.clock import EXTENDING_BUDGET_S, Clock
from tuner.extend.contest import Contest
from tuner.extend.heat import race_all
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.carry import Carrier, Evidence, times_of
from tuner.search.problem import Cell, Problem
from tuner.storage.store import Store
from tuner.validation.statistics import geometric_mean

_NAME = "allreduce"  # which stands for any collective that is decided size by size
_MOST_SMALL_NODES, _LEAST_GROWTH, _MOST_GROWTH = 64, 4, 32
_SEARCH_SAMPLES, _DRAWS, _SEEDS = 3, 64, 5
_BEHIND = 1.1
_DECILE = NormalDist().inv_cdf(0.9)


class Deciles(NamedTuple):
    p10_us: float
    median_us: float
    p90_us: float

    def draw(self, chance: random.Random) -> float:
        """Draw a time whose logarithm is normal, with a width of its own on either side."""
        deviation = chance.gauss()
        decile_us = self.p90_us if deviation > 0 else self.p10_us
        return self.median_us * math.exp(
            abs(deviation) / _DECILE * math.log(decile_us / self.median_us)
        )


class Timed(NamedTuple):
    collective: str
    cell: Cell
    deciles: Mapping[Candidate, Deciles]


def read_cells(path: Path) -> list[Timed]:
    found: dict[tuple[str, str, Cell], dict[Candidate, Deciles]] = defaultdict(dict)
    with path.open(encoding="utf-8-sig", newline="") as stream:
        for row in csv.DictReader(stream):
            cell = Cell(Shape(int(row["nodes"]), int(row["ppn"])), int(row["bytes"]))
            candidate = Candidate(_NAME, DEFAULT if row["origin"] == DEFAULT else row["algorithm"])
            deciles = Deciles(*(float(row[column]) for column in Deciles._fields))
            found[row["run"], row["collective"], cell][candidate] = deciles
    return [
        Timed(collective, cell, deciles)
        for (_, collective, cell), deciles in found.items()
        if Candidate(_NAME) in deciles and len(deciles) > 2
    ]


def pairs_of(cells: list[Timed]) -> Iterator[tuple[Timed, Timed]]:
    def kind(timed: Timed) -> object:
        return timed.collective, timed.cell.shape.ppn, timed.cell.size_bytes

    for small, large in product(cells, cells):
        few, many = small.cell.shape.nodes, large.cell.shape.nodes
        is_larger = _LEAST_GROWTH * few <= many <= _MOST_GROWTH * few
        if few <= _MOST_SMALL_NODES and is_larger and kind(small) == kind(large):
            yield small, large


def extended(small: Timed, large: Timed, seed: int) -> tuple[Candidate, int]:
    """Return what the large job would export, and how many rivals of the default it timed."""

    def placement(shape: Shape) -> Placement:
        return Placement(tuple(Node(f"n{i}", 0, 0) for i in range(shape.nodes)), shape.ppn)

    chance, cell = random.Random(seed), large.cell
    samples = [
        Sample(small.cell.point(candidate), deciles.draw(chance), "search")
        for candidate, deciles in small.deciles.items()
        for _ in range(_SEARCH_SAMPLES)
    ]
    offered = dict.fromkeys(large.deciles, Delivery.FILE)
    problem = Problem(Candidate(_NAME), (cell,), lambda _: offered)
    carrier = Carrier(
        problem, placement(cell.shape), Evidence(times_of(samples, _NAME), {}, placement)
    )
    timings = {
        cell.point(candidate): [deciles.draw(chance) for _ in range(_DRAWS)]
        for candidate, deciles in large.deciles.items()
    }
    evaluator = ReplayEvaluator(timings, seed)
    clock = Clock(lambda: 0.0)
    with clock.running(EXTENDING_BUDGET_S):
        bench = Bench(evaluator, Store(), clock)
        heat = race_all([Contest(carrier, carrier.shortlists())], bench, may_lengthen=False)
    return heat.plan(Plan()).choice(_NAME, cell.shape, cell.size_bytes)[1], len(heat.raced)


def replayed(path: Path) -> dict[str, float]:
    pairs = list(pairs_of(read_cells(path)))
    if not pairs:
        raise SystemExit(f"{path} has no pair of a small and a large cell")
    regrets, default_regrets, rivals = [], [], []
    for seed, (small, large) in enumerate(pairs * _SEEDS):
        choice, timed = extended(small, large, seed)
        best_us = min(deciles.median_us for deciles in large.deciles.values())
        regrets.append(large.deciles[choice].median_us / best_us)
        default_regrets.append(large.deciles[Candidate(_NAME)].median_us / best_us)
        rivals.append(timed)
    behind = (
        own >= _BEHIND * default for own, default in zip(regrets, default_regrets, strict=True)
    )
    return {
        "pairs": len(pairs),
        "regret": geometric_mean(regrets),
        "default_regret": geometric_mean(default_regrets),
        "worse_share": fmean(behind),
        "candidates": max(rivals),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    found = replayed(options.cells)
    if options.json:
        print(json.dumps({"source": "imported", **found}))
        return
    print(
        "{pairs} pairs of imported times: regret {regret:.3f}, and {default_regret:.3f} for the "
        "default. {worse_share:.1%} are 10% or more behind the default, and at most {candidates} "
        "candidates were timed beside it.".format(**found)
    )


if __name__ == "__main__":
    main()
