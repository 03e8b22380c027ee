"""An installed MPICH, or a vendor's build of it, whose tuning files we can write."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

import orjson

from algorithms.candidate import Candidate, Value
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import builds_by_allgather
from algorithms.mpich.cvars import PREFIX, startup_cvars, switchable_cvars
from algorithms.mpich.entries import ALGORITHMS
from algorithms.mpich.terms import SUPPORTED_VERSIONS, Version
from benchmarks.emulator import slowdown_for
from benchmarks.installation import Forcing, InstalledMpi, Loaded, loadable
from benchmarks.launch.commands import WORKER_COMMAND
from benchmarks.launch.job import run_launch
from benchmarks.launch.launchers import Launcher
from benchmarks.launch.local_ranks import LOOPBACK, pretended_nodes
from topology.errors import TunerError
from topology.model import Network
from topology.placement import Shape
from tuning_json.mpich.builtin import Layer, read_builtin, read_leaf_names
from tuning_json.mpich.leaves import kinds_of

_TRANSPORT = (f"{PREFIX}CH4_NETMOD", f"{PREFIX}NOLOCAL")
_PREFIXES = ("MPICH_", "MPIR_PARAM_", "MPIR_CVAR_")  # the last that is set wins
LAYERS = {prefix + layer.cvar: layer for prefix in _PREFIXES for layer in Layer}

# Inherited settings that would override a tuning file, or spoil the default as a baseline.
_OVERRIDE = re.compile(
    r"(?:MPIR_CVAR|MPIR_PARAM|MPICH)_(?:"
    rf"I?(?:{'|'.join(COLLECTIVES).upper()})_"
    r"(?:(?:POSIX_|OFI_)?INTRA_ALGORITHM|COMPOSITION|DEVICE_COLLECTIVE|TREE_\w+|TOPO_\w+)"
    r"|ALLTOALL_THROTTLE|DEVICE_COLLECTIVES|(?:CH3_)?ENABLE_HCOLL|CH4_UCX_ENABLE_UCC|CH4_UCC_ENABLE"
    r"|\w*COLL_SELECTION_TUNING_JSON_FILE|COORDINATES_FILE|COLL_TREE_DUMP"
    r")"
)
_HOW_EACH_REDUCES = {"ring": "in pieces", "recursive_doubling": "whole"}


@dataclass(frozen=True)
class InstalledMpich(InstalledMpi):
    name: str = "MPICH"
    # By name without the prefix: an enum's values, in order.
    cvars: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    series: tuple[int, int] | None = None  # of MPICH, where the release is a vendor's own number
    added_leaves: tuple[str, ...] = ()

    srun_types = ("pmi2", "pmix", "none")
    wheel_name = "mpich"
    # Shared-memory collectives otherwise take over only after a few calls; we time what follows.
    timing_variables: ClassVar[Mapping[str, str]] = {f"{PREFIX}POSIX_NUM_COLLS_THRESHOLD": "0"}

    @classmethod
    def recognise(cls, loaded: Loaded) -> Self | None:
        cvars = {n.removeprefix(PREFIX): _enum_values(text) for n, text in loaded.cvars.items()}
        if not all(layer.cvar in cvars for layer in Layer):
            return None
        library = cls(loaded.path, loaded.release, loaded.build, loaded.name, cvars)
        if loaded.name != "MPICH":
            if not (series := library._series_within(loaded.banner)):
                return None
            library = replace(library, series=series)
        if library.version not in SUPPORTED_VERSIONS:
            return None
        added = read_leaf_names(loaded.path) - kinds_of(Layer.MPIR, library.version).keys()
        return replace(library, added_leaves=tuple(sorted(added)))

    def _series_within(self, banner: str) -> tuple[int, int] | None:
        """Find the MPICH release in a vendor's build, from its banner or else its algorithms."""
        if stated := re.search(r"\bMPICH Version:\s*(\d+)\.(\d+)", banner):
            return int(stated[1]), int(stated[2])
        for version in reversed(SUPPORTED_VERSIONS):
            own = [a for a in ALGORITHMS if a.collective == "allreduce" and a.scope == "intra"]
            if all(self.offers(a.cvar, a.name) for a in own if a.since <= version):
                return version[0], version[1]
        return None

    @classmethod
    def overrides_in(cls, environment: Mapping[str, str]) -> list[str]:
        own = filter(_OVERRIDE.fullmatch, environment)
        return sorted([*own, *super().overrides_in(environment)])

    @classmethod
    def tuning_files_in(cls, environment: Mapping[str, str]) -> dict[str, Path]:
        names = {layer: name for name, layer in LAYERS.items() if name in environment}
        return {name: Path(environment[name]) for name in names.values() if environment[name]}

    @classmethod
    def forcing_in(cls, environment: Mapping[str, str]) -> list[str]:
        return [name for name in cls.overrides_in(environment) if name not in LAYERS]

    @property
    def version(self) -> Version:
        major, minor = self.series or re.findall(r"\d+", self.release)[:2]
        return int(major), int(minor), *self.added_leaves

    def offers(self, cvar: str, value: Value) -> bool:
        choices = self.cvars.get(cvar)
        return choices is not None and (not choices or value in choices)

    def encode(self, cvar: str, value: Value) -> int:
        """Turn a value into MPI_T's integer, by this library's own enums, since those vary."""
        return self.cvars[cvar].index(value) if isinstance(value, str) else value

    def transport_in(self, environment: Mapping[str, str]) -> list[str]:
        return [n for n in _TRANSPORT if n in environment] + super().transport_in(environment)

    def forcing(self, candidate: Candidate) -> Forcing:
        return Forcing(
            {PREFIX + name: str(value) for name, value in startup_cvars(candidate).items()},
            {PREFIX + n: self.encode(n, value) for n, value in switchable_cvars(candidate).items()},
            warm_up_key=(candidate.get("composition"), candidate.get("shm")),
            always_warms_up=builds_by_allgather(candidate),
        )

    def pretended_nodes(self, shape: Shape) -> Mapping[str, str]:
        return LOOPBACK | pretended_nodes(shape)

    def emulated(self, described: Network) -> Network:
        """Model libfabric's TCP: no handshake up to 1 MiB, and a receipt above 128 bytes."""
        sums = described.reduce_bytes_per_us * slowdown_for(described)  # they are not slowed
        return replace(
            described, protocol_steps=(), reduce_bytes_per_us=sums, acknowledged_above_bytes=128
        )

    def honours_tuning_file(
        self, launcher: Launcher, hosts: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> bool:
        """Run two ranks under a file for each of two algorithms, and see which one reduces."""
        builtin = read_builtin(self.path)
        shape = Shape(2) if len(hosts) > 1 else Shape(1, 2)
        words = [*launcher.command(shape, hosts[:2]), *WORKER_COMMAND, "pieces"]
        for algorithm, expected in _HOW_EACH_REDUCES.items():
            leaf: dict[str, object] = {f"algorithm=MPIR_Allreduce_intra_{algorithm}": {}}
            tree = orjson.loads(builtin.mpir) | {"collective=allreduce": leaf}
            with tempfile.NamedTemporaryFile(dir=folder, prefix=".check-", buffering=0) as file:
                file.write(
                    builtin.with_layer(Layer.MPIR, orjson.dumps(tree).decode()).mpir.encode()
                )
                under_file = {
                    **loadable(self.path, environment),
                    PREFIX + Layer.MPIR.cvar: file.name,
                }
                job = run_launch(words, under_file, shape.ranks)
            if job.failure:
                raise TunerError(
                    f"a job under a tuning file failed ({job.failure})",
                    f"check that the ranks can read {folder}",
                )
            if not job.answers.is_ready or job.answers.take() != expected:
                return False
        return True


def _enum_values(description: str) -> tuple[str, ...]:
    return tuple(re.findall(r"^(\w+) +- ", description, re.MULTILINE))
