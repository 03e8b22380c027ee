"""Measures what the selector adds to a call that passes through. Exits 1 at 50 ns or more."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import orjson

from algorithms.candidate import Candidate
from benchmarks.launch.launchers import Mpiexec
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.libraries import load_mpich
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from benchmarks.preload.selector import TABLE_VARIABLE, build_selector, format_table
from topology.files import write_whole
from topology.placement import Shape
from tuning_json.table import Rule

TARGET_NS = 50
SHAPE = Shape(1, 2)
RULE_COUNT = 16


def measure(folder: Path) -> subprocess.CompletedProcess[str]:
    library = load_mpich()
    program, table = folder / "selector_overhead", folder / "table"
    source = Path(__file__).with_suffix(".c")
    subprocess.run([library.program("mpicc"), "-O2", "-o", program, source], check=True)
    ring = Candidate("allreduce", "ring")
    starts = [64 << step for step in range(RULE_COUNT)]
    rules = [Rule(ring, 1, SHAPE.nodes, SHAPE.ppn, start, 2 * start - 1) for start in starts]
    write_whole(table, format_table(rules, library))
    empty = shared_library([source], library.program("mpicc"), ["-DEMPTY_ALLREDUCE"])
    os.environ.update(preloading(empty))
    selector = preloading(build_selector(library)) | {TABLE_VARIABLE: str(table)}
    return subprocess.run(
        [*Mpiexec(library.program("mpiexec")).command(SHAPE, []), program],
        env=os.environ | LOOPBACK | selector,
        capture_output=True,
        text=True,
        timeout=120,
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        result = measure(Path(folder))
    if result.returncode or result.stderr:
        sys.exit(result.stdout + result.stderr)
    *rows, switched = [orjson.loads(line) for line in result.stdout.splitlines()]
    if switched["added_ns"] < 2 * min(row["added_ns"] for row in rows):
        sys.exit("a call with a rule cost no more than the others, so the selector was not on")
    print(f"measured: MPI_Allreduce under a table of {RULE_COUNT} rules")
    for row in (*rows, switched):
        print(f"{row['call']:<22} {row['added_ns']:5.1f} ns added")
    return int(max(row["added_ns"] for row in rows) >= TARGET_NS)


if __name__ == "__main__":
    sys.exit(main())
