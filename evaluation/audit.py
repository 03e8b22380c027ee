"""Measures what `tuner audit` finds, what it misses and what it makes up.

    python -m evaluation.audit planted --runs 10   # three cliffs in a site's file, on the testbed
    python -m evaluation.audit sweep FOLDER        # time every candidate of the stock library
    python -m evaluation.audit recall FOLDER       # compare an audit with that sweep
    python -m evaluation.audit confirm             # export, and let a C program time each cliff
    python -m evaluation.audit null --runs 20      # every arm the same, on this machine's cores

All but the last need root and Slurm. The library is the one that mpi4py loads, so MPI4PY_LIBMPI
chooses another. The same command resumes a sweep that was interrupted.
"""

import json
import math
import random
import shlex
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from unittest import mock

import click

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES, takes_one_choice
from algorithms.mpich.terms import ELEMENT_BYTES
from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.session import Session
from benchmarks.installation import Forcing
from benchmarks.worker.conformance.data import PLAIN
from evaluation.testbed_gain import build_timer, in_allocation, launcher_on, run, time_us
from tests.testbed import Testbed, running_testbed
from tests.testbed.forms import FORMS
from topology.example import EXAMPLE_NETWORK
from topology.placement import Shape
from topology.sources import load_topology
from topology.units import format_size, parse_size
from tuner import run_audit
from tuner.clock import Clock
from tuner.cluster.site import open_site
from tuner.export.publish import exported
from tuner.libraries import for_loaded_mpi, open_run
from tuner.library import ENV_SCRIPT, Library
from tuner.pipeline.deliver import claim_folder
from tuner.pipeline.rig import Rig
from tuner.pipeline.search import problem_of
from tuner.pipeline.work import goal_of, working
from tuner.plan import Plan
from tuner.report.summary import label
from tuner.request import Machine, Policy, Request, parse_request
from tuner.search.bench import Bench
from tuner.search.problem import Cell
from tuner.search.rules import between
from tuner.storage.store import Store
from tuner.validation.confirm import speedups_over_default
from tuner.validation.statistics import median_us
from tuning_json.table import Rule

FORM = FORMS["odd"]
SHAPE = Shape(FORM.nodes)
_PLANTED, _LEAST_PLANTED, _PREDICTED_DEPTHS = 3, 2.0, (1.8, 20.0)
_DEEP, _WORTH_RETIMING, _CLOSE = 1.5, 1.35, 1.25
_REPEATS, _MOST_DRAWS = 5, 2000
_RETIMING_S = 60
_TRUTH = "truth.json"
_ANY_RULE = Policy(
    False, assume_commutative=True, assume_contiguous=True, assume_same_datatype=True
)

runs_option = click.option("--runs", default=1)
samples_option = click.option("--samples", default=1, help="Time each candidate this often.")
up_to_option = click.option("--up-to", type=parse_size, default="512K", help="The largest buffer.")
budget_option = click.option("--budget", default="60s")
folder_argument = click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))


@click.group(help=__doc__)
def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


@contextmanager
def _testbed() -> Iterator[tuple[Testbed, Path]]:
    with tempfile.TemporaryDirectory() as scratch, running_testbed(*FORM) as bed:
        yield bed, Path(scratch)


def _audit(bed: Testbed, folder: Path, options: str, setting: str = "") -> dict[str, Any]:
    began = time.monotonic()
    script = f"{setting}\ntuner audit --json {options} || test $? != 2"
    found: dict[str, Any] = json.loads(run(bed, in_allocation(bed, script), folder))
    found["wall_s"] = time.monotonic() - began
    print(
        f"The audit took {found['wall_s']:.0f} s and {found['launches']} timed launches: "
        f"{len(found['cliffs'])} cliffs, and {len(found['unconfirmed'])} not confirmed."
    )
    return found


def _overlapping(found: dict[str, Any], name: str, first: int, last: int) -> list[dict[str, Any]]:
    own = (cliff for cliff in found["cliffs"] if cliff["collective"] == name)
    return [cliff for cliff in own if cliff["min_bytes"] <= last and first <= cliff["max_bytes"]]


def _describe(cliffs: Sequence[dict[str, Any]]) -> str:
    spans = (f"{c['speedup']:.2f}x from {c['min_bytes']} to {c['max_bytes']} B" for c in cliffs)
    return ", ".join(spans) or "MISSED"


def _request(folder: Path, **machine: Any) -> Request:
    layout = ("all", str(SHAPE.nodes), None)
    return parse_request(*layout, None, "1h", 0, folder, False, False, True, None, **machine)


@main.command()
@runs_option
@click.option("--first-seed", default=0)
def planted(runs: int, first_seed: int) -> None:
    """Plant three slow rules in a site's files, and see whether the audit names them."""
    complete = 0
    with _testbed() as (bed, folder):
        build_timer(folder)
        time_under = partial(time_us, bed, "", launcher_on(bed, folder), folder)
        topology = load_topology(bed.state / "topology.conf")
        topology = replace(topology, network=replace(EXAMPLE_NETWORK, links=FORM.links))
        modelled = replace(_request(folder, backend="model"), topology=topology)
        kind, request = for_loaded_mpi(modelled)
        library, _ = kind.survey(request, Store)

        @contextmanager
        def site_files(*rules: Rule) -> Iterator[str]:
            with exported(library, Plan(rules), folder) as site:
                yield f". {shlex.quote(str(site / ENV_SCRIPT))}"

        def depth_of(rule: Rule) -> float:
            name, size = rule.collective, between(rule.min_bytes, rule.max_bytes) // 8 * 8
            with site_files(rule) as setting:
                [slow_us], [stock_us] = (time_under(name, s, 3, [size]) for s in (setting, ""))
            return slow_us / stock_us

        for seed in range(first_seed, first_seed + runs):
            depths = _deep_enough(_slow_rules(library, random.Random(seed)), depth_of)
            with site_files(*depths) as setting:
                found = _audit(bed, folder, "", setting)
            complete += sum(_is_named(found, *each) for each in depths.items()) == _PLANTED
    print(f"All three were found in {complete} of {runs} runs (measured on the testbed).")


def _is_named(found: dict[str, Any], rule: Rule, depth: float) -> bool:
    named = _overlapping(found, rule.collective, rule.min_bytes, rule.max_bytes)
    named = [cliff for cliff in named if cliff["speedup"] >= _DEEP]
    print(
        f"  {rule.collective} from {rule.min_bytes} to {rule.max_bytes} B, "
        f"{depth:.2f}x the stock time: {_describe(named)}"
    )
    return bool(named)


def _deep_enough(rules: Iterable[Rule], depth_of: Callable[[Rule], float]) -> dict[Rule, float]:
    """Return the first rules of different collectives that really take twice the stock time."""
    depths: dict[Rule, float] = {}
    for rule in rules:
        is_new = all(rule.collective != other.collective for other in depths)
        if is_new and (depth := depth_of(rule)) >= _LEAST_PLANTED:
            depths[rule] = depth
        if len(depths) == _PLANTED:
            return depths
    raise SystemExit(f"only {len(depths)} collectives have algorithms that are slow enough")


def _slow_rules(library: Library, draw: random.Random) -> Iterator[Rule]:
    """Draw rules that the model finds slow, each over a factor of 2 to 16 in size."""
    predict_us, (least, most) = library.predictor(library.setup), _PREDICTED_DEPTHS
    assert predict_us
    names = [
        name for name in COLLECTIVES if COLLECTIVES[name].size_key and not takes_one_choice(name)
    ]
    for _ in range(_MOST_DRAWS):
        name, first = draw.choice(names), 8 * round(2 ** draw.uniform(1, 13))
        ends = [Cell(SHAPE, size) for size in (first, first * 2 ** draw.randint(1, 4))]
        if ends[1].size_bytes > library.setup.sizes_of(name)[-1]:
            continue
        offered = [library.candidates(name, cell, _ANY_RULE) for cell in ends]
        slow = [
            candidate
            for candidate, delivery in offered[0].items()
            if delivery is Delivery.FILE and candidate in offered[1] and candidate.algorithm != "nb"
            if all(
                least <= predict_us(point) / predict_us(point.under_default) <= most
                for point in (cell.point(candidate) for cell in ends)
            )
        ]
        if slow:
            yield Rule(draw.choice(slow), SHAPE.nodes, SHAPE.nodes, 1, first, ends[1].size_bytes)


@main.command()
@folder_argument
@samples_option
@up_to_option
def sweep(folder: Path, samples: int, up_to: int) -> None:
    """Time all that `search --selector` could choose, and then the leaders again."""
    with _testbed() as (bed, _):
        _run_inside(bed, "sweep-here", folder, "--samples", samples, "--up-to", up_to)


def _run_inside(bed: Testbed, *words: object) -> None:
    command = shlex.join([sys.executable, "-m", "evaluation.audit", *map(str, words)])
    print(run(bed, in_allocation(bed, command), Path(__file__).parent.parent), end="")


@main.command(hidden=True)
@folder_argument
@samples_option
@up_to_option
def sweep_here(folder: Path, samples: int, up_to: int) -> None:
    kind, request = for_loaded_mpi(replace(_request(folder), most_buffer_bytes=up_to))
    with claim_folder(folder, kind) as store:
        rig = Rig(*kind.survey(request, lambda: store), folder)
        with working(rig, request, goal_of(request), store, None, Clock()) as work:
            problems = [problem_of(work, name) for name in work.collectives]
            cells = [[c.point(each) for each in p.candidates(c)] for p in problems for c in p.cells]
            work.bench.measure({point: samples for points in cells for point in points})
            sizes = list(_best_of_each(work.bench, cells))
            truth = {"cost_s": work.bench.at_s, "points": sum(map(len, cells)), "sizes": sizes}
    (folder / _TRUTH).write_text(json.dumps(truth))


def _best_of_each(bench: Bench, cells: Sequence[Sequence[Point]]) -> Iterator[tuple[object, ...]]:
    """Yield each cell's collective, size, speed-up and choice, from fresh samples of its best."""
    times_us = {point: median_us(samples) for point, samples in bench.samples().items()}
    bests = [min(filter(times_us.__contains__, each), key=times_us.__getitem__) for each in cells]
    leaders = [p for p in bests if times_us[p.under_default] >= _WORTH_RETIMING * times_us[p]]
    gains = speedups_over_default(bench, leaders, "sweep", bench.clock.spent_s + _RETIMING_S)
    for best in bests:
        gain = times_us[best.under_default] / times_us[best]
        gain = gains[best].ratio if best in gains else gain
        yield best.candidate.collective, best.size_bytes, gain, label(best.candidate)


@main.command()
@folder_argument
@runs_option
@budget_option
def recall(folder: Path, runs: int, budget: str) -> None:
    """Count the sweep's cliffs, which are runs of sizes at 1.5x or more, that an audit names."""
    with _testbed() as (bed, scratch):
        for _ in range(runs):
            _print_recall(folder, _audit(bed, scratch, f"--budget {shlex.quote(budget)}"))


def _print_recall(folder: Path, found: dict[str, Any]) -> None:
    truth = json.loads((folder / _TRUTH).read_text())
    groups = groupby(truth["sizes"], lambda size: (size[0], size[2] >= _DEEP))
    cliffs = [list(sizes) for (_, is_deep), sizes in groups if is_deep]
    named = [_overlapping(found, sizes[0][0], sizes[0][1], sizes[-1][1]) for sizes in cliffs]
    for sizes, own in zip(cliffs, named, strict=True):
        name, _, gain, choice = max(sizes, key=lambda size: size[2])
        span = f"{format_size(sizes[0][1])} to {format_size(sizes[-1][1])}"
        print(f"  {name}, {span}, {gain:.2f}x by {choice}: {_describe(own)}")
    deep = [bool(_overlapping(found, s[0], s[1], s[1])) for sizes in cliffs for s in sizes]
    print(
        f"Found {sum(map(bool, named))} of {len(cliffs)} cliffs and {sum(deep)} of their "
        f"{len(deep)} sizes, at {found['wall_s'] / truth['cost_s']:.2f} of the sweep's "
        f"{truth['cost_s']:.0f} s for {truth['points']} calls (measured on the testbed)."
    )


@main.command()
@click.argument("options", nargs=-1)
def confirm(options: Sequence[str]) -> None:
    """Time each cliff's worst size in a C program, and check the results under the export."""
    with _testbed() as (bed, folder):
        build_timer(folder, "-DDOUBLES")  # as the audit has, since defaults go by the count too
        time_under = partial(time_us, bed, "", launcher_on(bed, folder), folder)
        found = _audit(bed, folder, shlex.join(["--out", "out", *options]))
        by_collective, errors = defaultdict[str, list[dict[str, Any]]](list), []
        for cliff in found["cliffs"]:
            by_collective[cliff["collective"]] += [cliff] * cliff["exported"]
        for name, cliffs in filter(lambda item: item[1], by_collective.items()):
            sizes = [cliff["worst_bytes"] or 8 for cliff in cliffs]
            settings = ("", 'eval "$(tuner env out)"')
            times_us = (time_under(name, setting, _REPEATS, sizes) for setting in settings)
            for cliff, default_us, tuned_us in zip(cliffs, *times_us, strict=True):
                errors.append(cliff["speedup"] / (gain := default_us / tuned_us))
                print(f"  {name}, {_describe([cliff])}, {cliff['choice']}: {gain:.2f}x in C")
        _run_inside(bed, "check-here", folder / "out")
    close = sum(abs(math.log(error)) <= math.log(_CLOSE) for error in errors)
    print(
        f"Of {len(found['cliffs'])} cliffs, {len(errors)} were exported, and the C program is "
        f"within 25% on {close} (measured on the testbed)."
    )


@main.command(hidden=True)
@folder_argument
def check_here(folder: Path) -> None:
    """Call every collective from every root, in place and not, in each rule's range and outside."""
    rules = open_run(folder).result.plan.rules
    cases = [
        Case(name, PLAIN, -(-size // ELEMENT_BYTES), root=root, in_place=in_place)
        for name, called in COLLECTIVES.items()
        for size in sorted({8, *(rule.min_bytes for rule in rules if rule.collective == name)})
        for root in range(SHAPE.ranks if called.is_rooted else 1 + called.can_skew)
        for in_place in {False, called.has_in_place}
    ]
    site = open_site(Machine(), [SHAPE])
    if fault := site.first_fault(SHAPE, folder, folder / ENV_SCRIPT, cases):
        raise SystemExit(f"{fault.kind} in {fault.case}: {fault.reason}")
    print(f"Under its {len(rules)} rules, all {len(cases)} calls gave the right result.")


@main.command()
@runs_option
@budget_option
def null(runs: int, budget: str) -> None:
    """Audit this machine while no candidate is really forced, so that any cliff is false."""
    timing = Session.collective_us

    def unforced(session: Session, point: Point, forcing: Forcing, route: Any) -> list[float]:
        default = Candidate(point.candidate.collective)
        return timing(session, replace(point, candidate=default), Forcing(), route)

    clean = 0
    with mock.patch.object(Session, "collective_us", unforced):
        for _ in range(runs):
            found = run_audit(budget=budget)
            clean += not found["cliffs"]
            counts = (len(found[key]) for key in ("cliffs", "unconfirmed"))
            print("{} cliffs and {} not confirmed,".format(*counts), f"{found['spent_s']:.0f} s")
    print(f"{clean} of {runs} runs reported no cliff (measured on real cores).")


if __name__ == "__main__":
    main()
