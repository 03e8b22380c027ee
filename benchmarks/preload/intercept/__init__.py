"""The C that stands between a program and its MPI, shared by the selector and the recorder."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.preload.compiler import shared_library


def intercepting_library(main: Path, mpicc: Path, flags: Sequence[str] = ()) -> Path:
    """Built from the C in the folder of `main`. It links to no MPI, so it can be copied."""
    folders = (main.parent, Path(__file__).parent)
    others = [file for f in folders for file in sorted(f.rglob("*.[ch]")) if file != main]
    shared_flags = [
        f'-DPRELOAD_NAME="{main.stem}"',
        "-fvisibility=hidden",
        "-Wl,--as-needed",  # drops the libmpi that mpicc adds
        "-ldl",
    ]
    return shared_library([main, *others], mpicc, [*flags, *shared_flags])
