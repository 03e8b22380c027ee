"""The file that nccl-tests writes under -J."""

from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from algorithms.nccl import Flavour
from benchmarks.nccl.results import (
    CPU_TIMES,
    MAX_ROWS,
    ONLY_IN_PLACE,
    Device,
    Launch,
    Log,
    LogRow,
    Timing,
    WrongResults,
    failure_of,
    program_name,
)
from topology.errors import TunerError

_MAX_GPUS = 256  # of one process
_Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Place(BaseModel):
    time: _Time = Field(validation_alias=AliasChoices("time", "cpu_time"))
    cpu_time: _Time | None = None
    alg_bw: float
    bus_bw: float
    nwrong: float | None = None


class _Result(BaseModel):
    size: int = Field(ge=0, lt=2**64)
    type: str
    redop: str = "none"
    out_of_place: _Place | None = None
    in_place: _Place | None = None  # missing where a signal ended the run


class _Process(BaseModel):
    """One process of the job. The report lists only its first GPU."""

    rank: int
    hostname: str
    device_info: str
    group: int = 0


class _Config(BaseModel):
    nthreads: int = Field(default=1, ge=1)
    ngpus: int = Field(default=1, ge=1)
    devices: list[_Process] = []


class _Check(BaseModel):
    count: int


class _Report(BaseModel):
    args: list[str] = Field(min_length=1)
    config: _Config = _Config()
    results: list[_Result] = Field([], max_length=MAX_ROWS)
    out_of_bounds: _Check | None = None
    errors: list[str] = []


def parse_json_log(text: str) -> Log:
    """Parse a report, and refuse one with wrong results or with no times."""
    report = _validated(text)
    rows = [_row(result) for result in report.results if result.in_place]
    if report.out_of_bounds and report.out_of_bounds.count:
        raise WrongResults("out_of_bounds", "the check of the data failed")
    launch = Launch(program_name(report.args[0]), _devices(report.config), rows)
    failure = failure_of(launch, " ".join(" ".join(report.errors).split()))
    if not rows:
        raise TunerError(failure)
    warnings = [] if report.out_of_bounds else [failure]
    if any(result.in_place and result.in_place.cpu_time for result in report.results):
        warnings.append(CPU_TIMES)
    if any(len(row.timings) == 1 for row in rows):
        warnings.append(ONLY_IN_PLACE)
    return Log((launch,), _library(launch), tuple(warnings))


def _validated(text: str) -> _Report:
    try:
        return _Report.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        fault = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise TunerError(
            f"not one whole report of nccl-tests -J ({fault}); give the run's printed output"
        ) from error


def _row(result: _Result) -> LogRow:
    places = [place for place in (result.out_of_place, result.in_place) if place]
    if any(place.nwrong for place in places):
        raise WrongResults("results", f"{result.size} bytes gave wrong values")
    return LogRow(
        result.size,
        result.type,
        None if result.redop in ("", "none") else result.redop,
        tuple(Timing(place.time, place.alg_bw, place.bus_bw) for place in places),
        any(place.nwrong is not None for place in places),
    )


def _devices(config: _Config) -> list[Device]:
    gpus = config.nthreads * config.ngpus
    if gpus > _MAX_GPUS or gpus * len(config.devices) > MAX_ROWS:
        raise TunerError(f"more GPUs than the limit of {MAX_ROWS:,}, or {_MAX_GPUS} a process")
    return [
        Device(process.rank + gpu, process.hostname, process.device_info, process.group)
        for process in config.devices
        for gpu in range(gpus)
    ]


def _library(launch: Launch) -> Flavour | None:
    if not launch.devices:
        return None
    return "rccl" if launch.devices[0].model.startswith("AMD") else "nccl"
