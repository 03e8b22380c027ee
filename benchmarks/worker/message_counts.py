"""`THREAD_LEVEL`: makes the calls that come on standard input, and counts Open MPI's messages."""

import ctypes
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

import mpi4py

from algorithms.collectives import collective
from benchmarks.worker.tool_interface import ControlVariables, PeerCounters, library_path

_COUNTERS = ("pml_monitoring_messages_count", "pml_monitoring_messages_size")
_MONITORING_OF_4_1 = "libmca_common_monitoring.so.50"
_MOST_SENDERS = 64  # which keeps an answer short


def _register_counters_again() -> None:
    """Restore the counters, which Open MPI 4.1 withdraws in MPI_Init while it goes on counting."""
    with suppress(OSError):
        ctypes.CDLL(_MONITORING_OF_4_1, os.RTLD_NOLOAD).mca_common_monitoring_register(None)


def serve() -> None:
    """Say whether the library counts, then list each call's source, target, messages and bytes."""
    from mpi4py import MPI

    from benchmarks.worker.operations import Buffers
    from benchmarks.worker.team import Team, next_order

    world, path = MPI.COMM_WORLD, library_path(MPI.__file__)
    team, variables = Team(world), ControlVariables(path)

    def sent(name: str, size_bytes: int, root: int, cvars: Mapping[str, int]) -> list[list[int]]:
        variables.switch_to(cvars)
        called, comm = collective(name), world.Dup() if cvars else world
        buffers = Buffers(comm, called.buffer_bytes(size_bytes, comm.size))
        call = buffers.collective(called, comm, size_bytes, root).action
        call()  # HAN's first call makes its communicators
        before = counters.read()
        call()
        pairs = zip(*before, *counters.read(), strict=True)
        return [
            [world.rank, peer, new_count - count, new_bytes - old_bytes]
            for peer, (count, old_bytes, new_count, new_bytes) in enumerate(pairs)
            if new_count > count and world.rank < _MOST_SENDERS
        ]

    report: object
    _register_counters_again()
    try:
        counters = PeerCounters(path, world.handle, _COUNTERS)
        report = team.collect(True, all)
    except LookupError:
        report = team.collect(False, all)
    while order := next_order(team, report):
        report = team.collect(sent(**order), lambda parts: list(chain(*parts)))


if __name__ == "__main__":
    mpi4py.rc(thread_level=sys.argv[1], errors="fatal")
    serve()
