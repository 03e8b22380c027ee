"""Finding out which MPI library mpi4py loads."""

import hashlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.installation import InstalledMpi, Loaded, link_as, loadable
from benchmarks.launch.commands import WORKER_COMMAND
from benchmarks.mpich import InstalledMpich
from benchmarks.openmpi.installation import AnyOpenMpi, InstalledOpenMpi
from benchmarks.worker.answers import Answers
from benchmarks.worker.tool_interface import name_and_release
from topology.errors import TunerError

KINDS = (InstalledMpich, InstalledOpenMpi, AnyOpenMpi, InstalledMpi)  # the last takes any
_DESCRIBE_TIMEOUT_S = 60
_NEXT_STEP = (
    "load your site's MPI (MPI4PY_LIBMPI can name its libmpi.so), "
    "or try the tuner on MPICH's wheel: pip install 'mpich==5.0.*'"
)

L = TypeVar("L", bound=InstalledMpi)


def load_mpi(environment: Mapping[str, str] | None = None) -> InstalledMpi:
    """Identify the library in a child process, which loads it but starts no MPI job."""
    loaded = _describe(os.environ if environment is None else environment)
    return next(filter(None, (kind.recognise(loaded) for kind in KINDS)))


def load_mpich(environment: Mapping[str, str] | None = None) -> InstalledMpich:
    return as_kind(InstalledMpich, load_mpi(environment))


def as_kind(kind: type[L], library: InstalledMpi) -> L:
    if not isinstance(library, kind):
        raise TunerError(f"{library.path} is {library}, whose tuning files differ", _NEXT_STEP)
    return library


def build_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _describe(environment: Mapping[str, str]) -> Loaded:
    facts = _ask_worker(environment)
    if soname := facts.get("wanted_soname"):
        link_as(Path(facts["path"]), soname)
        facts = _ask_worker(loadable(Path(facts["path"]), environment))
    if "banner" not in facts:
        raise TunerError(f"mpi4py cannot load {facts['path']} as {soname}", _NEXT_STEP)
    path, banner = Path(facts["path"]), facts["banner"]
    return Loaded(path, *name_and_release(banner), build_of(path), banner, facts["cvars"])


def _ask_worker(environment: Mapping[str, str]) -> Any:
    overrides = {name for kind in KINDS for name in kind.overrides_in(environment)}
    try:
        answer = subprocess.run(
            [*WORKER_COMMAND, "describe"],
            env={name: value for name, value in environment.items() if name not in overrides},
            capture_output=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
            timeout=_DESCRIBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise TunerError("loading the MPI library hung", _NEXT_STEP) from error
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2]
        raise TunerError(f"no MPI library could be loaded ({cause})", _NEXT_STEP)
    return Answers(answer.stdout.encode()).take()
