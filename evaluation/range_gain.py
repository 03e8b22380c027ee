"""Tunes 2 to 16 nodes of the Slurm testbed once, then times the export in a job of each size.

    python -m evaluation.range_gain -- --budget 6m

It needs root and Slurm. What follows `--` goes to `tuner search`. A job gets the first nodes,
which are scattered, or with --packed those that Slurm chooses.
Exits 1 unless every count gets 85% of the rivals' gain, with no size over 5% slower.
"""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from operator import truediv
from pathlib import Path

from evaluation.testbed_gain import (
    build_timer,
    forcing,
    in_allocation,
    launcher_on,
    plainest,
    run,
    time_us,
)
from tests.testbed import Testbed, running_testbed
from tuner.validation.statistics import geometric_mean

TARGET_SHARE, TARGET_LEAST = 0.85, 0.95
RIVALS = {
    "allreduce": (
        plainest("allreduce", "recursive_multiplying", k=16),
        plainest("allreduce", "tree", tree_type="kary", k=4),
        plainest("allreduce", "k_reduce_scatter_allgather", k=4),
    ),
    "bcast": (
        plainest("bcast", "tree", tree_type="kary", k=16),
        plainest("bcast", "tree", tree_type="kary", k=4),
        plainest("bcast", "pipelined_tree", tree_type="kary", k=2, chunk_size=131072),
    ),
}


def gains(
    time_under: Callable[[str, int], list[float]], collective: str, bed: Testbed
) -> tuple[list[float], float]:
    """Return the export's speed-up at each size, and the mean speed-up of the best rivals."""
    default = time_under("", 5)
    tuned = time_under('eval "$(tuner env tuner-out)"', 5)
    rivals = [time_under(forcing(rival, bed), 3) for rival in RIVALS[collective]]
    best = map(min, default, *rivals)
    return list(map(truediv, default, tuned)), geometric_mean(map(truediv, default, best))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, action="append", help="to time; default: 3 to 16")
    parser.add_argument("--packed", action="store_true", help="let Slurm choose the nodes")
    parser.add_argument("--folder", type=Path, help="keep the run here")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_args()
    is_missed = False
    with tempfile.TemporaryDirectory() as scratch, running_testbed() as bed:
        folder = options.folder or Path(scratch)
        build_timer(folder)
        words = ["--coll", ",".join(RIVALS), "--nodes", "2:16", *options.search_options]
        print(run(bed, in_allocation(bed, f"tuner search {shlex.join(words)}"), folder))
        launcher = launcher_on(bed, folder)
        print("Measured on the testbed: speed-up by size; overall; the rivals'; the share of that")
        for nodes in options.nodes or range(3, 17):
            for collective in RIVALS:
                job = f"-N{nodes}" if options.packed else f"-w {','.join(bed.hosts[:nodes])}"
                time_under = partial(time_us, bed, job, launcher, folder, collective)
                ratios, rivals = gains(time_under, collective, bed)
                overall = geometric_mean(ratios)
                is_missed |= overall < TARGET_SHARE * rivals or min(ratios) < TARGET_LEAST
                figures = " ".join(f"{figure:5.2f}" for figure in (*ratios, overall, rivals))
                print(f"{nodes:2} {collective:<9} {figures} {overall / rivals:5.0%}", flush=True)
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
