"""The C that stands between a program and its MPI, shared by the selector and the recorder."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.preload.compiler import shared_library


def intercepting_library(
    main: Path, mpicc: Path, flags: Sequence[str] = (), folders: Sequence[Path] = ()
) -> Path:
    """Build the C beside `main` and in `folders`. It links to no MPI, so it can be copied."""
    folders = (main.parent, Path(__file__).parent, *folders)
    others = [file for f in folders for file in sorted(f.rglob("*.[ch]")) if file != main]
    shared_flags = [
        f'-DPRELOAD_NAME="{main.stem}"',
        "-fvisibility=hidden",
        "-Wl,--as-needed",  # drops the libmpi that mpicc adds
        "-ldl",
        "-pthread",
    ]
    return shared_library([main, *others], mpicc, [*flags, *shared_flags])
