"""As probe.c, through mpi4py, for sums on the world: probe.py CALL:BYTES:world:sum..."""

import os
import sys
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
dump = Path(f"colltree{world.rank}.json")
for request in sys.argv[1:]:
    name, size_bytes, _, _ = request.split(":")
    data, out = ([bytearray(int(size_bytes)), MPI.INT] for _ in range(2))
    dump.unlink(missing_ok=True)
    if name == "bcast":
        world.Bcast(data)
    else:
        getattr(world, name.capitalize())(data, out)
    tree = dump.read_text() if dump.exists() else "null\n"
    os.write(sys.stdout.fileno(), f"probe {request} {tree}".encode())
