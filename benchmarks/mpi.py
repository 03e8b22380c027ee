"""Timing candidates on real MPICH, many to a launch."""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from algorithms.candidate import Candidate, Value
from algorithms.cvars import startup_cvars, switchable_cvars
from benchmarks.emulator import Emulation
from benchmarks.evaluator import Failure, JobLost, Outcome, Point, Sample, Source, by_launch
from benchmarks.hostnames import is_another_host, short_names
from benchmarks.job import Job
from benchmarks.library import WORKER_COMMAND, Library
from benchmarks.session import RankReport, Session
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import counted

_START_TIMEOUT_S, _START_S_PER_RANK = 120.0, 0.02


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]  # the launcher's words
    environment: Mapping[str, str]
    hosts: Sequence[str] = ()  # where the ranks must turn up; none for this machine
    emulation: Emulation | None = None


# Prepares a launch of this shape with these CVARs, and clears up after it.
Starter = Callable[[Shape, Mapping[str, Value]], AbstractContextManager[Launch]]


class MpiEvaluator:
    def __init__(
        self,
        library: Library,
        start: Starter,
        source: Source,
        thread_level: str = "single",
    ) -> None:
        self.source = source
        self._library = library
        self._start = start
        self._thread_level = thread_level
        self.patience_s = 15.0  # on top of what a call may be expected to take
        self._session: Session | None = None
        self._startup: Mapping[str, Value] = {}
        self._cleanup = ExitStack()

    def launch_key(self, point: Point) -> Hashable:
        startup = startup_cvars(point.candidate)
        return (point.shape, *startup.items()) if startup else None

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        failed: set[tuple[Shape, Candidate]] = set()
        running = (self._session.shape, *self._startup.items()) if self._session else None
        for batch in by_launch(self, points, running):
            startup = max((startup_cvars(point.candidate) for point in batch), key=len)
            for point in batch:
                if (point.shape, point.candidate) in failed:
                    continue
                for outcome in self._time(point, startup):
                    if isinstance(outcome, Failure):
                        failed.add((point.shape, point.candidate))
                    yield outcome

    def traffic(self, shape: Shape) -> Session:
        """Valid until the evaluator is next used or closed."""
        return self._session_for(shape, {})

    def close(self) -> None:
        self._session = None
        self._cleanup.close()

    def _time(self, point: Point, startup: Mapping[str, Value]) -> Sequence[Outcome]:
        settings = switchable_cvars(point.candidate)
        cvars = {name: self._library.encode(name, value) for name, value in settings.items()}
        # A rank can die or stall for reasons of its own, so only a repeat is the candidate's fault.
        for _ in range(2):
            session = self._session_for(point.shape, startup)
            try:
                return [Sample(point, t, session.name) for t in session.collective_us(point, cvars)]
            except JobLost as error:
                self.close()
                failure = Failure(point, error.kind, str(error))
            if failure.kind == "wrong result":
                break
        if point.candidate.is_default:
            raise TunerError(
                f"MPICH's own {point.candidate.collective} failed ({failure.kind}: "
                f"{failure.reason}); run tuner doctor, then the same command to resume"
            )
        return [failure]

    def _session_for(self, shape: Shape, startup: Mapping[str, Value]) -> Session:
        running = self._session
        if running and running.shape == shape and startup.items() <= self._startup.items():
            return running
        self.close()
        launch = self._cleanup.enter_context(self._start(shape, startup))
        emulation = launch.emulation
        cores = "shared" if emulation else "own"
        command = [*launch.command, *WORKER_COMMAND, "serve", self._thread_level, cores]
        job = Job(command, launch.environment)
        self._cleanup.callback(job.stop)
        slowdown = emulation.slowdown if emulation else 1.0
        start_timeout_s = _START_TIMEOUT_S + _START_S_PER_RANK * shape.ranks
        try:
            session = Session(job, slowdown, shape, self.patience_s, start_timeout_s)
        except JobLost as error:
            raise TunerError(
                f"{launch.command[0]} did not start the ranks: {error}; run tuner doctor"
            ) from error
        _check_world(session.ranks, shape, launch.hosts, self._library)
        if emulation and shape.nodes > 1 and not emulation.bytes_sent():
            raise TunerError(
                "this MPICH's traffic bypasses the emulator, which needs libfabric's tcp provider; "
                "use MPICH's wheel, real hosts or --backend model"
            )
        self._session, self._startup = session, startup
        return session


def _check_world(
    ranks: Sequence[RankReport], shape: Shape, hosts: Sequence[str], library: Library
) -> None:
    if len(ranks) != shape.ranks:
        raise TunerError(
            f"the launcher started a world of {len(ranks)} instead of {shape.ranks} ranks; "
            "use this library's mpiexec, or srun with --mpi=pmi2 (tuner doctor tries both)"
        )
    machines = {(report.hostname, report.slurm_name) for report in ranks}
    if len(machines) < len(hosts):
        raise TunerError(
            f"the ranks started on {counted(len(machines), 'machine')} instead of {len(hosts)}; "
            "name distinct hosts, and pass {hosts} and {ppn} to any --launcher"
        )
    listed = short_names(hosts)
    for report in ranks:
        if report.library != library.release:
            raise TunerError(
                f"{report.hostname} loads MPICH {report.library}, not {library.release}; "
                "give all nodes the same environment"
            )
        if not hosts:
            continue
        expected = hosts[report.rank // shape.ppn]
        names = (report.hostname, report.slurm_name)
        leader = ranks[report.rank - report.rank % shape.ppn]
        if is_another_host(expected, names, listed) or report.hostname != leader.hostname:
            raise TunerError(
                f"rank {report.rank} started on {report.hostname} instead of {expected}; "
                f"the launcher must fill the hosts in order, {shape.ppn} to each"
            )
