"""Compares `tuner extend` from 6 nodes to 24 with a full search on 24, on the in-order testbed.

    python -m evaluation.extend_gain
    python -m evaluation.extend_gain --folder kept --full-budget 5m -- --selector

It needs root and Slurm. What follows `--` goes to both searches, and MPI4PY_LIBMPI chooses another
library. A separate C program times both exports. It exits with 1 if the extension has less than 90%
of the full search's speed-up for a collective, or is under 0.95 of the default at a size. Launches
differ by more than that, so a size that reads lower gets two more of each kind, and their median.
"""

import argparse
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median

from evaluation.testbed_gain import build_timer, in_allocation, launcher_on, report, run, time_us
from tests.testbed import running_testbed
from tests.testbed.forms import Form, sizes_of
from tuner.request import parse_collectives
from tuner.validation.statistics import geometric_mean

FORM, FEW_NODES = Form(24, 4, 8, (500, 2000, 8000), 0), 6
LEAST_SHARE, LEAST_AT_A_SIZE = 0.9, 0.95
_REPEATS = 5
_SETTINGS = ("", 'eval "$(tuner env extended)"', 'eval "$(tuner env full)"')


def columns_us(time_under: Callable[..., list[float]], sizes: Sequence[int]) -> list[list[float]]:
    """Return each size's time by default, with the extension, and with the full search."""
    default, extended, _ = columns = [time_under(setting) for setting in _SETTINGS]
    for index, size in enumerate(sizes):
        if default[index] < LEAST_AT_A_SIZE * extended[index]:
            again = [[time_under(each, sizes=[size])[0] for each in _SETTINGS] for _ in range(2)]
            for column, *times_us in zip(columns, *again, strict=True):
                column[index] = median([column[index], *times_us])
    return columns


def is_on_target(default: list[float], extended: list[float], full: list[float]) -> bool:
    share = geometric_mean(map(truediv, full, extended))
    least = min(map(truediv, default, extended))
    print(f"The extension has {share:.0%} of the full speed-up, and {least:.2f} at its worst size.")
    return share >= LEAST_SHARE and least >= LEAST_AT_A_SIZE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coll", default="allreduce,bcast,reduce")
    parser.add_argument("--budget", default="20s", help="of the extension")
    parser.add_argument("--small-budget", default="45s")
    parser.add_argument("--full-budget", default="3m")
    parser.add_argument("--folder", type=Path, help="keep the searches here, and reuse them")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_args()
    searches = {
        "small": (FEW_NODES, options.small_budget),
        "full": (FORM.nodes, options.full_budget),
    }
    with tempfile.TemporaryDirectory() as scratch, running_testbed(*FORM) as bed:
        build_timer(folder := options.folder or Path(scratch))
        for name, (nodes, budget) in searches.items():
            if not (folder / name / "summary.json").exists():
                words = ["--coll", options.coll, "--sizes", "8:1M", "--budget", budget]
                words += ["--nodes", str(nodes), "--out", name, *options.search_options]
                run(
                    bed,
                    in_allocation(bed, f"tuner search {shlex.join(words)}", f"-N{nodes}"),
                    folder,
                )
        shutil.rmtree(folder / "extended", ignore_errors=True)
        began, script = (
            time.monotonic(),
            f"tuner extend small --out extended --budget {options.budget}",
        )
        print(run(bed, in_allocation(bed, f"{script} 2>&1"), folder))
        print(f"The extension took {time.monotonic() - began:.1f} s.")
        launcher, verdicts = launcher_on(bed, folder), []
        for collective in parse_collectives(options.coll):
            time_under = partial(time_us, bed, "", launcher, folder, collective, repeats=_REPEATS)
            print(f"\n{collective}, measured: speed-up at {sizes_of(collective)} B, and overall")
            default, extended, full = columns_us(time_under, sizes_of(collective))
            report(default, {"extended": extended, "full": full})
            verdicts.append(is_on_target(default, extended, full))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
