"""A cluster's profile: one TOML file that says how jobs are run there."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from benchmarks.launch.commands import source_script
from benchmarks.launch.gpu import GpuPartition, gpus_in
from benchmarks.launch.slurm.site import parse_slurm_time_s
from topology.errors import TunerError, suggest
from topology.files import read_text
from topology.hostlist import expand
from topology.toml_table import toml_values

VERSION = 1
MAX_PROFILE_BYTES = 1 << 20


def _text(value: object) -> str:
    """Turn a value into text. TOML's numbers and times are taken as they were typed."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | datetime.time):
        raise ValueError("must be text in quotes")
    if "\0" in str(value):
        raise ValueError("must not hold a NUL character")
    return str(value)


def _line(value: object) -> str:
    text = _text(value).strip()
    if not text or not text.isprintable():
        raise ValueError("must be one line of text, not empty")
    return text


def _time(text: str) -> str:
    if not parse_slurm_time_s(text):
        raise ValueError('must be a Slurm time limit, such as "30" (minutes) or "02:00:00"')
    return text


def _path(value: object, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path()
    return folder / os.path.expanduser(_line(value))  # noqa: PTH111 (Path's raises on ~nobody)


def _variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("is not a name for an environment variable")
    return name


def _host_lists(lists: tuple[str, ...]) -> tuple[str, ...]:
    try:
        expand(",".join(lists))
    except TunerError as error:
        raise ValueError(f"is refused: {error}") from error
    return lists


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Line = Annotated[str, BeforeValidator(_line)]
Lines = Annotated[tuple[Line, ...], BeforeValidator(_as_list)]
Upper = Annotated[Line, AfterValidator(str.upper)]
Lower = Annotated[Line, AfterValidator(str.lower)]
FilePath = Annotated[Path, BeforeValidator(_path)]  # relative to the profile's folder
Variables = dict[
    Annotated[str, AfterValidator(_variable_name)], Annotated[str, BeforeValidator(_text)]
]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        spelt = {}
        for key, value in table.items():
            name = key.lower().replace("-", "_")
            if name not in cls.model_fields:
                raise _KeyError(key, f"is not a known key; {cls._hint(name)}")
            if name in spelt:
                raise _KeyError(key, "is given twice")
            spelt[name] = value
        return spelt

    @classmethod
    def _hint(cls, name: str) -> str:
        for heading, table in _TABLES.items():
            if name in table.model_fields:
                return f"it belongs under [{heading}]"
        return suggest(name, cls.model_fields)


class _KeyError(ValueError):
    def __init__(self, key: str, complaint: str) -> None:
        super().__init__(complaint)
        self.key = key


class Slurm(_Table):
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    time: Annotated[Line, AfterValidator(_time)] | None = None
    exclude: Annotated[Lines, AfterValidator(_host_lists)] = ()
    constraint: Line | None = None
    reservation: Line | None = None
    gres: Line | None = None
    gpus_per_node: Line | None = None
    exclusive: bool = False
    mem: Line | None = None
    cpu_bind: Line = "cores"
    mpi: Lower | None = None
    shared_folder: bool = True

    @property
    def gpus(self) -> dict[str, int]:
        """The GPUs asked for on each node, by type."""
        per_node = (f"gpu:{item}" for item in (self.gpus_per_node or "").split(",") if item)
        return gpus_in(self.gres or "") | gpus_in(",".join(per_node))


class Container(_Table):
    image: Line
    mounts: Lines = ()
    squash_folder: FilePath | None = None


class Shell(_Table):
    source: FilePath | None = None


class Gpu(_Table):
    model: Upper
    compute_mode: Upper = "SPX"
    memory_mode: Upper = "NPS1"

    @property
    def partition(self) -> GpuPartition:
        return GpuPartition(self.model, self.compute_mode, self.memory_mode)

    @model_validator(mode="after")
    def _check_modes(self) -> Self:
        try:
            _ = self.partition
        except TunerError as error:
            raise ValueError(f"is refused: {error}") from error
        return self


class Nccl(_Table):
    """NCCL's paths as the ranks see them, so inside the container if there is one."""

    tests_folder: Line | None = None
    tuner_plugin: Line | None = None  # unused, but stored profiles have it


_TABLES: dict[str, type[_Table]] = {
    "slurm": Slurm,
    "container": Container,
    "shell": Shell,
    "gpu": Gpu,
    "nccl": Nccl,
}


class Profile(_Table):
    version: Annotated[int, Field(ge=1)] = VERSION
    slurm: Slurm = Slurm()
    container: Container | None = None
    shell: Shell = Shell()
    environment: Variables = {}
    gpu: Gpu | None = None
    nccl: Nccl = Nccl()
    _path: Path | None = PrivateAttr(None)

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def needs_srun(self) -> bool:
        return bool(self.container) or not self.slurm.shared_folder

    @model_validator(mode="after")
    def _check_launcher(self) -> Self:
        if self.slurm.mpi == "mpiexec" and self.needs_srun:
            complaint = "cannot be mpiexec with a container or without a shared folder; remove it"
            raise _KeyError("mpi", complaint)
        return self

    @property
    def warnings(self) -> list[str]:
        warning = self.gpu and self.gpu.partition.warning
        return [str(warning)] if warning else []


def load_profile(path: Path | None) -> Profile:
    """Read and check a profile. With no file, return the defaults."""
    if not path:
        return Profile()
    text = read_text(path, MAX_PROFILE_BYTES)
    try:
        table = toml_values(text)
    except RecursionError as error:
        raise TunerError(f"{path} is nested too deeply to be a profile") from error
    except ValueError as error:
        raise TunerError(
            f'{path} is not TOML: {error}; write lines like partition = "compute" under [slurm]'
        ) from error
    version = next((value for key, value in table.items() if key.lower() == "version"), VERSION)
    if isinstance(version, int) and version > VERSION:
        raise TunerError(f"{path} is a profile of a later version than {VERSION}; update mpi-tuner")
    try:
        profile = Profile.model_validate(table, context=path.absolute().parent)
    except ValidationError as error:
        raise TunerError(_describe_first_error(error, path, text)) from error
    profile._path = path.absolute()
    return profile


def _describe_first_error(error: ValidationError, path: Path, text: str) -> str:
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    keys = [key for key in first["loc"] if isinstance(key, str) and key != "[key]"]
    if isinstance(cause, _KeyError):
        keys.append(cause.key)
    complaints = {
        "missing": "is missing",
        "model_type": f"must be a table, headed [{keys[0]}]",
        "dict_type": f"must be a table, headed [{keys[0]}]",
        "tuple_type": "must be a list of texts",
        "bool_parsing": "must be true or false",
        "bool_type": "must be true or false",
    }
    complaint = cause or complaints.get(first["type"], f"is wrong: {first['msg'].lower()}")
    return f"{path}, line {_line_of(keys, text)}: '{'.'.join(keys)}' {complaint}"


def _line_of(keys: list[str], text: str) -> int:
    """Find a nested key's line by seeking each key below its parent, as tomllib keeps no lines."""
    offset = 0
    for key in keys:
        name = re.escape(key).replace("_", "[-_]")
        pattern = re.compile(rf"""^[ \t\["']*{name}["' \t]*[\]=.]""", re.IGNORECASE | re.MULTILINE)
        if match := pattern.search(text, offset):
            offset = match.start()
    return text.count("\n", 0, offset) + 1


def profile_environment(profile: Profile, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the environment after sourcing the profile's script and setting its variables."""
    script = profile.shell.source
    return {**(source_script(script, inherited) if script else inherited), **profile.environment}


def default_ppn(profile: Profile) -> int:
    """Count one rank for each logical GPU, or each GPU asked of Slurm, or else one for the node."""
    if profile.gpu:
        return profile.gpu.partition.gpus_per_node
    return sum(profile.slurm.gpus.values()) or 1
