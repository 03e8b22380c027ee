"""The libraries that can be tuned."""

from pathlib import Path

from tuner.libraries.mpich.library import Mpich
from tuner.libraries.nccl.library import Nccl
from tuner.run import Run, store_of

LIBRARIES = (Mpich, Nccl)


def open_run(folder: Path) -> Run:
    return Run.read(folder, store_of(folder), LIBRARIES)
