"""Times our algorithms on the Slurm testbed, beside the library's own and the network's bound.

    python -m evaluation.own_algorithms --coll allreduce --form even --sizes 8,24000,1M
    python -m evaluation.own_algorithms --coll bcast,reduce --layout 6x4 --mbit 200 --sizes 1M,4M

One launch times the candidates that a search would offer, the default, and the library's algorithms
that the model likes best. A separate C program then times each side's winners again, with doubles.
It needs root and Slurm. MPI4PY_LIBMPI chooses the library.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import collective
from algorithms.cost import CostModel
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.hierarchical.space import HierarchicalSpace
from algorithms.mpich import cvars
from algorithms.mpich.space import Space
from algorithms.openmpi import space, variables
from algorithms.openmpi.schedules import schedule_of
from algorithms.scaling import segment_bytes
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.mpich import InstalledMpich
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.preload.selector import TABLE_VARIABLE, build_selector, format_own_table
from evaluation.testbed_gain import build_timer
from tests.testbed import running_testbed
from tests.testbed.forms import FORMS
from topology.model import Level, Link, Network
from topology.placement import Placement, Shape
from tuner.cluster.site import Site, open_site
from tuner.report.summary import label
from tuner.request import Machine, parse_sizes
from tuning_json.table import Rule

_OVERHEAD_US, _ACKNOWLEDGED_ABOVE_BYTES = 30, 16_384  # as a search's probe finds them here
# The model favours many short segments, which time the two cores and would flatter our side.
_MOST_SEGMENTS, _LONG_SEGMENT_BYTES = 32, 32 << 10
_TIMEOUT_S = 900


def bound_us(name: str, placement: Placement, network: Network, size_bytes: int) -> float:
    """Return the longest latency, plus the time of a node's link in one direction."""
    called, beyond = collective(name), 1 - 1 / len(placement.nodes)
    share = 1 if called.is_rooted else 2 * beyond if name == "allreduce" else beyond
    bytes_per_us = network.links[Level.SWITCH].bandwidth_bytes_per_us
    link_us = share * called.buffer_bytes(size_bytes, placement.ranks) / bytes_per_us
    farthest = max(placement.level_between(0, rank) for rank in range(placement.ranks))
    return network.links[farthest].latency_us + link_us


def predictions_us(
    site: Site, shape: Shape, network: Network, name: str, size: int, stock: int
) -> dict[Candidate, float]:
    """Return ours, the default, and the `stock` best pairs of an algorithm and a segment."""
    library, placement = site.library, site.placement(shape)
    if isinstance(library, InstalledOpenMpi):
        has_han = library.han_outranks_tuned
        model = CostModel(network, placement, schedule=partial(schedule_of, shape, has_han))
        theirs = space.candidates(name, shape, size, library.version, has_han)
    else:
        assert isinstance(library, InstalledMpich)
        model, offers = CostModel(network, placement), library.offers
        theirs = Space(name, library.version, placement, None, offers=offers).candidates(size)
    predict_us = partial(model.predict_us, size_bytes=size)
    bests: dict[tuple[str, int], Candidate] = {}
    for candidate in sorted(theirs[1:] if stock else [], key=predict_us):
        segment = segment_bytes(candidate, size)
        if segment >= min(size / _MOST_SEGMENTS, _LONG_SEGMENT_BYTES):
            bests.setdefault((candidate.algorithm, segment), candidate)
    ours = HierarchicalSpace(name, placement, network).candidates(size)
    return {c: predict_us(c) for c in (*ours, theirs[0], *list(bests.values())[:stock])}


def forcing_variables(site: Site, candidate: Candidate) -> dict[str, str]:
    if isinstance(site.library, InstalledOpenMpi):
        forced = variables.forcing_variables(candidate, site.library.han_outranks_tuned)
        return {variables.PREFIX + name: str(value) for name, value in forced.items()}
    return {cvars.PREFIX + n: str(value) for n, value in cvars.forcing_cvars(candidate).items()}


def selector_variables(site: Site, shape: Shape, chosen: Mapping[int, Candidate]) -> dict[str, str]:
    table, nodes = Path("selector.txt").absolute(), (shape.nodes, shape.nodes)
    rules = [Rule(c, *nodes, shape.ppn, n, n, delivery=Delivery.PRELOAD) for n, c in chosen.items()]
    table.write_text(format_own_table(rules, site.library))
    preloaded = (
        shutil.copy(build_selector(site.library), Path.cwd()),
        site.environment["LD_PRELOAD"],
    )
    return {TABLE_VARIABLE: str(table), "LD_PRELOAD": " ".join(map(str, preloaded))}


def time_in_c(
    site: Site, shape: Shape, setting: Mapping[str, str], call: Sequence[object]
) -> dict[int, float]:
    with site.launch(shape, setting, Path.cwd()) as launch:
        words = [*launch.command, "./time_collectives", *map(str, call)]
        ended = subprocess.run(
            words, env=launch.environment, capture_output=True, text=True, timeout=_TIMEOUT_S
        )
    if ended.returncode or "selector is off" in ended.stderr:
        raise SystemExit(ended.stdout + ended.stderr)
    rows = [json.loads(line) for line in ended.stdout.splitlines() if line.startswith("{")]
    return {row["bytes"]: row["time_us"] for row in rows}


def race(site: Site, network: Network, asked: argparse.Namespace) -> dict[Point, float]:
    shape = asked.layout
    times_us: dict[Point, float] = {}
    predicted_us = {
        Point(shape, candidate, size): us
        for name in asked.coll
        for size in asked.sizes
        for candidate, us in predictions_us(site, shape, network, name, size, asked.stock).items()
    }
    points = list(predicted_us) * asked.rounds
    with closing(evaluator := site.evaluator(Path.cwd())), evaluator.sharing_a_launch(points):
        for outcome in evaluator.measure(points):
            assert isinstance(outcome, Sample), outcome
            times_us[outcome.point] = min(outcome.time_us, times_us.get(outcome.point, 1e99))
    print("     bytes  measured predicted")
    order = sorted(times_us, key=lambda p: (p.candidate.collective, p.size_bytes, times_us[p]))
    for point in order:
        figures = f"{point.size_bytes:10} {times_us[point]:9.0f} {predicted_us[point]:9.0f}"
        print(figures, point.candidate.collective, label(point.candidate), flush=True)
    return {point: times_us[point] for point in order}


def measure(asked: argparse.Namespace) -> None:
    shape, form = asked.layout, FORMS[asked.form]
    site = open_site(Machine(), [shape])
    if isinstance(site.library, InstalledOpenMpi):  # it refuses to bind more ranks than cores
        site = replace(site, launcher=site.library.mpiexec("none"))
    links = form.links[0], *(Link(delay_us, asked.mbit / 8) for delay_us in form.delays_us)
    network = Network(links, _OVERHEAD_US, acknowledged_above_bytes=_ACKNOWLEDGED_ABOVE_BYTES)
    build_timer(Path.cwd(), "-DDOUBLES")
    ranked = race(site, network, asked)
    for name in asked.coll if asked.repeats else ():
        ours: dict[int, Candidate] = {}
        theirs: dict[int, Candidate] = {}
        for point in (point for point in ranked if point.candidate.collective == name):
            side = ours if is_hierarchical(point.candidate) else theirs
            side.setdefault(point.size_bytes, point.candidate)
        call = name, asked.repeats
        ours_us = time_in_c(site, shape, selector_variables(site, shape, ours), [*call, *ours])
        stock_us: dict[int, float] = {}
        for winner in dict.fromkeys(theirs.values()):
            sizes = [size for size in theirs if theirs[size] == winner]
            stock_us |= time_in_c(site, shape, forcing_variables(site, winner), [*call, *sizes])
        for size, us in ours_us.items():
            print(
                f"{name} {shape} {size} B, measured in C: {us:.0f} us, "
                f"{us / bound_us(name, site.placement(shape), network, size):.2f} of the bound, "
                f"by {label(ours[size])}; stock takes {stock_us[size] / us:.2f} of that, "
                f"by {label(theirs[size])}",
                flush=True,
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--coll", type=lambda text: text.split(","), required=True)
    add("--form", choices=FORMS, default="uneven", help="of the testbed")
    add("--layout", type=lambda text: Shape(*map(int, text.split("x"))), default="16x1")
    add("--mbit", type=int, default=1000)
    add("--sizes", type=parse_sizes, required=True, help="multiples of 8")
    add("--stock", type=int, default=16, help="time so many of the library's candidates")
    add("--rounds", type=int, default=1, help="of the first launch, whose best time counts")
    add("--repeats", type=int, default=3, help="in the C program; 0 leaves it out")
    add("--inside", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.inside:
        measure(asked)
        return 0
    form = FORMS[asked.form]
    with tempfile.TemporaryDirectory() as folder, running_testbed(*form, asked.mbit) as bed:
        path = f"PYTHONPATH={Path(__file__).parent.parent}"
        inside = [sys.executable, "-m", "evaluation.own_algorithms", "--inside", *sys.argv[1:]]
        job = ["salloc", "--quiet", f"-N{asked.layout.nodes}", "--exclusive", *inside]
        words = ["env", path, *bed.words(job)]
        return subprocess.run(words, cwd=folder, timeout=_TIMEOUT_S).returncode


if __name__ == "__main__":
    sys.exit(main())
