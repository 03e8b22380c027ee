"""The libraries that can be tuned."""

import os
from dataclasses import replace
from pathlib import Path

from benchmarks.installation import InstalledMpi
from benchmarks.launch.profile import load_profile, profile_environment
from benchmarks.libraries import load_mpi
from benchmarks.mpich import InstalledMpich
from benchmarks.openmpi.installation import InstalledOpenMpi
from tuner.libraries.generic import GenericMpi
from tuner.libraries.mpich.library import Mpich
from tuner.libraries.mpich.survey import ignores_tuning_files
from tuner.libraries.nccl.library import Nccl
from tuner.libraries.openmpi.library import OpenMpi
from tuner.library import Library
from tuner.request import Request
from tuner.run import Run, store_of

LIBRARIES = (Mpich, OpenMpi, GenericMpi, Nccl)
_FOR_INSTALLED: dict[type[InstalledMpi], type[Library]] = {
    InstalledMpich: Mpich,
    InstalledOpenMpi: OpenMpi,
}


def open_run(folder: Path) -> Run:
    return Run.read(folder, store_of(folder), LIBRARIES)


def for_loaded_mpi(request: Request) -> tuple[type[Library], Request]:
    """Return the class that tunes the MPI that mpi4py loads, and the request with that MPI."""
    environment = profile_environment(load_profile(request.machine.profile), os.environ)
    installed = load_mpi(environment)
    request = replace(request, installed=installed)
    if isinstance(installed, InstalledMpich) and ignores_tuning_files(request, installed):
        return GenericMpi, replace(request, installed=installed.as_generic())
    return _FOR_INSTALLED.get(type(installed), GenericMpi), request
