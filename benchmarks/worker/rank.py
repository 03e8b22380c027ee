"""The orders that every rank carries out together. Each returns that rank's report."""

import ctypes
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

from mpi4py import MPI

from algorithms.collectives import collective
from benchmarks.launch.shared_memory import unname_own_segments
from benchmarks.worker import OWN_ALGORITHM
from benchmarks.worker.heap import forget_larger_blocks
from benchmarks.worker.loop import CompiledLoop, Loop, TimedCall, python_loop
from benchmarks.worker.operations import Buffers, Group
from benchmarks.worker.team import Team
from benchmarks.worker.timing import Batch, Timing, worst
from benchmarks.worker.tool_interface import ControlVariables, library_path, name_and_release

# A `Communicator`'s shape and its job's, as nodes and ranks on each. None for the world.
Split = tuple[Sequence[int], Sequence[int], bool] | None
_WORLD = Group(MPI.COMM_WORLD, range(MPI.COMM_WORLD.size))


def _joined(reports: list[list[Any]]) -> list[Any]:
    return list(chain.from_iterable(reports))


def _by_machine(reports: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """Merge the introductions of each machine's ranks, of which a job may have a million."""
    merged: dict[object, dict[str, Any]] = {}
    for report in _joined(reports):
        kept = merged.setdefault(
            (report["hostname"], report["slurm_name"], report["library"]), report
        )
        if kept is not report:
            kept["ranks"] = sorted(kept["ranks"] + report["ranks"])
            kept["work_s"] = min(kept["work_s"], report["work_s"])
    return list(merged.values())


# How several ranks' reports on an order become one. The other orders report a yes or nothing.
_MERGES: dict[str, Callable[[list[Any]], Any]] = {
    "introduce": _by_machine,
    "ping": _joined,
    "collective": worst,
    "burst": worst,
    "check": lambda reports: list(map(sum, zip(*reports, strict=True))),
}


class Rank:
    def __init__(self, shares_cores: bool) -> None:
        self.team = Team(MPI.COMM_WORLD, shares_cores)
        self._cvars = ControlVariables(library_path(MPI.__file__))
        self._own_algorithms = OwnAlgorithms()
        self._buffers = Buffers(MPI.COMM_WORLD, 0)
        self._group = self._block = _WORLD
        self._copies: dict[object, Group] = {}  # by block and CVARs
        self._loop: Loop = python_loop

    def obey(self, order: tuple[str, dict[str, Any]]) -> Any:
        """Run the named method, and give rank 0 all ranks' reports as one."""
        name, arguments = order
        return self.team.collect(getattr(self, name)(**arguments), _MERGES.get(name, all))

    def introduce(self) -> list[dict[str, Any]]:
        unname_own_segments()  # MPI_Init has ended everywhere, so all have attached
        report = {
            "ranks": [self.team.rank],
            "hostname": os.uname().nodename,
            "slurm_name": os.environ.get("SLURMD_NODENAME", ""),
            "library": " ".join(name_and_release(MPI.Get_library_version())),
            "cores": os.cpu_count() or 1,
            "work_s": min(_time_fixed_work() for _ in range(5)),
        }
        return [report]

    def check(self, cases: list[dict[str, Any]]) -> list[int]:
        """Make a conformance pass's calls. Most launches never do, and so need not import them."""
        from benchmarks.worker.conformance.rank import wrong_in

        return wrong_in(cases)

    def use_loop(self, path: str | None) -> bool:
        """Load a loop and say whether that worked: a node may lack the file, or differ in kind."""
        try:
            self._loop = CompiledLoop(path) if path else python_loop
        except OSError:
            return False
        return True

    def use_communicator(self, split: Split) -> None:
        self.switch({})  # splitting makes collective calls, which no candidate should run
        self._block = _own_block(tuple(split[0]), tuple(split[1]), split[2]) if split else _WORLD
        self._group = self._block

    def use_copy(self, cvars: Mapping[str, int] | None) -> None:
        """Use a duplicate communicator made under these CVARs or, given none, the original."""
        block = self._group = self._block
        if cvars is None or not block.members:
            return
        key = (id(block), *sorted(cvars.items()))
        self.switch(cvars)
        if key not in self._copies:
            self._copies[key] = Group(block.comm.Dup(), block.members)
        self._group = self._copies[key]

    def synchronise(self) -> None:
        self.team.synchronise()

    def reserve(self, size_bytes: int) -> None:
        self._buffers = Buffers(MPI.COMM_WORLD, size_bytes)

    def switch(self, cvars: Mapping[str, int]) -> None:
        self._cvars.switch_to(self._own_algorithms.switch_to(cvars))

    def collective(
        self, name: str, size_bytes: int, root: int, cvars: Mapping[str, int], **when: Any
    ) -> Timing:
        self.switch(cvars)
        called, group = collective(name), self._group
        if not group.members:
            return self._time(python_loop, TimedCall(lambda: None), **when)
        buffer_bytes = called.buffer_bytes(size_bytes, group.comm.size)
        forget_larger_blocks(buffer_bytes)
        call = self._buffers.collective(called, group.comm, size_bytes, root)
        timing = self._time(self._loop, call, **when)
        is_right = self._buffers.is_right(called, group, size_bytes, root)
        self._buffers.clear(buffer_bytes)
        return timing._replace(is_right=is_right)

    def burst(self, messages: Sequence[Sequence[int]], size_bytes: int, **when: Any) -> Timing:
        return self._time(python_loop, self._buffers.burst(messages, size_bytes), **when)

    def ping(self, pairs: Sequence[Sequence[int]], size_bytes: int) -> list[tuple[int, float]]:
        """Time the pairs that this rank starts. Pairs that share a rank take turns."""
        times_s = []
        for index, (first, second) in enumerate(pairs):
            if self.team.rank == first:
                times_s.append((index, self._buffers.ping_s(second, size_bytes)))
            elif self.team.rank == second:
                self._buffers.echo(first, size_bytes)
        self._buffers.clear(size_bytes)
        return times_s

    def _time(self, loop: Loop, call: TimedCall, start: float, batch: Batch) -> Timing:
        team = self.team
        ready_s = team.now() - start
        team.doze_until(start)
        times = loop(call, team.local(start), batch.period_s, batch.calls)
        # An early report would disturb those still at work.
        team.wait_until(start + batch.calls * batch.period_s)
        return Timing(ready_s, *times, True)


@cache
def _own_block(shape: tuple[int, ...], job: tuple[int, ...], is_elsewhere: bool) -> Group:
    from topology.placement import Communicator, Shape  # few launches need it

    rank = MPI.COMM_WORLD.rank
    members = Communicator(Shape(*shape), Shape(*job), is_elsewhere).members(rank)
    colour, place = (members[0], members.index(rank)) if members else (MPI.UNDEFINED, 0)
    return Group(MPI.COMM_WORLD.Split(colour, place), members)


def _time_fixed_work() -> float:
    start = time.perf_counter()
    sum(range(10_000))
    return time.perf_counter() - start


class OwnAlgorithms:
    """Tells a preloaded selector which of its own algorithms the next calls take."""

    def __init__(self) -> None:
        self._try = getattr(ctypes.CDLL(None), "mpi_tuner_try", None)
        if self._try:
            self._try.restype = ctypes.c_bool

    def switch_to(self, settings: Mapping[str, Any]) -> dict[str, int]:
        """Switch to the algorithm that the settings name, and return the rest, which are CVARs."""
        cvars = dict(settings)
        name, modes, radix, chunk_bytes = cvars.pop(OWN_ALGORITHM, ("", "", 0, 0))
        is_on = self._try and self._try(name.encode(), modes.encode(), radix, chunk_bytes)
        if name and not is_on:
            raise RuntimeError("the selector is not preloaded into this rank, or is off")
        return cvars
