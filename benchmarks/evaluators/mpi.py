"""Timing candidates on a real MPI library, many to a launch."""

from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial

from algorithms.candidate import Candidate
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import (
    Failure,
    JobLost,
    Outcome,
    Point,
    Sample,
    Source,
    by_launch,
)
from benchmarks.evaluators.session import MachineReport, Session
from benchmarks.installation import Forcing, InstalledMpi
from benchmarks.launch.census import is_another_host, short_names
from benchmarks.launch.commands import WORKER_COMMAND
from benchmarks.launch.deadline import TimeUp
from benchmarks.launch.job import Job, Launch, StartFailed, started
from benchmarks.preload.selector import forcing_own
from topology.errors import TunerError
from topology.placement import Communicator, Shape
from topology.units import counted

# Prepares a launch of this shape with these variables, and clears up after it.
Starter = Callable[[Shape, Mapping[str, str]], AbstractContextManager[Launch]]


class MpiEvaluator:
    def __init__(
        self,
        library: InstalledMpi,
        start: Starter,
        source: Source,
        thread_level: str = "single",
        route_of: Callable[[Point], Hashable] | None = None,
    ) -> None:
        """Take `route_of` only under an export. It says which part of that serves a call."""
        self._route_of = route_of
        self.source = source
        self._library = library
        self._start = start
        self._thread_level = thread_level
        self.patience_s = 15.0  # on top of what a call may be expected to take
        self._session: Session | None = None
        self._startup: Mapping[str, str] = {}
        self._shared: Mapping[str, str] = {}
        self._cleanup = ExitStack()

    def launch_key(self, point: Point) -> Hashable:
        own = self._forcing(point.candidate).startup
        startup = self._shared if own and own.items() <= self._shared.items() else own
        return (point.job_shape, *startup.items()) if startup else None

    @contextmanager
    def sharing_a_launch(self, points: Sequence[Point]) -> Iterator[None]:
        """Start launches with the variables of all these points that agree with earlier ones."""
        before, shared = self._shared, dict(self._shared)
        for candidate in dict.fromkeys(point.candidate for point in points):
            startup = self._forcing(candidate).startup
            if all(shared.get(name, value) == value for name, value in startup.items()):
                shared |= startup
        self._shared = shared
        try:
            yield
        finally:
            self._shared = before

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        failed: set[tuple[Communicator, Candidate]] = set()
        running = (self._session.shape, *self._startup.items()) if self._session else None
        for batch in by_launch(self, points, running):
            startup = dict(
                item for p in batch for item in self._forcing(p.candidate).startup.items()
            )
            if not self._running(batch[0].job_shape, startup):
                startup = {**self._shared, **startup}
            refusal = None
            for point in batch:
                if (point.communicator, point.candidate) in failed:
                    continue
                if not refusal and (refusal := self._refusal_of(point.job_shape, startup)):
                    startup = self._shared = {}
                if refusal and self._forcing(point.candidate).startup:
                    outcomes: Sequence[Outcome] = [Failure(point, refusal.kind, str(refusal))]
                else:
                    outcomes = self._time(point, startup)
                for outcome in outcomes:
                    if isinstance(outcome, Failure):
                        failed.add((point.communicator, point.candidate))
                    yield outcome

    def traffic(self, shape: Shape) -> Session:
        """Return a running job of this shape, valid until the evaluator is next used or closed."""
        return self._session_for(shape, {})

    def handed_over(self) -> AbstractContextManager[tuple[Job, float]] | None:
        """Give up the running job, if there is one, with the time that it took to start."""

        @contextmanager
        def lent(session: Session) -> Iterator[tuple[Job, float]]:
            with closing(self):
                yield session.job, session.start_s

        return lent(self._session) if self._session else None

    def close(self) -> None:
        self._session = None
        self._cleanup.close()

    def _refusal_of(self, shape: Shape, startup: Mapping[str, str]) -> StartFailed | None:
        """Start the ranks, and return the failure if these variables are what prevents it."""
        if startup:
            try:
                self._start_unless_running(shape, startup)
            except StartFailed as error:
                self._session_for(shape, {})
                return error
        return None

    def _time(self, point: Point, startup: Mapping[str, str]) -> Sequence[Outcome]:
        forcing = self._forcing(point.candidate)
        route = self._route_of and self._route_of(point)
        # A rank can die or stall for reasons of its own, so only a repeat is the candidate's fault.
        for _ in range(2):
            session = self._session_for(point.job_shape, startup)
            try:
                times_us = session.collective_us(point, forcing, route)
                return [Sample(point, time_us, session.name) for time_us in times_us]
            except TimeUp:
                if point.candidate.is_default:
                    raise
                self.close()
                return [Failure(point, "hang", "no answer before its step's time was up")]
            except JobLost as error:
                self.close()
                failure = Failure(point, error.kind, str(error))
            if failure.kind == "wrong result":
                break
        if point.candidate.is_default and not self._route_of:
            raise TunerError(
                f"{self._library.name}'s own {point.candidate.collective} failed ({failure.kind}: "
                f"{failure.reason}); run tuner doctor, then the same command to resume"
            )
        return [failure]

    def _forcing(self, candidate: Candidate) -> Forcing:
        return (forcing_own if is_selectors(candidate) else self._library.forcing)(candidate)

    def _running(self, shape: Shape, startup: Mapping[str, str]) -> Session | None:
        """Return the running launch if it has this layout and these variables."""
        fits = self._session and self._session.shape == shape
        return self._session if fits and startup.items() <= self._startup.items() else None

    def _session_for(self, shape: Shape, startup: Mapping[str, str]) -> Session:
        try:
            return self._start_unless_running(shape, startup)
        except StartFailed as error:
            raise TunerError(f"{error}; run tuner doctor") from error

    def _start_unless_running(self, shape: Shape, startup: Mapping[str, str]) -> Session:
        if running := self._running(shape, startup):
            return running
        self.close()
        cores = "own" if self.source.is_real else "shared"
        program = [*WORKER_COMMAND, "serve", self._thread_level, cores]
        prepare, greet = partial(self._start, shape, startup), partial(self._greet, shape)
        session = self._cleanup.enter_context(started(prepare, program, shape.ranks, greet))
        self._session, self._startup = session, startup
        return session

    def _greet(self, shape: Shape, job: Job, launch: Launch, timeout_s: float) -> Session:
        emulation = launch.emulation
        slowdown = emulation.slowdown if emulation else 1.0
        session = Session(job, slowdown, shape, self.patience_s, timeout_s)
        _check_world(session.machines, shape, launch.hosts, self._library)
        if emulation and shape.nodes > 1 and not emulation.bytes_sent():
            raise TunerError(
                f"the traffic of this {self._library.name} bypasses the emulator, which needs TCP; "
                "use MPICH's wheel, real hosts or --backend model"
            )
        return session


def _check_world(
    reports: Sequence[MachineReport], shape: Shape, hosts: Sequence[str], library: InstalledMpi
) -> None:
    if (ranks := sum(len(report.ranks) for report in reports)) != shape.ranks:
        raise TunerError(
            f"the launcher started a world of {ranks} instead of {shape.ranks} ranks; "
            "use this library's mpiexec, or srun with --mpi=pmi2 (tuner doctor tries both)"
        )
    machines = {(report.hostname, report.slurm_name) for report in reports}
    if len(machines) < len(hosts):
        raise TunerError(
            f"the ranks started on {counted(len(machines), 'machine')} instead of {len(hosts)}; "
            "name distinct hosts, and pass {hosts} and {ppn} to any --launcher"
        )
    listed, hostname_of = short_names(hosts), dict[int, str]()
    for report in reports:
        if report.library != str(library):
            raise TunerError(
                f"{report.hostname} loads {report.library}, not {library}; "
                "give all nodes the same environment"
            )
        names = (report.hostname, report.slurm_name)
        first_ranks = {rank // shape.ppn: rank for rank in reversed(report.ranks)} if hosts else {}
        for node, rank in sorted(first_ranks.items()):
            is_apart = hostname_of.setdefault(node, report.hostname) != report.hostname
            if is_another_host(hosts[node], names, listed) or is_apart:
                raise TunerError(
                    f"rank {rank} started on {report.hostname} instead of {hosts[node]}; "
                    f"the launcher must fill the hosts in order, {shape.ppn} to each"
                )
