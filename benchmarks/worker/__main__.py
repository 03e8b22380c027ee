"""The worker's commands. The first argument names a function here, which takes the rest."""

import os
import re
import socket
import sys
from pathlib import Path
from typing import Any

import mpi4py

from benchmarks.worker.answers import answer
from benchmarks.worker.tool_interface import ControlVariables, library_path

_VECTOR_BYTES = 64


def describe() -> None:
    """Answer with the library's path, banner and control variables, without starting MPI."""
    mpi4py.rc.initialize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        # mpi4py has opened the library, but its extension asks for it by another name.
        wanted = re.match(r"(libmpi\w*\.so[\d.]*): cannot open", str(error))
        opened = re.search(r"/.*/libmpi\w*\.so[\d.]*$", Path("/proc/self/maps").read_text(), re.M)
        if not (wanted and opened):
            sys.exit(str(error).partition("\n")[0])
        answer({"path": opened[0], "wanted_soname": wanted[1]})
        return
    path = os.path.realpath(library_path(MPI.__file__))
    cvars = ControlVariables(path).descriptions()
    answer({"path": path, "banner": MPI.Get_library_version(), "cvars": cvars})


def census() -> None:
    """Answer, for each rank of the world, where it is and which library it loaded."""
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


def pieces() -> None:
    """Answer whether an allreduce handed its operator the whole vector or pieces of it.

    That tells MPICH's ring from its recursive doubling, with no timing involved.
    """
    from mpi4py import MPI

    sizes_bytes: set[int] = set()

    def note_size(given: Any, *_: object) -> None:
        sizes_bytes.add(len(given))

    operator = MPI.Op.Create(note_size, commute=True)
    MPI.COMM_WORLD.Allreduce(bytearray(_VECTOR_BYTES), bytearray(_VECTOR_BYTES), operator)
    operator.Free()
    if MPI.COMM_WORLD.Get_rank() == 0:
        answer("whole" if sizes_bytes == {_VECTOR_BYTES} else "in pieces")


def parameters(library: str, pattern: str) -> None:
    """Answer with the values of the control variables whose names match."""
    variables = ControlVariables(library)
    names = (name for name in variables.descriptions() if re.fullmatch(pattern, name))
    answer({name: variables.read(name) for name in names})


def serve(thread_level: str, cores: str) -> None:
    mpi4py.rc(thread_level=thread_level, errors="fatal")
    from benchmarks.worker.conductor import run

    run(shares_cores=cores == "shared")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
