"""Checks that times and verdicts hold at microseconds, with two ranks on this idle machine.

    python -m evaluation.microseconds                 # every figure
    python -m evaluation.microseconds --tiny --searches 3

The second opinion is hot_loop.c. Exits 1 if a figure misses its target.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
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
from tuner.request import Machine
from tuner.search.bench import Bench
from tuner.storage.records import MpichSetup, Row, Setup, Speedup
from tuner.storage.store import Store
from tuner.validation.points import points_to_verify
from tuner.validation.prune import Trial, prune
from tuner.validation.statistics import geometric_mean, median_us, speedups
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
            with closing(rig.site.evaluator()) as evaluator:
                outcomes = evaluator.measure([Point(SHAPE, Candidate(collective), TINY_BYTES)])
                ours.append(median_us(o for o in outcomes if isinstance(o, Sample)))
            theirs += rig.c_us(collective, [TINY_BYTES])
        print(f"  {collective:<10} tuner {median(ours):.2f} us, C {median(theirs):.2f} us")
        gaps_us.append(abs(median(ours) - median(theirs)))
    return max(gaps_us) <= 1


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


def gains_by_c(rig: Rig, out: Path, collective: str, pairs: int) -> list[tuple[Row, Speedup]]:
    """Time with the C program each size at which the search claims that a rule clearly gains."""
    rows = open_run(out).result.rows
    gains = [row for row in rows if row.route != "default" and row.speedup.low > 1]
    sizes = [row.size_bytes for row in gains]
    launches = list(rig.c_pairs(collective, sizes, out / ENV_SCRIPT, pairs if gains else 0))
    found = speedups({row: [a[i] / b[i] for a, b in launches] for i, row in enumerate(gains)})
    for index, (row, speedup) in enumerate(found.items()):
        # If the two defaults differ, the machine itself has changed, as virtual machines do.
        default_us = median(default[index] for default, _ in launches)
        print(
            f"    {format_size(row.size_bytes):>8}  tuner {row.speedup.ratio:.2f} from "
            f"{row.default_us:.3g} us, C {with_range(speedup)} from {default_us:.3g} us"
        )
    return list(found.items())


def searches(rig: Rig, count: int, budget: str, pairs: int) -> bool:
    """Run searches, and count the gains at which the C program does not find the export faster."""
    print(f"{count} searches of {budget}; each exported gain in {pairs} pairs of C launches")
    by_c: list[tuple[Row, Speedup]] = []
    for number in range(count):
        collective = list(RIVALS)[number % len(RIVALS)]
        out = rig.folder / f"search-{number}"
        words = f"search --nodes 1 --ppn 2 --coll {collective} --budget {budget} --seed {number}"
        command = [sys.executable, "-m", "tuner", *words.split(), "--out", str(out)]
        subprocess.run(command, check=True, capture_output=True, timeout=_TIMEOUT_S)
        print(f"  {collective}, seed {number}", flush=True)
        by_c += gains_by_c(rig, out, collective, pairs)
    contradicted = sum(speedup.ratio <= 1 for _, speedup in by_c)
    print(f"  C contradicts {contradicted} of {len(by_c)} gains (target: none)")
    for collective in RIVALS:
        if found := [speedup.ratio for row, speedup in by_c if row.collective == collective]:
            span = f"{min(found):.2f}x to {max(found):.2f}x"
            print(f"  {collective} gains {span} in C, typically {geometric_mean(found):.2f}x")
    return not contradicted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    figures = {
        "tiny": (9, "8 bytes against C, in N launches"),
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
    options = parser.parse_args()
    chosen = {name: count for name in figures if (count := getattr(options, name))}
    measure = {"tiny": tiny, "untouched": untouched, "false_rules": false_rules, "tree": tree}
    measure["searches"] = lambda rig, count: searches(rig, count, options.budget, options.pairs)
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        print(f"measured: MPICH {rig.site.library.release}, {SHAPE}")
        counts = chosen or {name: usual for name, (usual, _) in figures.items()}
        met = [measure[name](rig, count) for name, count in counts.items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
