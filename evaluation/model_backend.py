"""Measures the wall time and peak memory of searches with `--backend model` at scale.

    python evaluation/model_backend.py [COLLECTIVE ...]

Exits 1 if one takes over its limit or 2 GiB. Wall times mean little on a loaded machine.
"""

import os
import subprocess
import sys
import tempfile
import time

from tuner.cli.output import print_table

COLLECTIVES = ("allreduce", "bcast", "reduce")
MOST_MIB = 2048
BUDGET_S = 5
MOST_S = {
    "--nodes 1024 --ppn 64": 30,
    "--nodes 10240 --ppn 8": 60,
    "--nodes 2:1024": 60,
    f"--nodes 1024 --ppn 64 --budget {BUDGET_S}s": 1.15 * BUDGET_S + 5,
    f"--nodes 10240 --ppn 8 --budget {BUDGET_S}s": 1.15 * BUDGET_S + 5,
}


def search(collective: str, flags: str) -> tuple[float, float, float]:
    """Run one search. Return its wall and CPU time in seconds, and its peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tuner", "search", "--backend", "model"]
        command += ["--coll", collective, "--out", folder, *flags.split()]
        began_s = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"the search of {collective} with {flags} failed")
        return time.monotonic() - began_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    rows, missed = [], False
    for collective in sys.argv[1:] or COLLECTIVES:
        for flags, most_s in MOST_S.items():
            wall_s, cpu_s, mib = search(collective, flags)
            missed |= wall_s > most_s or mib > MOST_MIB
            figures = (f"{seconds:.1f}" for seconds in (wall_s, most_s, cpu_s))
            rows.append([collective, flags, *figures, f"{mib:.0f}"])
    print_table(["collective", "flags", "wall s", "limit s", "CPU s", "peak MiB"], rows, "<<>>>>")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
