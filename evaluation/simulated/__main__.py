"""Times our algorithms and the stock ones under SimGrid, and checks their values.

    apt-get install g++ libsimgrid-dev
    python -m evaluation.simulated --keep FOLDER
    python -m evaluation.simulated --keep FOLDER --layouts 128x8 --sizes 8,32K,1M

A size is that of a rank's larger buffer, which for allgather and its like holds all blocks.
No shared-memory window is opened, so shared_levels runs as levels does.
The status is 1 if an algorithm of ours fails.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median

from algorithms.candidate import Candidate
from algorithms.cost import CostModel
from algorithms.hierarchical.entries import MODES_OF, OWN_ALGORITHMS, SHARED_LEVELS, flaws_in
from algorithms.hierarchical.space import HierarchicalSpace
from evaluation.simulated.machine import NETWORK, bound_us, placement_of
from evaluation.simulated.smpi import Call, Outcome, Smpi, block_bytes
from evaluation.simulated.stock import time_stock
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import format_size, parse_size


@dataclass(frozen=True)
class Cell:
    collective: str
    layout: Shape
    buffer_bytes: int
    bound_us: float
    ours: dict[str, Outcome]  # starting with the model's pick
    stock: dict[str, Outcome]
    predicted_us: dict[str, float]

    @property
    def ours_us(self) -> float:
        return fastest(self.ours)[0]

    @property
    def gain(self) -> float:
        return fastest(self.stock)[0] / self.ours_us


def times_of(outcomes: dict[str, Outcome]) -> dict[str, float]:
    return {name: us for name, us in outcomes.items() if not isinstance(us, str)}


def fastest(outcomes: dict[str, Outcome]) -> tuple[float, str]:
    timed = ((us, name) for name, us in times_of(outcomes).items())
    return min(timed, default=(float("nan"), "none"))


def cells_of(name: str, smpi: Smpi, asked: argparse.Namespace) -> Iterator[Cell]:
    shape, placement = smpi.shape, placement_of(smpi.shape)
    space, model = HierarchicalSpace(name, placement, NETWORK), CostModel(NETWORK, placement)
    buffers = {block_bytes(name, shape, size): size for size in sorted(asked.sizes)}
    given = [c for text in asked.candidate if not any(flaws_in(c := candidate_of(name, text)))]
    predicted_us: dict[Call, float] = {}
    for size in buffers:
        offered = given if asked.candidate else space.candidates(size)
        offered = [c for c in offered if c.algorithm != SHARED_LEVELS]  # SMPI has no window
        all_us = {Call(each, size): model.predict_us(each, size) for each in offered}
        best = sorted(all_us, key=all_us.__getitem__)[: None if given else asked.best or None]
        predicted_us |= {call: all_us[call] for call in best}
    ours, stock = smpi.time(list(predicted_us)), time_stock(name, list(buffers), smpi)
    for size, buffer_bytes in buffers.items():
        calls = {str(call.candidate): call for call in ours if call.size_bytes == size}
        yield Cell(
            collective=name,
            layout=shape,
            buffer_bytes=buffer_bytes,
            bound_us=bound_us(name, shape, size),
            ours={label: ours[call] for label, call in calls.items()},
            stock=stock[size],
            predicted_us={label: predicted_us[call] for label, call in calls.items()},
        )


def candidate_of(name: str, text: str) -> Candidate:
    algorithm, *words = text.split()
    if algorithm not in OWN_ALGORITHMS:
        raise TunerError(f"'{algorithm}' is none of {', '.join(OWN_ALGORITHMS)}")
    pairs = (word.partition("=") for word in words)
    return Candidate.of(name, algorithm, **{k: int(v) if v.isdigit() else v for k, _, v in pairs})


def describe(cell: Cell, is_verbose: bool) -> Iterator[str]:
    (ours_us, ours), (stock_us, stock) = fastest(cell.ours), fastest(cell.stock)
    yield (
        f"{cell.collective} {cell.layout} {format_size(cell.buffer_bytes)}: {ours_us:.1f} us, "
        f"{ours_us / cell.bound_us:.2f} of the bound, by {ours}; "
        f"stock takes {cell.gain:.2f} of that ({stock_us:.1f} us, {stock})"
    )
    for name, outcome in (cell.ours | cell.stock).items():
        predicted = f", predicted {cell.predicted_us[name]:.1f}" if name in cell.ours else ""
        if isinstance(outcome, str):
            yield f"    {name} {outcome}"
        elif is_verbose:
            yield f"    {name}: {outcome:.1f} us{predicted}"


def figures_of(cells: Sequence[Cell]) -> dict[str, float]:
    """Return one collective's figures. Those over several cells are geometric means."""
    errors = [
        max(us / cell.predicted_us[name], cell.predicted_us[name] / us)
        for cell in cells
        for name, us in times_of(cell.ours).items()
    ]
    picks = [next(iter(times_of(cell.ours).values())) / cell.ours_us for cell in cells]
    return {
        **{
            f"ours over the bound, {format_size(size)}": geometric_mean(
                cell.ours_us / cell.bound_us for cell in cells if cell.buffer_bytes == size
            )
            for size in sorted({cell.buffer_bytes for cell in cells})
        },
        "best stock over ours": geometric_mean(cell.gain for cell in cells),
        **{
            f"the same on {layout}": geometric_mean(c.gain for c in cells if c.layout == layout)
            for layout in dict.fromkeys(cell.layout for cell in cells)
        },
        "the same at the worst point": min(cell.gain for cell in cells),
        "the model's error, median": median(errors),
        "the model's error, worst": max(errors),
        "the model's pick over our best, worst": max(picks),
    }


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--coll", type=lambda text: text.split(","), default=list(MODES_OF))
    add(
        "--layouts",
        type=lambda text: [Shape(*map(int, each.split("x"))) for each in text.split(",")],
        default="64x1,100x1,16x8",
    )
    add("--sizes", type=lambda t: list(map(parse_size, t.split(","))), default="8,1K,32K,1M,8M")
    add("--best", type=int, default=3, help="simulate so many of the model's favourites; 0 for all")
    add(
        "--candidate", action="append", default=[], help="simulate this one, as the output names it"
    )
    add("--keep", type=Path, help="keep outcomes here; stock ones outlast changes to our C")
    add(
        "--check-up-to",
        type=parse_size,
        default="32K",
        help="larger calls are timed without values, and their algorithm is checked at this size",
    )
    add("--limit", type=int, default=120, help="processor seconds for each simulation")
    add("--verbose", action="store_true", help="list every algorithm's time")
    add("--json", action="store_true")
    asked = parser.parse_args()
    if not set(asked.coll) <= set(MODES_OF):
        parser.error(f"--coll takes {', '.join(MODES_OF)}")
    return asked


def main() -> int:
    asked, cells = arguments(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = asked.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in asked.coll:
            for shape in asked.layouts:
                smpi = Smpi(shape, folder, asked.check_up_to, asked.limit)
                for cell in cells_of(name, smpi, asked):
                    cells.append(cell)
                    print(*describe(cell, asked.verbose), sep="\n", file=sys.stderr)
    timed = [cell for cell in cells if times_of(cell.ours) and times_of(cell.stock)]
    figures = {
        name: figures_of([cell for cell in timed if cell.collective == name])
        for name in dict.fromkeys(cell.collective for cell in timed)
    }
    if asked.json:
        print(json.dumps({"figures": figures, "cells": list(map(asdict, cells))}))
    else:
        for name, rows in figures.items():
            print(f"{name}, simulated", *(f"  {k}: {v:.2f}" for k, v in rows.items()), sep="\n")
    return not all(cell.ours and times_of(cell.ours) == cell.ours for cell in cells)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TunerError as error:
        sys.exit(str(error))
