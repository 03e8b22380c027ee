"""Rank 0 answers, for each rank of its world, where it is and what it loaded."""

import os
import socket

from benchmarks.worker.answers import answer
from benchmarks.worker.tool_interface import library_path


def main() -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED)
    ranks = world.gather(
        {
            "host": os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            "library": os.path.realpath(library_path(MPI.__file__)),
            "ranks_on_node": neighbours.Get_size(),
        }
    )
    neighbours.Free()
    if ranks:
        answer(ranks)


if __name__ == "__main__":
    main()
