"""The preloaded library that counts and times a program's collectives, and what it writes."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.preload.intercept import intercepting_library

FOLDER_VARIABLE = "MPI_TUNER_RECORDER_FOLDER"


class Tally(NamedTuple):
    collective: str
    size_bytes: int
    group: int  # the same for communicators of the same ranks
    ranks: int  # of the communicator; 0 between two groups
    calls: int
    time_ns: int
    sample: bytes  # of `struct arrival`


@dataclass(frozen=True)
class RecordedRank:
    start_ns: int
    rank: int
    job_ranks: int
    node_ranks: int  # 0 if the launcher does not tell
    launch: str
    node: str
    thread_level: str
    library: str
    is_finished: bool  # it has reached MPI_Finalize
    ticks_per_s: int
    other_ns: int  # in MPI calls that are not collectives
    tallies: tuple[Tally, ...]

    def arrivals(self, tally: Tally) -> NDArray[np.float64]:
        """Return a line for each sampled call: its key, and the four times of arrivals.h in s."""
        words = np.frombuffer(tally.sample, np.uint32).reshape(-1, 5)
        return np.column_stack([words[:, 0], words[:, 1:].view(np.float32) / self.ticks_per_s])


def build_recorder(mpicc: Path) -> Path:
    flags = [f'-DFOLDER_VARIABLE="{FOLDER_VARIABLE}"', "-pthread"]
    return intercepting_library(Path(__file__).with_name("recorder.c"), mpicc, flags)


def recorded_jobs(folder: Path) -> list[list[RecordedRank]]:
    """Return the ranks that have written so far, by MPI_COMM_WORLD, in the order of their start.

    Where a launcher gives its launches no name, a rank's second start belongs to the second job.
    """
    texts = (os.fsdecode(path.read_bytes()) for path in folder.glob("rank-??????"))
    jobs = defaultdict(list)
    starts: Counter[tuple[str, int, int]] = Counter()
    for each in sorted(map(_rank, filter(None, texts)), key=lambda each: each.start_ns):
        key = (each.launch, each.job_ranks, each.rank)
        starts[key] += 1
        jobs[each.launch, each.job_ranks, starts[key]].append(each)
    return list(jobs.values())


def unreadable_library(folder: Path) -> str | None:
    """Return the program's MPI, if its handles are not those that the recorder was compiled for."""
    path = folder / "other-mpi"
    return os.fsdecode(path.read_bytes()) if path.exists() else None


def _rank(text: str) -> RecordedRank:
    numbers, launch, node, level, library, totals, rows = text.split("\0")
    start_ns, rank, ranks, node_ranks = map(int, numbers.split())
    finished, ticks_per_s, other_ns = map(int, totals.split())
    place = (start_ns, rank, ranks, node_ranks, launch, node, level, library)
    tallies = tuple(map(_tally, rows.splitlines()))
    return RecordedRank(*place, bool(finished), ticks_per_s, other_ns, tallies)


def _tally(line: str) -> Tally:
    name, *numbers, sample = line.split(" ")
    size_bytes, group, ranks, calls, time_ns = map(int, numbers)
    return Tally(name, size_bytes, group, ranks, calls, time_ns, bytes.fromhex(sample))
