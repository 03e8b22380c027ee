"""The MPI library that mpi4py loads: where it is, what it has, and whether it can be tuned."""

import hashlib
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from shutil import which

from algorithms.candidate import Value
from algorithms.mpich.terms import SUPPORTED_VERSIONS, Version
from benchmarks.launch.commands import module_command
from benchmarks.worker.answers import Answers
from topology.errors import TunerError

WORKER_COMMAND = module_command("benchmarks.worker")
_DESCRIBE_TIMEOUT_S = 60
_NEXT_STEP = (
    "load your site's MPICH 4.3 or 5.0 (MPI4PY_LIBMPI can name its libmpi.so.12, and Debian's "
    "libmpich.so.12 needs a link of that name), "
    "or try the tuner on MPICH's wheel: pip install 'mpich==5.0.*'"
)


@dataclass(frozen=True)
class InstalledMpich:
    path: Path
    release: str  # such as "5.0.2"
    build: str  # a digest of the file
    cvars: Mapping[str, tuple[str, ...]]  # by name without the prefix: an enum's values, in order

    @property
    def version(self) -> Version:
        major, minor = re.findall(r"\d+", self.release)[:2]
        return int(major), int(minor)

    @property
    def is_wheel(self) -> bool:
        return any(self.path.parent.glob("python*/site-packages/mpich-*.dist-info"))

    def program(self, name: str) -> Path:
        """The `mpiexec` or `mpicc` installed with the library, or else the one on the path."""
        found = which(name, path=self.path.parent.parent / "bin") or which(name)
        if not found:
            raise TunerError(f"no {name} beside {self.path} or on PATH", "load its module")
        return Path(found)

    def offers(self, cvar: str, value: Value) -> bool:
        choices = self.cvars.get(cvar)
        return choices is not None and (not choices or value in choices)

    def encode(self, cvar: str, value: Value) -> int:
        """A value as MPI_T takes it. Enums differ between versions, so the library is asked."""
        return self.cvars[cvar].index(value) if isinstance(value, str) else value


def load_library(environment: Mapping[str, str] | None = None) -> InstalledMpich:
    """Asks in a child process, which loads the library but starts no MPI job."""
    try:
        answer = subprocess.run(
            [*WORKER_COMMAND, "describe"],
            env=environment,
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
    facts = Answers(answer.stdout.encode()).take()
    path = Path(facts["path"])
    release = re.match(r"MPICH Version:\s*(\d+\.\d+\S*)", facts["banner"])
    if not release:
        name = facts["banner"].strip().partition("\n")[0].partition(",")[0]
        raise TunerError(f"{path} is {name}, which ignores MPICH's tuning files", _NEXT_STEP)
    cvars = {name: _enum_values(text) for name, text in facts["cvars"].items()}
    library = InstalledMpich(path, release[1], build_of(path), cvars)
    if library.version not in SUPPORTED_VERSIONS or "COLL_SELECTION_TUNING_JSON_FILE" not in cvars:
        raise TunerError(
            f"{path} is MPICH {library.release}, whose tuning files differ", _NEXT_STEP
        )
    return library


def build_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _enum_values(description: str) -> tuple[str, ...]:
    return tuple(re.findall(r"^(\w+) +- ", description, re.MULTILINE))
