"""Running a user's launch line under the recorder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from algorithms.mpich.terms import THREAD_LEVELS
from benchmarks.preload import recorder
from benchmarks.preload.loader import preloading
from topology.files import scratch_folder
from tuner.messages import log
from tuner.workload.calls import CallCount, Recording, added_up


@dataclass(frozen=True)
class Tap:
    """One run's environment, and the folder in which its jobs leave their tallies."""

    environment: Mapping[str, str]
    folder: Path

    def recording(self) -> Recording | None:
        """Of all the jobs that the run launched. None if they made no collective call."""
        jobs = [job for job in recorder.recorded_jobs(self.folder) if job.tallies]
        if not jobs:
            return None
        largest = max(jobs, key=lambda job: job.ranks)
        if len({job.library for job in jobs}) > 1:
            log.warning(f"the jobs loaded different MPI libraries; noting {largest.library}")
        calls = added_up(call for job in jobs for call in _calls(job))
        return Recording(
            tuple(sorted(calls, key=lambda call: call.seconds or 0, reverse=True)),
            max((job.thread_level for job in jobs), key=THREAD_LEVELS.index),
            Path(largest.library) if largest.library else None,
            largest.ranks,
            largest.nodes,
        )

    def why_nothing(self) -> str:
        if library := recorder.unreadable_library(self.folder):
            return f"the program's MPI, {library}, has another ABI than the one that mpi4py loads"
        if recorder.recorded_jobs(self.folder):
            return "the program made no collective call"
        return (
            "no job reached MPI_Finalize under the recorder; MPI must be linked dynamically, the "
            f"launcher must pass LD_PRELOAD on, and rank 0 must see {self.folder.parent}"
        )


@contextmanager
def tap(library: Path, inherited: Mapping[str, str], shared_folder: Path) -> Iterator[Tap]:
    """The recorder goes first, so that it also times what a selector does in MPI's place."""
    with scratch_folder(shared_folder) as folder:
        settings = preloading(library, inherited) | {recorder.FOLDER_VARIABLE: str(folder)}
        yield Tap({**inherited, **settings}, folder)


def _calls(job: recorder.RecordedJob) -> Iterator[CallCount]:
    """A call that all the ranks of a communicator make counts once."""
    of_all_ranks = added_up(
        CallCount(t.collective, t.size_bytes, t.calls, t.ranks, t.nodes, t.time_ns / 1e9)
        for t in job.tallies
    )
    for call in of_all_ranks:
        count = max(1, round(call.count / (call.ranks or job.ranks)))
        yield replace(call, count=count, seconds=(call.seconds or 0) / job.ranks)
