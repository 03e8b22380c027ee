"""Rank 0 prints one line that says, for each rank of its world, where it is and what it loaded."""

import json
import os
import socket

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
        print(f"census {json.dumps(ranks)}", flush=True)


if __name__ == "__main__":
    main()
