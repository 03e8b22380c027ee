"""Records, tunes and verifies real applications on the Slurm testbed, with two ranks a node.

    python -m evaluation.applications --lammps LMP --petsc PYTHON --seeds 3 -- --budget 1m

LMP is a LAMMPS built on MPICH, and PYTHON has petsc4py. It needs root and Slurm. What follows `--`
goes to `tuner search`. Exits 1 unless each predicted wall time is within 5% of the measured one,
and the searches of all seeds keep rules for the same heavy calls.
"""

import argparse
import json
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.testbed import Testbed, running_testbed

TARGET_ERROR, HEAVY_SHARE = 0.05, 0.05
_HERE = Path(__file__).absolute().parent
_ENVIRONMENT = {"MPICH_CC": "gcc", "OMP_NUM_THREADS": "1"}
_TIMEOUT_S = 3600
# Each application's arguments, and the lines of its output that must agree.
APPLICATIONS = {
    "lammps": (["-log", "none", "-in", _HERE.parent / "examples/salt.lammps"], r"^ +\d+  .* -\d"),
    "petsc": ([_HERE / "petsc_poisson.py", "-solves", "2"], r"(\d+) iterations"),
}


@dataclass(frozen=True)
class Cluster:
    bed: Testbed
    folder: Path

    def tuner(self, *words: object) -> None:
        line = shlex.join(["tuner", *map(str, words)])
        print(f"$ {line}", flush=True)
        job = f"salloc --quiet -N{len(self.bed.hosts)} --ntasks-per-node=2 {line} 2>&1"
        result = self.bed.run(job, _ENVIRONMENT, self.folder, _TIMEOUT_S)
        print(result.stdout, flush=True)
        if result.returncode:
            raise SystemExit(f"that ended with status {result.returncode}")

    def summary(self, run: str) -> Any:
        return json.loads((self.folder / run / "summary.json").read_text())


def meets_the_targets(cluster: Cluster, name: str, options: argparse.Namespace) -> bool:
    """Search with each seed, verify the first one's export, and print the figures."""
    arguments, agreeing = APPLICATIONS[name]
    launch = ["--", "srun", "--mpi=pmi2", getattr(options, name).absolute(), *arguments]
    runs = [f"{name}-{seed}" for seed in range(options.seeds)]
    cluster.tuner("record", "-o", f"{name}.csv", *launch)
    for seed, run in enumerate(runs):
        flags = ["--out", run, "--seed", seed, *options.search_options]
        cluster.tuner("search", "--calls", f"{name}.csv", *flags)
    cluster.tuner("verify", runs[0], "--runs", options.runs, "--agree", agreeing, *launch)
    summaries = list(map(cluster.summary, runs))
    trial = summaries[0]["trials"][0]
    error = summaries[0]["predicted_wall_seconds"] / trial["wall_tuned_s"] - 1
    heavy = [[c for c in each["calls"] if c["share"] >= HEAVY_SHARE] for each in summaries]
    ruled = [[(c["collective"], c["bytes"]) for c in calls if c["speedup"]] for calls in heavy]
    print(f"{name}: wall time {trial['wall_speedup']:.2f}x (measured), predicted {error:+.1%} off")
    for run, calls in zip(runs, ruled, strict=True):
        print(f"{run}: rules for {len(calls)} of {len(heavy[0])} heavy calls: {calls}")
    return abs(error) <= TARGET_ERROR and all(calls == ruled[0] for calls in ruled)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in APPLICATIONS:
        parser.add_argument(f"--{name}", type=Path, metavar="PROGRAM")
    parser.add_argument("--nodes", type=int, default=5, help="two to a switch, four to a group")
    parser.add_argument("--seeds", type=int, default=1, help="how many searches to make")
    parser.add_argument("--runs", type=int, default=5, help="of the application, each way")
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_args()
    if not (names := [name for name in APPLICATIONS if getattr(options, name)]):
        parser.error("name a program")
    with tempfile.TemporaryDirectory() as scratch, running_testbed(options.nodes, 2, 4) as bed:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        met = [meets_the_targets(Cluster(bed, folder), name, options) for name in names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
