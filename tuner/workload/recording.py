"""Running a user's launch line under the recorder, and saving what that counts."""

import signal
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from statistics import fmean
from threading import Event, Thread

from algorithms.mpich.terms import THREAD_LEVELS
from benchmarks.preload import recorder
from benchmarks.preload.loader import forwarding_entries, preloading, put_first
from benchmarks.preload.recorder import RecordedRank
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from tuner.workload.calls import CallCount, Recording, added_up, format_recording
from tuner.workload.lateness import waiting_shares
from tuner.workload.launch import SIGNALLED

Job = Sequence[RecordedRank]  # those of its ranks that had the recorder
_PERIOD_S = 1.0
_REST_PER_WORK = 50  # the tuner may share a core with a rank


@dataclass(frozen=True)
class Tap:
    """One run's environment, and the folder in which its ranks keep their tallies."""

    environment: Mapping[str, str]
    folder: Path
    began_s: float = field(default_factory=time.monotonic)

    def recording(self) -> Recording | None:
        """Return what all the run's jobs have counted so far, or None if that is nothing."""
        wall_s = time.monotonic() - self.began_s
        jobs = recorder.recorded_jobs(self.folder)
        counting = [job for job in jobs if any(rank.tallies for rank in job)]
        if not (calls := added_up(call for job in counting for call in _calls(job))):
            return None
        largest = max(counting, key=lambda job: job[0].job_ranks)
        library, ranks = largest[0].library, largest[0].job_ranks
        return Recording(
            tuple(sorted(calls, key=lambda call: call.seconds or 0, reverse=True)),
            max((rank.thread_level for job in counting for rank in job), key=THREAD_LEVELS.index),
            Path(library) if library else None,
            ranks,
            _nodes(Counter(rank.node for rank in largest), ranks, _seen_shares(largest)),
            " and ".join(self._gaps(jobs)) or None,
            wall_s,
            sum(fmean(rank.other_ns for rank in job) for job in jobs) / 1e9,
        )

    def _gaps(self, jobs: Sequence[Job]) -> Iterator[str]:
        if unfinished := sum(not all(rank.is_finished for rank in job) for job in jobs):
            which = f"{unfinished} of {len(jobs)} launches" if jobs[1:] else "the job"
            yield f"{which} did not reach MPI_Finalize"
        seen, ranks = sum(map(len, jobs)), sum(job[0].job_ranks for job in jobs)
        if seen < ranks:
            yield f"only {seen} of {ranks} ranks were recorded (layouts are estimates)"
        if recorder.unreadable_library(self.folder):
            yield "a launch on an MPI of another ABI was not recorded"

    def libraries(self) -> set[str]:
        return {job[0].library for job in recorder.recorded_jobs(self.folder)}

    def why_nothing(self) -> str:
        if library := recorder.unreadable_library(self.folder):
            return f"the program's MPI, {library}, has another ABI than the one that mpi4py loads"
        if jobs := recorder.recorded_jobs(self.folder):
            return " and ".join(["no collective call was counted", *self._gaps(jobs)])
        return (
            "no job passed MPI_Init under the recorder; MPI must be linked dynamically, the "
            f"launcher must pass LD_PRELOAD on, and the ranks must see {self.folder.parent}"
        )


@contextmanager
def tap(library: Path, inherited: Mapping[str, str], shared_folder: Path) -> Iterator[Tap]:
    """Set up a recording. It is loaded first, so that it also times a selector's algorithms."""
    with scratch_folder(shared_folder) as folder:
        settings = preloading(library, inherited) | {recorder.FOLDER_VARIABLE: str(folder)}
        settings |= put_first(forwarding_entries(settings), inherited)
        yield Tap({**inherited, **settings}, folder)


def _calls(job: Job) -> Iterator[CallCount]:
    """Count a call once for its communicator, going by the member that has counted the most.

    The others' files may be older, or missing.
    """
    job_ranks, shares = job[0].job_ranks, _seen_shares(job)
    members: dict[int, Counter[str]] = defaultdict(Counter)  # by group, and then by node
    made: dict[tuple[int, str], Counter[int]] = defaultdict(Counter)  # calls by rank
    sums: dict[tuple[int, str, int, int], list[int]] = defaultdict(lambda: [0, 0])
    for rank in job:
        for group in {tally.group for tally in rank.tallies}:
            members[group][rank.node] += 1
        for name, size_bytes, group, ranks, calls, time_ns, _ in rank.tallies:
            made[group, name][rank.rank] += calls
            sums[group, name, size_bytes, ranks][0] += calls
            sums[group, name, size_bytes, ranks][1] += time_ns
    scales = {key: max(each.values()) / max(1, each.total()) for key, each in made.items()}
    world, waiting = Counter(rank.node for rank in job), waiting_shares(job)
    nodes = {
        group: _nodes(world if ranks == job_ranks else members[group], ranks, shares)
        for group, ranks in {(key[0], key[3]) for key in sums}
    }
    for (group, name, size_bytes, ranks), (calls, time_ns) in sums.items():
        if calls:
            scale, callers = scales[group, name], ranks or len(made[group, name])
            seconds = time_ns / 1e9 * scale * callers / job_ranks
            count = max(1, round(calls * scale))
            waiting_s = seconds * waiting.get((group, name, size_bytes, ranks), 0)
            yield CallCount(name, size_bytes, count, ranks, nodes[group], seconds, waiting_s)


def _seen_shares(job: Job) -> dict[str, float]:
    """Return the share of each node's ranks that were recorded."""
    seen = Counter(rank.node for rank in job)
    if len(job) == job[0].job_ranks:
        return dict.fromkeys(seen, 1.0)
    return {rank.node: seen[rank.node] / max(seen[rank.node], rank.node_ranks) for rank in job}


def _nodes(seen: Counter[str], ranks: int, shares: Mapping[str, float]) -> int:
    """Return a communicator's nodes, taking those that are not seen to be as full as the rest."""
    if not ranks or seen.total() >= ranks:
        return min(ranks, len(seen))
    on_seen_nodes = sum(members / shares[node] for node, members in seen.items())
    return max(len(seen), round(len(seen) * ranks / on_seen_nodes))


class Keeper:
    """A saver of the recording while its job runs, since the tuner may be killed with the job.

    What may be incomplete is written beside an earlier file, never over it.
    """

    def __init__(self, tapped: Tap, output: Path) -> None:
        self._tapped, self._output = tapped, output
        self._aside = next(path for path in _names_beside(output) if not path.exists())
        self._ended = Event()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save every second or so. From here on, a scheduler's signals do not end the tuner."""
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) != signal.SIG_IGN:
                signal.signal(ending, lambda number, frame: None)
        saver = Thread(target=self._keep_saving)
        saver.start()
        try:
            yield
        finally:
            self._ended.set()
            saver.join()

    def _keep_saving(self) -> None:
        work_s = 0.0
        while not self._ended.wait(max(_PERIOD_S, _REST_PER_WORK * work_s)):
            began = time.thread_time()
            with suppress(OSError, TunerError):  # the last save reports a fault that lasts
                if recording := self._tapped.recording():
                    partial = recording.partial or "the command had not ended"
                    write_whole(self._aside, format_recording(replace(recording, partial=partial)))
            work_s = time.thread_time() - began

    def save(self, status: int) -> tuple[Recording, Path] | None:
        """Write the recording of a command that has ended. Return it and its file, if any."""
        if not (recording := self._tapped.recording()):
            return None
        if status > SIGNALLED and not recording.partial:
            recording = replace(recording, partial=f"the command ended with status {status}")
        path = self._aside if recording.partial or status else self._output
        write_whole(path, format_recording(recording))
        if path != self._aside:
            self._aside.unlink(missing_ok=True)
        return recording, path


def _names_beside(output: Path) -> Iterator[Path]:
    yield output
    yield output.with_stem(f"{output.stem}.partial")
    yield from (output.with_stem(f"{output.stem}.partial-{number}") for number in count(2))
