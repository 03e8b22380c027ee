"""An MPI program: the worker makes and checks collectives that it knows by description alone."""

import sys
import time

from mpi4py import MPI

from algorithms.collectives import Block, Collective, collective
from benchmarks.worker.conformance.call import CheckedCall
from benchmarks.worker.conformance.data import DATA, PLAIN
from benchmarks.worker.loop import CompiledLoop, python_loop
from benchmarks.worker.operations import Buffers, Group

SIZE_BYTES, ROOT = 40_004, 1


def described(name, parameters, result, **traits):
    return Collective(name, tuple(parameters.split()), result, "", **traits)


def gathered(rank, ranks, root):
    return [Block(sender) for sender in range(ranks)]


def exchanged(rank, ranks, root):
    return [Block(sender, rank) for sender in range(ranks)]


def share(rank, ranks, root):
    return [Block(None, rank)]


BOTH = "send count type receive count type"
OTHERS = [
    described("allgather", BOTH, gathered, gathers=True),
    described("allgatherv", "send count type receive counts offsets type", gathered, gathers=True),
    described("alltoall", BOTH, exchanged, gathers=True, scatters=True),
    described("reduce_scatter", "send receive shares type op", share, scatters=True),
    described("reduce_scatter_block", "send receive count type op", share, scatters=True),
    described("barrier", "", lambda *_: [], size_key=None),
    *map(collective, ("gather", "scatter", "alltoallv")),  # whose counts this root skews
    collective("bcast")._replace(name="ibcast", is_blocking=False),
]
MISDESCRIBED = described("alltoall", BOTH, gathered, gathers=True, scatters=True)


def verdicts(called):
    world = MPI.COMM_WORLD
    for loop in (python_loop, CompiledLoop(sys.argv[1])):
        buffers = Buffers(world, called.buffer_bytes(SIZE_BYTES, world.size))
        loop(buffers.collective(called, world, SIZE_BYTES, ROOT), time.perf_counter(), 0.0, 1)
        yield buffers.is_right(called, Group(world, range(world.size)), SIZE_BYTES, ROOT)
    for in_place in (False, called.has_in_place):
        yield CheckedCall(world, MPI.INT, MPI.SUM, DATA[PLAIN], 14, ROOT).is_right(called, in_place)


for called in [*OTHERS, MISDESCRIBED]:
    by_rank = MPI.COMM_WORLD.gather(list(verdicts(called)))
    if by_rank:
        print(called.name, *map(all, zip(*by_rank, strict=True)))
