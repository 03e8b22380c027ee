"""Measures how well the cost model, after a quick probe, predicts and ranks real collectives.

Run it inside an allocation:  salloc -N12 python evaluation/model_accuracy.py --json
"""

import random
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from statistics import geometric_mean, median

import click
import orjson

from algorithms.candidate import Candidate
from algorithms.cost import CostModel
from algorithms.mpich.catalog import algorithms_for
from algorithms.mpich.terms import Version
from algorithms.schedules import Scheduler
from benchmarks.evaluators.interface import Evaluator, Point, Sample
from benchmarks.libraries import load_mpich
from topology.model import Network
from topology.placement import Placement, Shape
from tuner.cluster.probe import fit_network
from tuner.cluster.site import open_site
from tuner.request import Machine

COLLECTIVES = ("allreduce", "bcast", "reduce")
SIZES_BYTES = (8, 1000, 24_000, 200_000, 1_048_576)
TOP = 5
SLOWEST_US = 2e6  # calls predicted to take longer are left out, to spare the allocation

Cell = tuple[str, int]  # collective, size in bytes
Samples = dict[Point, list[float]]


@dataclass(frozen=True)
class Row:
    candidate: Candidate
    size_bytes: int
    predicted_us: float
    measured_us: float

    @property
    def error(self) -> float:
        return abs(self.predicted_us / self.measured_us - 1)


def draw_candidates(collective: str, version: Version, trees: int, seed: int) -> list[Candidate]:
    """Draw a few settings of each algorithm at random, and `trees` of those with a tree type."""
    draw = random.Random(seed)
    plain, with_tree = [], []
    for algorithm in algorithms_for(collective, version):
        names = [parameter.name for parameter in algorithm.parameters]
        settings = [
            Candidate.of(collective, algorithm.name, **dict(zip(names, values, strict=True)))
            for values in product(*(parameter.values for parameter in algorithm.parameters))
        ]
        if "tree_type" in names:
            with_tree += settings
        else:
            plain += draw.sample(settings, min(4, len(settings)))
    return plain + draw.sample(with_tree, min(trees, len(with_tree)))


def distinct_points(
    candidates: Sequence[Candidate], placement: Placement, network: Network
) -> list[Point]:
    """Keep one point for each schedule. Without a handshake, it matters not when receives post."""
    scheduler = Scheduler(placement)
    points: dict[Hashable, Point] = {}
    for candidate, size_bytes in product(candidates, SIZES_BYTES):
        batches = tuple(
            (tuple(messages), manner.sends, network.protocol_steps and manner.receives)
            for step in scheduler.schedule(candidate, size_bytes)
            for messages, manner in step.batches()
        )
        point = Point(placement.shape, candidate, size_bytes)
        points.setdefault((candidate.collective, size_bytes, batches), point)
    return list(points.values())


def measure(evaluator: Evaluator, points: Sequence[Point], samples: Samples) -> None:
    for outcome in evaluator.measure(points):
        if isinstance(outcome, Sample):
            samples.setdefault(outcome.point, []).append(outcome.time_us)
        else:
            click.echo(f"{outcome.point.candidate}: {outcome.kind}", err=True)


def by_cell(samples: Samples, model: CostModel) -> dict[Cell, list[Row]]:
    """Return each cell's rows, the model's favourite first. The fastest sample is the time."""
    cells: dict[Cell, list[Row]] = defaultdict(list)
    for point, times_us in samples.items():
        predicted_us = model.predict_us(point.candidate, point.size_bytes)
        row = Row(point.candidate, point.size_bytes, predicted_us, min(times_us))
        cells[point.candidate.collective, point.size_bytes].append(row)
    return {cell: sorted(rows, key=lambda row: row.predicted_us) for cell, rows in cells.items()}


def figures(cells: Mapping[Cell, Sequence[Row]]) -> dict[str, float]:
    errors = sorted(row.error for rows in cells.values() for row in rows)
    regrets = [
        min(row.measured_us for row in rows[:TOP]) / min(row.measured_us for row in rows)
        for rows in cells.values()
    ]
    return {
        "schedules": len(errors),
        "sizes": len(cells),
        "median_error": median(errors),
        "error_at_90_percent": errors[len(errors) * 9 // 10],
        "best_in_top_five": regrets.count(1.0) / len(regrets),
        "top_five_regret": geometric_mean(regrets),
        "worst_top_five_regret": max(regrets),
    }


@click.command(help=__doc__)
@click.option("--trees", default=40, help="Tree candidates for each collective.")
@click.option("--seed", default=0)
@click.option("--json", "as_json", is_flag=True, help="Also print the network and every row.")
def main(trees: int, seed: int, as_json: bool) -> None:
    mpich = load_mpich()
    site = open_site(Machine(backend="mpi"), (), library=mpich)
    placement = site.placement(Shape(len(site.nodes)))
    samples: Samples = {}
    with closing(site.evaluator()) as evaluator:
        traffic = evaluator.traffic(placement.shape)
        began_s = time.monotonic()
        network = fit_network(traffic, placement, quick=True)
        probe_s = time.monotonic() - began_s
        model = CostModel(network, placement)
        version = mpich.version
        candidates = [c for n in COLLECTIVES for c in draw_candidates(n, version, trees, seed)]
        points = [
            point
            for point in distinct_points(candidates, placement, network)
            if model.predict_us(point.candidate, point.size_bytes) < SLOWEST_US
        ]
        click.echo(f"probed {network}; timing {len(points)} calls", err=True)
        measure(evaluator, points, samples)
        # The true best is settled by more samples of all that came near it.
        close = [
            Point(placement.shape, row.candidate, row.size_bytes)
            for rows in by_cell(samples, model).values()
            for row in rows
            if row in rows[:TOP] or row.measured_us < 1.15 * min(r.measured_us for r in rows)
        ]
        measure(evaluator, close * 2, samples)
    cells = by_cell(samples, model)
    result = figures(cells) | {"probe_s": probe_s}
    if as_json:
        rows = [row for rows in cells.values() for row in rows]
        detail = {"source": site.source, "network": network, "nodes": placement.nodes, "rows": rows}
        click.echo(orjson.dumps(result | detail))
        return
    click.echo(f"predicted against {site.source}, {placement.shape}")
    for name, value in result.items():
        click.echo(f"{name:<24}{value:.4g}")


if __name__ == "__main__":
    main()
