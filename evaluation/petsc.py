"""Records, tunes and verifies four PETSc solves on 13 nodes of the Slurm testbed.

    micromamba create -p DIR -c conda-forge petsc4py "mpich>=4.3"
    python -m evaluation.petsc DIR --case cg --case pipecg -- --budget 1m

It needs root and Slurm. What follows `--` goes to `tuner search`. Exits 1 unless rules reach 90% of
each case's tunable time, and plain CG runs 1.5 times as fast.
"""

import argparse
import json
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.testbed import Testbed, running_testbed

NODES = 13
TARGET_REACH, TARGET_SPEEDUP = 0.9, 1.5
CASES = {
    "cg": "-solves 3",
    "blocks": "-ksp_type fcg -pc_type bjacobi -pc_bjacobi_blocks 2 -sub_ksp_type cg",
    "gamg": "-pc_type gamg",
    "pipecg": "-ksp_type pipecg -solves 3",
}
_ENVIRONMENT = {"MPICH_CC": "gcc", "MPIR_CVAR_CH4_NETMOD": "ofi", "OMP_NUM_THREADS": "1"}
_TIMEOUT_S = 3600


def run(bed: Testbed, line: str, folder: Path) -> str:
    print(f"$ {line}", flush=True)
    result = bed.run(f"salloc --quiet -N{NODES} {line}", _ENVIRONMENT, folder, _TIMEOUT_S)
    print(result.stderr + result.stdout, flush=True)
    if result.returncode:
        raise SystemExit(f"that ended with status {result.returncode}")
    return result.stdout


def try_case(
    bed: Testbed, case: str, petsc: Path, runs: int, search_options: Sequence[str], folder: Path
) -> tuple[float, float, float, float]:
    """Return the share of tunable time reached, and the predicted, collective and wall gains."""
    program = [str(petsc / "bin/python"), str(Path(__file__).with_name("petsc_poisson.py"))]
    launch = f"srun --mpi=pmi2 {shlex.join(program)} {CASES[case]}"
    run(bed, f"tuner record -o {case}.csv -- {launch}", folder)
    run(bed, f"tuner search --calls {case}.csv --out {case} {shlex.join(search_options)}", folder)
    trial = json.loads(run(bed, f"tuner verify {case} --json --runs {runs} -- {launch}", folder))
    summary = json.loads((folder / case / "summary.json").read_text())
    reach = summary["reach"] / summary["tunable"]
    return reach, summary["weighted_speedup"], trial["collective_speedup"], trial["wall_speedup"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("petsc", type=Path, help="an environment with petsc4py and MPICH")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--runs", type=int, default=5, help="of the solve, each way")
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch, running_testbed(NODES) as bed:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        petsc = options.petsc.absolute()
        results = {
            case: try_case(bed, case, petsc, options.runs, options.search_options, folder)
            for case in options.case or CASES
        }
    print("case    reach  predicted  collectives   wall  (the last two measured on the testbed)")
    for case, (reach, predicted, collectives, wall) in results.items():
        print(f"{case:<7}{reach:6.0%}{predicted:10.2f}x{collectives:12.2f}x{wall:6.2f}x")
    is_slow = "cg" in results and results["cg"][-1] < TARGET_SPEEDUP
    return int(is_slow or min(result[0] for result in results.values()) < TARGET_REACH)


if __name__ == "__main__":
    sys.exit(main())
