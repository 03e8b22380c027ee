"""Measures what the recorder adds to a call. Exits 1 at 100 ns or more."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.libraries import load_mpi
from benchmarks.preload.recorder import build_recorder
from tuner.workload.recording import tap

TARGET_NS = 100
ROUNDS = 3


def times_ns(command: list[str], environment: dict[str, str]) -> dict[str, float]:
    output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    return {call: float(ns) for ns, call in (line.split(" ", 1) for line in output.splitlines())}


def main() -> int:
    library, added_ns = load_mpi(), []
    mpicc, plain = library.program("mpicc"), os.environ | LOOPBACK
    print("measured on one rank: the least time of a call, without and with the recorder")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "recorder_overhead")
        subprocess.run([mpicc, "-O2", "-o", program, Path(__file__).with_suffix(".c")], check=True)
        for level in ("single", "multiple"):
            command = [str(library.program("mpiexec")), "-n", "1", str(program), level]
            with tap(build_recorder(mpicc), plain, Path(folder)) as tapped:
                rounds = [
                    (times_ns(command, plain), times_ns(command, dict(tapped.environment)))
                    for _ in range(ROUNDS)
                ]
                if not tapped.recording():
                    sys.exit(tapped.why_nothing())
            for call, calls in (
                ("allreduce", 1),
                ("barrier", 1),
                ("iallreduce and wait", 2),
                ("send", 1),
            ):
                before, after = (min(pair[side][call] for pair in rounds) for side in (0, 1))
                added_ns.append((after - before) / calls)
                print(
                    f"{level:<9}{call:<20}{before:5.0f}{after:5.0f} ns, {added_ns[-1]:.0f} a call"
                )
    return int(max(added_ns) >= TARGET_NS)


if __name__ == "__main__":
    sys.exit(main())
