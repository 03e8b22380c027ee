"""An MPI program: makes each call with its CVARs, and pauses after each for a line of input."""

import json
import sys

from mpi4py import MPI

from algorithms.collectives import collective
from algorithms.mpich.cvars import PREFIX
from benchmarks.worker.operations import Buffers
from benchmarks.worker.tool_interface import ControlVariables, library_path

world = MPI.COMM_WORLD
cvars = ControlVariables(library_path(MPI.__file__))


def pause():
    world.Barrier()
    if world.rank == 0:
        print(flush=True)
        sys.stdin.readline()
    world.Barrier()


world.alltoall(range(world.size))  # opens every connection
pause()
for name, size_bytes, root, settings in json.loads(sys.argv[1]):
    cvars.switch_to({PREFIX + name: value for name, value in settings.items()})
    called = collective(name)
    buffers = Buffers(world, called.buffer_bytes(size_bytes, world.size))
    buffers.collective(called, world, size_bytes, root).action()
    cvars.switch_to({})
    pause()
