"""What a launch of nccl-tests or rccl-tests reports, as text or as JSON."""

from dataclasses import dataclass, field

from algorithms.nccl import Flavour
from topology.errors import TunerError
from topology.units import format_size

MAX_ROWS = 100_000
PROGRAMS = {
    "allreduce": "all_reduce_perf",
    "bcast": "broadcast_perf",
    "reduce": "reduce_perf",
    "allgather": "all_gather_perf",
    "reducescatter": "reduce_scatter_perf",
}
CPU_TIMES = "the times are the CPU's (-C 1), not the collective's"
ONLY_IN_PLACE = "the log has only in-place times, so those are used"


class WrongResults(TunerError):
    """The benchmark's own check of the data failed."""

    def __init__(self, where: str, what: str) -> None:
        super().__init__(f"{where}: wrong results ({what}), so the times are of no use")


@dataclass(frozen=True)
class Timing:
    time_us: float
    algbw_gb_s: float
    busbw_gb_s: float


@dataclass(frozen=True)
class LogRow:
    size_bytes: int  # of the larger buffer, which is also the size that a tuner is asked about
    datatype: str
    redop: str | None
    timings: tuple[Timing, ...]  # out of place, then in place
    is_checked: bool


@dataclass(frozen=True)
class Device:
    rank: int
    host: str
    model: str
    group: int = 0  # NCCL_TESTS_SPLIT makes several


@dataclass
class Launch:
    """One run of one program. A batch job's log may hold many."""

    program: str | None = None  # only recent versions name it
    devices: list[Device] = field(default_factory=list)
    rows: list[LogRow] = field(default_factory=list)
    counted_nodes: int | None = None  # by the library, where it says

    @property
    def collective(self) -> str | None:
        """Our name for the collective, or the program's name if no tuner serves it."""
        return next((c for c in PROGRAMS if PROGRAMS[c] == self.program), self.program)

    @property
    def ranks(self) -> int:
        return len({device.rank for device in self.devices})

    @property
    def nodes(self) -> int:
        return len({device.host for device in self.devices})


@dataclass(frozen=True)
class Log:
    launches: tuple[Launch, ...]
    library: Flavour | None
    warnings: tuple[str, ...]

    @property
    def rows(self) -> list[LogRow]:
        return [row for launch in self.launches for row in launch.rows]

    @property
    def devices(self) -> list[Device]:
        return [device for launch in self.launches for device in launch.devices]


def program_name(path: str) -> str:
    return path.rpartition("/")[2].removesuffix("_mpi")


def failure_of(launch: Launch, reason: str | None) -> str:
    """Say where a launch that did not finish stopped, and why."""
    layout = f" on {launch.ranks} ranks" if launch.devices else ""
    where = f"after {format_size(launch.rows[-1].size_bytes)}" if launch.rows else "with no times"
    outcome = f"failed {where}{layout}: {reason}" if reason else f"stopped {where}{layout}"
    return f"{launch.program or 'a run'} {outcome}"
