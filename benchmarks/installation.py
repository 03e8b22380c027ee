"""What launching and timing ask of an installed MPI library. `benchmarks.libraries` finds it."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from shutil import which
from typing import ClassVar, Self

from algorithms.candidate import Candidate
from benchmarks.launch.launchers import Launcher, Mpiexec
from benchmarks.preload.compiler import cache_folder
from topology.errors import TunerError
from topology.model import Network
from topology.placement import Shape


@dataclass(frozen=True)
class Loaded:
    """What a library says of itself."""

    path: Path
    name: str
    release: str
    build: str
    banner: str
    cvars: Mapping[str, str]  # MPI_T's control variables, and their descriptions


@dataclass(frozen=True)
class Forcing:
    """How a launch is made to run one candidate."""

    startup: Mapping[str, str] = field(default_factory=dict)  # variables that need a new launch
    switched: Mapping[str, object] = field(default_factory=dict)  # MPI_T's integers, by full name
    needs_new_communicator: bool = False  # existing ones keep their algorithms
    warm_up_key: Hashable = None  # the first call under each key is slow, and so is not timed
    always_warms_up: bool = False


@dataclass(frozen=True)
class InstalledMpi:
    """An MPI library of which only the standard is known. Subclasses know more."""

    path: Path
    release: str  # such as "5.0.2"
    build: str  # a digest of the file
    name: str

    mpiexec_type: ClassVar[type[Mpiexec]] = Mpiexec
    # The values of srun's --mpi that are worth trying, in order. None is the site's default.
    srun_types: ClassVar[tuple[str | None, ...]] = (None, "pmi2", "pmix")
    wheel_name: ClassVar[str | None] = None
    timing_variables: ClassVar[Mapping[str, str]] = {}  # for each of the tuner's own launches

    @classmethod
    def recognise(cls, loaded: Loaded) -> Self | None:
        """Return the loaded library as this class, or None if it is of another kind."""
        return cls(loaded.path, loaded.release, loaded.build, loaded.name)

    @classmethod
    def overrides_in(cls, environment: Mapping[str, str]) -> list[str]:
        """List the variables that would override an export, or spoil the default as a baseline."""
        return [name for name in environment if name == "MPI_TUNER_SELECTOR_TABLE"]

    @classmethod
    def tuning_files_in(cls, environment: Mapping[str, str]) -> dict[str, Path]:
        """Return the site's tuning files, on which a search builds, by the variable for each."""
        return {}

    @classmethod
    def forcing_in(cls, environment: Mapping[str, str]) -> list[str]:
        """List the overrides that name no tuning file, so that a search cannot build on them."""
        files = cls.tuning_files_in(environment)
        return [name for name in cls.overrides_in(environment) if name not in files]

    def __str__(self) -> str:
        return f"{self.name} {self.release}"

    def as_generic(self) -> "InstalledMpi":
        """Return the same library, with nothing known of it but the standard."""
        return InstalledMpi(self.path, self.release, self.build, self.name)

    @property
    def is_wheel(self) -> bool:
        pattern = f"python*/site-packages/{self.wheel_name}-*.dist-info"
        return bool(self.wheel_name) and any(self.path.parent.glob(pattern))

    def program(self, name: str) -> Path:
        """Find the `mpiexec` or `mpicc` installed with the library, or else the one on the path."""
        found = which(name, path=self.path.parent.parent / "bin") or which(name)
        if not found:
            raise TunerError(f"no {name} beside {self.path} or on PATH", "load its module")
        return Path(found)

    def mpiexec(self, binding: str = "core") -> Mpiexec:
        return self.mpiexec_type(self.program("mpiexec"), binding)

    def emulating_launcher(self) -> Launcher:
        """Return the launcher for ranks that run under `pretended_nodes`."""
        return self.mpiexec("none")

    def transport_in(self, environment: Mapping[str, str]) -> list[str]:
        """List the variables that choose the network. Runs that differ in them are never mixed."""
        names = ("FI_PROVIDER", "FI_TCP_IFACE", "UCX_TLS", "UCX_NET_DEVICES")
        return [name for name in names if name in environment]

    def forcing(self, candidate: Candidate) -> Forcing:
        """Say how to make a launch run the default, or one of the library's own algorithms."""
        return Forcing()

    def pretended_nodes(self, shape: Shape) -> Mapping[str, str]:
        """Return the variables that turn this machine into nodes that talk over loopback."""
        raise TunerError(
            f"the emulated network cannot run {self.name}",
            "measure real nodes, with --hosts or in an allocation, or use --backend model",
        )

    def emulated(self, described: Network) -> Network | None:
        """Return the emulated network as this library sees it, or None if only a probe can tell."""
        return None

    def honours_tuning_file(
        self, launcher: Launcher, hosts: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> bool | None:
        """Test with a tiny job whether the library follows a tuning file in `folder`.

        Return None for a library that we write no files for.
        """
        return None


def link_as(library: Path, soname: str) -> None:
    """Link to a library by the soname that mpi4py was built against.

    Only `loadable` environments see the link, so users' programs are not affected.
    """
    link = _links_to(library) / soname
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(library)
    except OSError as error:
        next_step = "set XDG_CACHE_HOME to a writable folder"
        raise TunerError(f"cannot write {link}: {error.strerror}", next_step) from error


def loadable(library: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which mpi4py finds this library, by any link that it needs."""
    if not (folder := _links_to(library)).exists():
        return dict(environment)
    search_path = ":".join(filter(None, [str(folder), environment.get("LD_LIBRARY_PATH")]))
    return {**environment, "LD_LIBRARY_PATH": search_path}


def _links_to(library: Path) -> Path:
    return cache_folder() / f"links-{hashlib.sha256(bytes(library)).hexdigest()[:16]}"
