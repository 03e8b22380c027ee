"""The orders that every rank carries out together. Each returns that rank's report."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mpi4py import MPI

from benchmarks.worker.operations import Action, Buffers
from benchmarks.worker.team import Team
from benchmarks.worker.tool_interface import ControlVariables, library_path


class Timing(NamedTuple):
    """Relative to the agreed start."""

    ready_s: float
    started_s: float
    finished_s: float
    is_right: bool


class Rank:
    def __init__(self, shares_cores: bool) -> None:
        self.team = Team(MPI.COMM_WORLD, shares_cores)
        self._cvars = ControlVariables(library_path(MPI.__file__))
        self._buffers = Buffers(MPI.COMM_WORLD, 0)

    def obey(self, order: tuple[str, dict[str, Any]]) -> list[Any]:
        name, arguments = order
        return self.team.collect(getattr(self, name)(**arguments))

    def introduce(self) -> dict[str, Any]:
        return {
            "rank": self.team.rank,
            "hostname": os.uname().nodename,
            "slurm_name": os.environ.get("SLURMD_NODENAME", ""),
            "library": MPI.Get_library_version().partition("\n")[0].split()[-1],
            "cores": os.cpu_count() or 1,
            "work_s": min(_time_fixed_work() for _ in range(5)),
        }

    def synchronise(self) -> None:
        self.team.synchronise()

    def reserve(self, size_bytes: int) -> None:
        self._buffers = Buffers(MPI.COMM_WORLD, size_bytes)

    def switch(self, cvars: Mapping[str, int]) -> None:
        self._cvars.switch_to(cvars)

    def collective(
        self, name: str, size_bytes: int, root: int, cvars: Mapping[str, int], **schedule: float
    ) -> Timing:
        self.switch(cvars)
        timing = self._time(self._buffers.collective(name, size_bytes, root), **schedule)
        is_right = self._buffers.is_right(name, size_bytes, root)
        self._buffers.clear(size_bytes)
        return timing._replace(is_right=is_right)

    def burst(
        self, messages: Sequence[Sequence[int]], size_bytes: int, **schedule: float
    ) -> Timing:
        return self._time(self._buffers.burst(messages, size_bytes), **schedule)

    def ping(self, pairs: Sequence[Sequence[int]], size_bytes: int) -> dict[int, float]:
        """All ranks keep the pairs' order, so those that share a rank take turns."""
        times_s = {}
        for index, (first, second) in enumerate(pairs):
            if self.team.rank == first:
                times_s[index] = self._buffers.ping_s(second, size_bytes)
            elif self.team.rank == second:
                self._buffers.echo(first, size_bytes)
        self._buffers.clear(size_bytes)
        return times_s

    def _time(self, action: Action, start: float, quiet_s: float) -> Timing:
        team = self.team
        ready = team.now()
        team.wait_until(start)
        started = team.now()
        action()
        finished = team.now()
        team.wait_until(start + quiet_s)  # an early report would disturb those still at work
        return Timing(ready - start, started - start, finished - start, True)


def _time_fixed_work() -> float:
    start = time.perf_counter()
    sum(range(10_000))
    return time.perf_counter() - start
