"""Scores the cost model on a real machine's timings of Open MPI's algorithms.

    python -m evaluation.model_on_hardware CELLS.csv PLACEMENT.csv [--json]

CELLS.csv has the columns run, collective, algorithm, origin, nodes, ppn, bytes and median_us.
`bytes` is a rank's larger buffer, and rows count if their origin is `default` or `library`.
PLACEMENT.csv has run, node, group and switch, with each run's nodes numbered in rank order.

Each allocation is predicted with five constants that were fitted to the other allocations alone.
"""

import argparse
import csv
import io
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.cost import CostModel
from algorithms.cost.fabric import Floats
from algorithms.openmpi.catalog import TUNED
from algorithms.openmpi.schedules import schedule_of
from topology.errors import TunerError
from topology.files import read_text
from topology.model import Link, Network, Node, ProtocolStep
from topology.placement import Placement

# The timings may name an algorithm in these ways, and end the name with _ompi.
_ALSO_CALLED = {
    "basic_linear": "linear",
    "binary_tree": "binary",
    "in-order_binary": "in_order",
    "linear_sync": "linear_synch",
    "segmented_ring": "ring_segmented",
    "split_binary_tree": "split_binary",
}
_FORCED_FANOUT = 4  # Open MPI's own, where only the algorithm is forced
_LEAST_BLOCK_BYTES = 4  # a smaller block holds no element
_CONSTANTS = 5
_NUDGE = 1.5  # each constant is raised so much, to find what it adds to each time
_OUTLIER = 0.3  # a larger error in log time counts for less
_PULL = 0.3  # towards the round figures, which settles the constants that no timing shows


@dataclass(frozen=True)
class Cell:
    allocation: tuple[Node, ...]
    placement: Placement
    collective: str
    size_bytes: int
    times_us: dict[Candidate, float]  # of those that the model knows, starting with the default
    best_us: float  # of all


def rows_of(path: Path, **columns: Callable[[str], Any]) -> Iterator[list[Any]]:
    """Yield these columns of each row, each read by its function."""
    reader = csv.DictReader(io.StringIO(read_text(path)), restval="", skipinitialspace=True)
    if missing := [name for name in columns if name not in (reader.fieldnames or ())]:
        raise TunerError(f"{path} has no column {', '.join(missing)}")
    for row in reader:
        try:
            yield [read(row[name].strip()) for name, read in columns.items()]
        except ValueError as error:
            raise TunerError(f"{path}, line {reader.line_num}: {error}") from error


def read_allocations(path: Path) -> dict[str, tuple[Node, ...]]:
    """Return each run's nodes, in rank order."""
    runs: dict[str, dict[int, tuple[str, str]]] = defaultdict(dict)
    for run, node, group, switch in rows_of(path, run=str, node=int, group=str, switch=str):
        runs[run][node] = group, switch
    numbers: dict[object, int] = defaultdict(lambda: len(numbers))
    return {
        run: tuple(Node(str(n), numbers[at[0]], numbers[at]) for n, at in sorted(places.items()))
        for run, places in runs.items()
    }


def candidate_of(collective: str, label: str) -> Candidate | None:
    tuned, name = TUNED[collective], label.removesuffix("_ompi")
    for number, algorithm in enumerate(tuned.algorithms, 1):
        if name in (algorithm.name, _ALSO_CALLED.get(algorithm.name)):
            return tuned.candidate(number, _FORCED_FANOUT)
    return None


def read_cells(path: Path, allocations: dict[str, tuple[Node, ...]]) -> list[Cell]:
    """Return the cells that have a placement, the default and another algorithm."""
    timed: dict[tuple[str, str, int, int, int], dict[str, float]] = defaultdict(dict)
    labels = dict.fromkeys(("run", "collective", "algorithm", "origin"), str)
    rows = rows_of(path, **labels, nodes=int, ppn=int, bytes=int, median_us=float)
    for run, name, algorithm, origin, nodes, ppn, size, time_us in rows:
        if origin in ("default", "library") and time_us > 0:
            label = "" if origin == "default" else algorithm
            timed[run, name, nodes, ppn, size][label] = time_us
    cells = []
    for (run, name, count, each, buffer_bytes), times_us in timed.items():
        allocation = allocations.get(run, ())
        if len(allocation) < count or name not in TUNED.keys() & COLLECTIVES.keys():
            continue
        size_bytes = buffer_bytes // COLLECTIVES[name].buffer_bytes(1, count * each)
        if "" in times_us and len(times_us) > 1 and size_bytes >= _LEAST_BLOCK_BYTES:
            known = {Candidate(name): times_us[""]}
            known |= {c: us for label, us in times_us.items() if (c := candidate_of(name, label))}
            placement = Placement(allocation[:count], each)
            cells.append(
                Cell(allocation, placement, name, size_bytes, known, min(times_us.values()))
            )
    return cells


def network_of(factors: Floats) -> Network:
    """Return a network of round figures, with five of its costs multiplied by these factors."""
    latency, handshake, card, uplinks, sums = factors.tolist()
    return Network(
        links=(
            Link(0.4 * latency, 50_000),
            Link(1.5 * latency, 20_000 / card),
            Link(2.0 * latency, 100_000 / uplinks),
            Link(3.0 * latency, 400_000 / uplinks),
        ),
        send_overhead_us=0.2,
        protocol_steps=(ProtocolStep(8192, 2 * handshake / latency),),
        reduce_bytes_per_us=10_000 / sums,
    )


def predict_us(cells: Sequence[Cell], network: Network) -> list[Floats]:
    """Return each cell's predictions, in the order of its times."""
    predicted = []
    for placement, alike in groupby(cells, lambda cell: cell.placement):
        model = CostModel(network, placement, schedule=partial(schedule_of, placement.shape, False))
        for cell in alike:
            predicted.append(
                np.array([model.predict_us(c, cell.size_bytes) for c in cell.times_us])
            )
    return predicted


def linear_terms(cells: Sequence[Cell]) -> Floats:
    """Return, for each timing, what each factor adds to its prediction, and the rest, over it.

    A prediction is nearly linear in the factors, so fitting need not run the model again.
    """
    trials = 1 + (_NUDGE - 1) * np.eye(_CONSTANTS + 1, _CONSTANTS)
    *raised, usual = (np.concatenate(predict_us(cells, network_of(each))) for each in trials)
    slopes = (np.array(raised) - usual).clip(0) / (_NUDGE - 1)
    terms = np.array([*slopes, (usual - slopes.sum(axis=0)).clip(0)])
    over: Floats = terms / [us for cell in cells for us in cell.times_us.values()]
    return over.T


def fit(terms: Floats) -> Network:
    def errors(logs: Floats) -> Floats:
        return np.concatenate([np.log(terms @ [*np.exp(logs), 1]), _PULL * logs])

    found = least_squares(errors, np.zeros(_CONSTANTS), loss="soft_l1", f_scale=_OUTLIER)
    return network_of(np.exp(found.x))


def scores(predicted: Sequence[tuple[Cell, Floats]]) -> dict[str, float]:
    """Return the regrets, which are geometric means of time over the best, and the median error."""
    timed = [(np.array([*c.times_us.values()]), c.best_us, model_us) for c, model_us in predicted]
    ratios = np.concatenate([model_us / times_us for times_us, _, model_us in timed])
    return {
        "cells": len(timed),
        "regret": geometric_mean(us[model_us.argmin()] / best for us, best, model_us in timed),
        "default_regret": geometric_mean(us[0] / best for us, best, _ in timed),
        "median_error": float(median(np.maximum(ratios, 1 / ratios))),
    }


def evaluate(cells: Sequence[Cell]) -> dict[str, Any]:
    allocations = list(dict.fromkeys(cell.allocation for cell in cells))
    homes = [allocations.index(cell.allocation) for cell in cells]
    terms, of_term = linear_terms(cells), np.repeat(homes, [len(c.times_us) for c in cells])
    predicted: list[tuple[Cell, Floats]] = []
    for home in range(len(allocations)):
        scored = [cell for cell, its in zip(cells, homes, strict=True) if its == home]
        predicted += zip(scored, predict_us(scored, fit(terms[of_term != home])), strict=True)
    network = fit(terms)
    _, card, uplink, _ = network.links
    return {
        **scores(predicted),
        "collectives": {
            name: scores([pair for pair in predicted if pair[0].collective == name])
            for name in sorted({cell.collective for cell in cells})
        },
        "allocations": len(allocations),
        "fitted_to_all": {
            "latency_us": card.latency_us,
            "handshake_latencies": network.protocol_steps[0].extra_latencies,
            "node_bytes_per_us": card.bandwidth_bytes_per_us,
            "uplink_bytes_per_us": uplink.bandwidth_bytes_per_us,
            "reduce_bytes_per_us": network.reduce_bytes_per_us,
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cells", type=Path)
    parser.add_argument("placement", type=Path)
    parser.add_argument("--json", action="store_true")
    asked = parser.parse_args()
    try:
        cells = read_cells(asked.cells, read_allocations(asked.placement))
    except TunerError as error:
        sys.exit(str(error))
    if not cells:
        sys.exit("no cell has a placement, the default and another of Open MPI's algorithms")
    result = evaluate(cells)
    if asked.json:
        print(json.dumps(result))
        return
    print("Predicted against imported times. A regret is a pick's time over the best.")
    rows, fitted = result.pop("collectives"), result.pop("fitted_to_all")
    for name, row in {**rows, "all": result, "fitted to all": fitted}.items():
        print(f"{name}:", ", ".join(f"{key} {round(value, 2):g}" for key, value in row.items()))


if __name__ == "__main__":
    main()
