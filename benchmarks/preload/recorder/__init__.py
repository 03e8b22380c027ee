"""The preloaded library that counts and times a program's collectives, and what it writes."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.preload.intercept import intercepting_library

FOLDER_VARIABLE = "MPI_TUNER_RECORDER_FOLDER"


class Tally(NamedTuple):
    """Added up over all the ranks of a job."""

    collective: str
    size_bytes: int
    ranks: int  # of the communicator; 0 between two groups
    nodes: int
    calls: int
    time_ns: int


@dataclass(frozen=True)
class RecordedJob:
    ranks: int
    nodes: int
    thread_level: str
    library: str
    tallies: tuple[Tally, ...]


def build_recorder(mpicc: Path) -> Path:
    flags = [f'-DFOLDER_VARIABLE="{FOLDER_VARIABLE}"']
    return intercepting_library(Path(__file__).with_name("recorder.c"), mpicc, flags)


def recorded_jobs(folder: Path) -> list[RecordedJob]:
    """One for each MPI_COMM_WORLD that reached MPI_Finalize and wrote its file whole."""
    texts = (os.fsdecode(path.read_bytes()) for path in sorted(folder.glob("job-*")))
    return [_job(text.removesuffix("end")) for text in texts if text.endswith(("\nend", "\0end"))]


def unreadable_library(folder: Path) -> str | None:
    """The program's MPI, if its handles are not those that the recorder was compiled for."""
    path = folder / "other-mpi"
    return os.fsdecode(path.read_bytes()) if path.exists() else None


def _job(text: str) -> RecordedJob:
    heading, rows = text.split("\0")
    ranks, nodes, thread_level, library = heading.split(" ", 3)
    words = map(str.split, rows.splitlines())
    tallies = tuple(Tally(name, *map(int, numbers)) for name, *numbers in words)
    return RecordedJob(int(ranks), int(nodes), thread_level, library, tallies)
