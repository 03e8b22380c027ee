"""Checks that times and verdicts hold at microseconds, with two ranks on this idle machine.

    python -m evaluation.microseconds                 # every figure
    python -m evaluation.microseconds --tiny --searches 3 -- --selector

The second opinion is hot_loop.c. What follows `--` goes to the searches.
Exits 1 if a figure misses its target.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.launch.commands import source_script
from benchmarks.libraries import load_mpich
from topology.placement import Shape
from topology.units import format_size
from tuner.clock import Clock
from tuner.cluster.site import open_site
from tuner.export.publish import publish
from tuner.libraries import open_run
from tuner.libraries.mpich.library import Mpich
from tuner.library import ENV_SCRIPT
from tuner.plan import Plan
from tuner.report.summary import label
from tuner.request import Machine
from tuner.search.bench import Bench
from tuner.storage.records import MpichSetup, Row, Setup, Speedup
from tuner.storage.store import Store
from tuner.validation.points import points_to_verify
from tuner.validation.prune import Trial, prune
from tuner.validation.statistics import geometric_mean, is_slower, median_us, speedups
from tuner.validation.verify import put_on_trial
from tuning_json.mpich.builtin import read_builtin
from tuning_json.table import Rule

SHAPE = Shape(1, 2)
SIZES = (*(8 << step for step in range(0, 17, 2)), 1 << 20)
RIVALS = {
    "allreduce": Candidate.of("allreduce", "recursive_doubling", composition="beta"),
    "bcast": Candidate.of("bcast", "binomial", composition="gamma"),
    "reduce": Candidate.of("reduce", "binomial", composition="gamma"),
}
TINY_BYTES = 8
_AGREEMENT = 1.15  # between the tuner's speed-up and C's
_TIMEOUT_S = 600


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        installed = load_mpich()
        self.site = site = open_site(Machine(), [SHAPE], library=installed)
        trees = read_builtin(site.library.path)
        mpich = MpichSetup(installed, Machine(), site.network, site.network, trees, trees)
        self.setup = Setup(site.source, {}, (SHAPE,), SIZES, site.nodes)
        self.library = Mpich(self.setup, mpich)
        self._program = folder / "hot_loop"
        source = Path(__file__).with_name("hot_loop.c")
        mpicc = site.library.program("mpicc")
        subprocess.run([mpicc, "-O2", "-o", self._program, source], check=True, timeout=_TIMEOUT_S)

    def c_us(
        self, collective: str, sizes: Sequence[int], environment: Mapping[str, str] | None = None
    ) -> list[float]:
        launcher = self.site.launcher.command(SHAPE, ())
        command = [*launcher, str(self._program), collective, *map(str, sizes)]
        output = subprocess.check_output(
            command, env=environment or self.site.environment, timeout=_TIMEOUT_S
        )
        return list(map(float, output.split()))

    def c_pairs(
        self, collective: str, sizes: Sequence[int], script: Path, pairs: int
    ) -> Iterator[tuple[list[float], list[float]]]:
        """Yield the C program's times without the export and with it, in alternating launches."""
        exported = source_script(script, self.site.environment)
        for number in range(pairs):
            order = -1 if number % 2 else 1
            times = [self.c_us(collective, sizes, arm) for arm in (None, exported)[::order]]
            default_us, tuned_us = times[::order]
            yield default_us, tuned_us

    def tuner_us(self, points: Sequence[Point], script: Path | None = None) -> list[float]:
        with closing(self.site.evaluator(self.folder, script)) as evaluator:
            outcomes = (evaluator.measure([point]) for point in points)
            return [median_us(o for o in each if isinstance(o, Sample)) for each in outcomes]

    def exported(self, plan: Plan) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        publish(self.library, plan, folder)
        return folder / ENV_SCRIPT

    def trial(self, plan: Plan, script: Path | None, seconds: float) -> Trial:
        """Verify a plan as a search does. With no script, both arms are the same."""
        bench = Bench(self.site.evaluator(self.folder), Store(), Clock())
        points = points_to_verify(self.setup, plan, RIVALS)
        tuned = self.site.evaluator(self.folder, script, lambda point: plan.choice_at(point)[0])
        return put_on_trial(
            plan, points, bench, lambda _: closing(tuned), self.library.reaches, "verify", seconds
        )


def plan_of(*spans: tuple[int, int]) -> Plan:
    rules = (Rule(rival, 1, 1, SHAPE.ppn, *span) for rival in RIVALS.values() for span in spans)
    return Plan(tuple(rules))


def with_range(speedup: Speedup) -> str:
    return f"{speedup.ratio:.3f} ({speedup.low:.3f} to {speedup.high:.3f})"


def tiny(rig: Rig, launches: int) -> bool:
    print(f"{TINY_BYTES} bytes, medians of {launches} launches (target: within 1 us of C)")
    gaps_us = []
    for collective in RIVALS:
        ours, theirs = [], []
        for _ in range(launches):
            ours += rig.tuner_us([Point(SHAPE, Candidate(collective), TINY_BYTES)])
            theirs += rig.c_us(collective, [TINY_BYTES])
        print(f"  {collective:<10} tuner {median(ours):.2f} us, C {median(theirs):.2f} us")
        gaps_us.append(abs(median(ours) - median(theirs)))
    return max(gaps_us) <= 1


def agreement(rig: Rig, rounds: int) -> bool:
    """Time the same export with the tuner and with C in turns, since the machine itself changes."""
    sizes = [4096 << step for step in range(0, 11, 2)]
    script = rig.exported(plan_of((sizes[0], sizes[-1])))
    points = [Point(SHAPE, Candidate(name), size) for name in RIVALS for size in sizes]
    found: dict[Point, list[tuple[float, float]]] = {point: [] for point in points}
    for _ in range(rounds):
        for name in RIVALS:
            own = [point for point in points if point.candidate.collective == name]
            # As in a search, large calls have run before.
            ours = (rig.tuner_us([own[-1], *own], arm)[1:] for arm in (None, script))
            times_us = zip(own, *ours, *next(rig.c_pairs(name, sizes, script, 1)), strict=True)
            for point, default_us, tuned_us, c_default_us, c_tuned_us in times_us:
                found[point].append((default_us / tuned_us, c_default_us / c_tuned_us))
    print(f"Speed-ups of fixed rules, medians of {rounds} rounds (target: within 15% of C's)")
    gaps = []
    for point, pairs in found.items():
        tuner, c = map(median, zip(*pairs, strict=True))
        gaps.append(median(tuner / c for tuner, c in pairs))
        call = f"{point.candidate.collective:<10} {format_size(point.size_bytes):>8}"
        print(f"  {call}  tuner {tuner:.2f}, C {c:.2f}, tuner over C {gaps[-1]:.2f}")
    return _agree(gaps)


def _agree(gaps: Sequence[float]) -> bool:
    """Say how the tuner's speed-ups over C's spread, and whether all are near 1."""
    near = sum(1 / _AGREEMENT <= gap <= _AGREEMENT for gap in gaps)
    if gaps:
        spread = f"{min(gaps):.2f} to {max(gaps):.2f}, typically {geometric_mean(gaps):.2f}"
        print(f"  The tuner's speed-up over C's is {spread}; {near} of {len(gaps)} within 15%")
    return near == len(gaps)


def untouched(rig: Rig, trials: int) -> bool:
    plan = plan_of((SIZES[-2] + 1, SIZES[-1]))
    script = rig.exported(plan)
    by_size: dict[Point, list[float]] = {}
    for _ in range(trials):
        for row, ratios in rig.trial(plan, script, seconds=_TIMEOUT_S).ratios.items():
            if row.route == "default":
                by_size.setdefault(row.point, []).extend(ratios)
    overall = {}
    for collective in RIVALS:
        own = [ratios for p, ratios in by_size.items() if p.candidate.collective == collective]
        overall[collective] = [geometric_mean(pair) for pair in zip(*own, strict=False)]
    print("Untouched sizes under an export (target: within 3% of 1)")
    found = speedups(overall)
    for collective, speedup in found.items():
        print(f"  {collective:<10} {with_range(speedup)}, {len(overall[collective])} pairs")
    singles = [geometric_mean(ratios) for ratios in by_size.values()]
    print(f"  {len(singles)} single sizes: {min(singles):.3f} to {max(singles):.3f}")
    return all(abs(speedup.ratio - 1) <= 0.03 for speedup in found.values())


def false_rules(rig: Rig, trials: int) -> bool:
    plan = plan_of((8, 16), (128, 128), (1024, 4096), (32768, 65536), (SIZES[-1], SIZES[-1]))
    kept = 0
    for _ in range(trials):
        left = prune(plan, rig.trial(plan, None, seconds=4))[0].rules
        kept += sum(
            any(rule.covers(part.collective, SHAPE, part.min_bytes) for part in left)
            for rule in plan.rules
        )
    tried = trials * len(plan.rules)
    print(f"Both arms the same: {kept} of {tried} rules kept (target: at most 1 in 100)")
    return 100 * kept <= tried


def tree(rig: Rig, pairs: int) -> bool:
    plan = plan_of(*((size, 2 * size - 1) for size in SIZES[1:]))
    script = rig.exported(plan)
    rules = len(plan.rules) // len(RIVALS)
    print(f"What {rules} rules for other sizes add to {TINY_BYTES} bytes in C, {pairs} pairs")
    added = []
    for collective in RIVALS:
        launches = rig.c_pairs(collective, [TINY_BYTES], script, pairs)
        low, middle, high = quantiles(1e3 * (after - before) for [before], [after] in launches)
        print(f"  {collective:<10} median {middle:+.0f} ns (quartiles {low:+.0f} to {high:+.0f})")
        added.append(middle)
    return max(added) < 50


def gains_by_c(
    rig: Rig, out: Path, collective: str, pairs: int
) -> Iterator[tuple[Row, Speedup, float]]:
    """Yield each row that has a rule, with C's speed-up and C's time of the default."""
    rows = open_run(out).result.rows
    gains = [row for row in rows if row.route != "default"]
    sizes = [row.size_bytes for row in gains]
    launches = list(rig.c_pairs(collective, sizes, out / ENV_SCRIPT, pairs if gains else 0))
    found = speedups({row: [a[i] / b[i] for a, b in launches] for i, row in enumerate(gains)})
    for index, (row, speedup) in enumerate(found.items()):
        default_us = median(default[index] for default, _ in launches)
        print(
            f"    {format_size(row.size_bytes):>8}  tuner {row.speedup.ratio:.2f} from "
            f"{row.default_us:.3g} us, C {with_range(speedup)} from {default_us:.3g} us, "
            f"by {label(row.choice)}"
        )
        yield row, speedup, default_us


def searches(rig: Rig, count: int, budget: str, pairs: int, options: Sequence[str]) -> bool:
    """Run searches, and count the gains at which the C program does not find the export faster."""
    print(f"{count} searches of {budget}; each exported gain in {pairs} pairs of C launches")
    by_c: list[tuple[Row, Speedup, float]] = []
    for number in range(count):
        collective = list(RIVALS)[number % len(RIVALS)]
        out = rig.folder / f"search-{number}"
        words = f"search --nodes 1 --ppn 2 --coll {collective} --budget {budget} --seed {number}"
        command = [sys.executable, "-m", "tuner", *words.split(), "--sizes=8:4M", f"--out={out}"]
        subprocess.run([*command, *options], check=True, capture_output=True, timeout=_TIMEOUT_S)
        print(f"  {collective}, seed {number}", flush=True)
        by_c += gains_by_c(rig, out, collective, pairs)
    slower = sum(is_slower(speedup) for _, speedup, _ in by_c)
    print(f"  C finds {slower} of {len(by_c)} sizes with a rule slower (target: none)")
    by_c = [each for each in by_c if each[0].speedup.low > 1]
    contradicted = sum(speedup.ratio <= 1 for _, speedup, _ in by_c)
    print(f"  C contradicts {contradicted} of {len(by_c)} gains (target: none)")
    for collective in RIVALS:
        if found := [speedup.ratio for row, speedup, _ in by_c if row.collective == collective]:
            span = f"{min(found):.2f}x to {max(found):.2f}x"
            print(f"  {collective} gains {span} in C, typically {geometric_mean(found):.2f}x")
    # If the two defaults differ, the machine itself has changed, as virtual machines do.
    gaps = [
        row.speedup.ratio / speedup.ratio
        for row, speedup, default_us in by_c
        if 1 / _AGREEMENT <= row.default_us / default_us <= _AGREEMENT
    ]
    print(f"  At {len(gaps)} of them, both took the same time for the default")
    return _agree(gaps) and not (contradicted or slower)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    figures = {
        "tiny": (9, "8 bytes against C, in N launches"),
        "agreement": (9, "the speed-ups of fixed rules against C's, in N rounds"),
        "untouched": (8, "sizes that no rule touches, in N verifications"),
        "false_rules": (20, "rules kept when both arms are the same, in N verifications"),
        "tree": (60, "what a deeper tree costs a tiny call, in N pairs of launches"),
        "searches": (10, "exported gains against C, in N searches"),
    }
    for name, (usual, text) in figures.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=int, nargs="?", const=usual, metavar="N", help=text)
    parser.add_argument("--budget", default="20s", help="of each search")
    parser.add_argument("--pairs", type=int, default=20, help="of C launches after each search")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_args()
    chosen = {name: count for name in figures if (count := getattr(options, name))}
    measure = {"tiny": tiny, "untouched": untouched, "false_rules": false_rules, "tree": tree}
    measure["agreement"] = agreement
    measure["searches"] = partial(
        searches, budget=options.budget, pairs=options.pairs, options=options.search_options
    )
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        print(f"measured: MPICH {rig.site.library.release}, {SHAPE}")
        counts = chosen or {name: usual for name, (usual, _) in figures.items()}
        met = [measure[name](rig, count) for name, count in counts.items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
