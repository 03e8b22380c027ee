"""`describe` says what the library has; `serve THREAD_LEVEL own|shared` times on request."""

import os
import re
import sys
from pathlib import Path

import mpi4py

from benchmarks.worker.answers import answer
from benchmarks.worker.tool_interface import ControlVariables, library_path


def describe() -> None:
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


def serve(thread_level: str, cores: str) -> None:
    mpi4py.rc(thread_level=thread_level, errors="fatal")
    from benchmarks.worker.conductor import run

    run(shares_cores=cores == "shared")


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe()
    else:
        serve(*sys.argv[2:])
