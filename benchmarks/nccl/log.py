"""The tables that nccl-tests and rccl-tests print, old and new, read by their headers."""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from algorithms.nccl import Flavour
from benchmarks.nccl.trace import counted_nodes
from topology.errors import TunerError
from topology.files import read_text
from topology.lines import errors_at

MAX_LOG_BYTES = 64 << 20
MAX_LINES, MAX_ROWS = 1_000_000, 100_000
_LINE_CHARS = 1000  # the widest table has a quarter of this
_REASON_CHARS = 200

# srun --label, mpirun --tag-output, mpiexec -l, kubectl logs --prefix --timestamps
_PREFIX = re.compile(r"(?:(?:\d++:|\[[^\]]*+\](?:<std\w+>:)?|\d{4}-\d\d-\d\dT\S++)(?: |(?<=>:)))*")
_DEBUG = re.compile(r":\d++:\d++ (?:\S++ ){0,3}?NCCL (?:INFO|WARN|TRACE)")
_HEADER = re.compile(r"# ?(size count type .*)", re.IGNORECASE)
_ROW = re.compile(r"(?<![^ :])\d{1,20} \d{1,20} [a-z]\w*+(?!\S)", re.IGNORECASE | re.ASCII)
_DEVICE = re.compile(r"# ?Rank (\d{1,9}) .{0,40}?on (\S++) device \d++ \[[^\]]*+\](.*)", re.I)
_GROUP = re.compile(r" Group (\d{1,9}) ")
_PROGRAM = re.compile(r"Collective test starting: (\S+)", re.IGNORECASE)
_FAILED_CHECK = re.compile(r"Out of bounds values ?: ?[1-9]", re.IGNORECASE)
_COMPLAINT = re.compile(r"(?:NCCL WARN|Test \w+ failure|Invalid number of GPUs|error:).*")
_SIGNS: dict[Flavour, re.Pattern[str]] = {
    "rccl": re.compile(r"RCCL version|rccl-tests:? [Vv]ersion|AMD Instinct"),
    "nccl": re.compile(r"NCCL version \d|nccl-tests version|\] (?:NVIDIA|Tesla|[AH]100)"),
}
PROGRAMS = {
    "allreduce": "all_reduce_perf",
    "bcast": "broadcast_perf",
    "reduce": "reduce_perf",
    "allgather": "all_gather_perf",
    "reducescatter": "reduce_scatter_perf",
}


class WrongResults(TunerError):
    """The benchmark's own check of the data failed."""


@dataclass(frozen=True)
class Timing:
    time_us: float
    algbw_gb_s: float
    busbw_gb_s: float


@dataclass(frozen=True)
class LogRow:
    collective: str | None  # only recent versions name it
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


@dataclass(frozen=True)
class Log:
    rows: tuple[LogRow, ...]
    devices: tuple[Device, ...]
    library: Flavour | None
    warnings: tuple[str, ...]
    jobs: int  # that ran side by side
    counted_nodes: int | None  # by the library, where it says


def read_log(path: Path) -> Log:
    text = read_text(path, MAX_LOG_BYTES)
    with errors_at(str(path)):
        return parse_log(text)


def parse_log(text: str) -> Log:
    """Parses a log, and refuses one with wrong results or with no times."""
    if text.count("\n") > MAX_LINES:
        raise TunerError(f"more lines than the limit of {MAX_LINES:,}; grep -v 'NCCL INFO' it")
    rows: list[LogRow] = []
    columns: list[str] = []
    devices, collective = [], None
    listed: Counter[tuple[int, int]] = Counter()  # by rank, and by how many rows came before
    groups: set[str] = set()  # NCCL_TESTS_SPLIT makes several
    warnings: dict[str, str] = {}  # the first of each kind
    for number, line in _whole_lines(text):
        if "#" not in line:
            if not (columns and (start := _ROW.search(line))):
                continue
            if row := _parse_row(line[start.start() :].split(), columns, collective, number):
                rows.append(row)
            else:
                warnings.setdefault("row", f"line {number} is cut short or has no numbers")
        elif header := _HEADER.search(line):
            columns = header[1].lower().split()
            if "cputime" in columns:
                warnings["clock"] = "the times are the CPU's (-C 1), not the collective's"
            elif columns.count("time") == 1:
                warnings["place"] = "the log has only in-place times, so those are used"
        elif device := _DEVICE.match(line, line.index("#")):
            devices.append(Device(int(device[1]), device[2], device[3].strip()))
            listed[devices[-1].rank, len(rows)] += 1
            groups.update(_GROUP.findall(line))
        elif program := _PROGRAM.search(line):
            name = program[1].rpartition("/")[2].removesuffix("_mpi")
            collective = next((c for c in PROGRAMS if PROGRAMS[c] == name), name)
        elif _FAILED_CHECK.search(line):
            raise _wrong_results(number, "the check of the data failed")
        if len(rows) > MAX_ROWS:
            raise TunerError(f"more rows than the limit of {MAX_ROWS:,}; split the log")
    if not rows:
        no_table = "it has no header '# size count type ...' of nccl-tests or rccl-tests"
        cause = warnings.get("row") or ("its table is empty" if columns else no_table)
        said = complaint_in(text)
        raise TunerError(f"no times, since {cause}" + (f"; it says: {said}" if said else ""))
    library = next((name for name, sign in _SIGNS.items() if sign.search(text)), None)
    hosts_of_first = {device.host for device in devices if device.rank == 0}
    jobs = max(1, len(hosts_of_first), len(groups), *listed.values())
    notes = tuple(warnings.values())
    return Log(tuple(rows), tuple(devices), library, notes, jobs, counted_nodes(text))


def complaint_in(text: str) -> str | None:
    """What the benchmark said as it failed, after the library's last warning, which says why."""
    warning = None
    for match in _COMPLAINT.finditer(text):
        said = " ".join(match[0][:_REASON_CHARS].split())
        if not said.startswith("NCCL WARN"):
            return f"{warning}; {said}" if warning else said
        warning = said
    return warning


def _whole_lines(text: str) -> Iterator[tuple[int, str]]:
    """Single-spaced, and without the library's messages, which it prints even inside a row."""
    hosts: set[str] = set()
    begun: dict[str, str] = {}  # by launcher prefix
    number = 0
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        line = " ".join(line[:_LINE_CHARS].split())
        if not line:
            continue
        prefix = _PREFIX.match(line)
        assert prefix
        label, line = prefix[0].strip(), line[prefix.end() :].lstrip()
        if debug := _DEBUG.search(line):
            *cells, host = line[: debug.start()].split() or [""]
            if not cells:
                hosts.add(host)
            elif label in begun or _ROW.match(" ".join(cells)):
                piece = " ".join([*cells, _before_host(host, hosts)])
                begun[label] = f"{begun.get(label, '')} {piece}"[:_LINE_CHARS]
        elif label in begun and line[:1].isdigit() and not _ROW.match(line):
            yield number, f"{begun.pop(label)} {line}".lstrip()
        else:
            if label in begun and _ROW.match(line):
                yield number - 1, begun.pop(label)
            yield number, line
    yield from ((number, piece) for piece in begun.values())


def _before_host(word: str, hosts: set[str]) -> str:
    """The cell that a host's name is glued to, as in `-1node7`."""
    for start in range(min(len(word), 20)):
        if word[start:] in hosts:
            return word[:start]
    cell = re.match(r"N/A|[-\d.]*", word)
    return cell[0] if cell else ""


def _parse_row(
    cells: list[str], columns: Sequence[str], collective: str | None, number: int
) -> LogRow | None:
    if "redop" in columns and cells[3:] and not cells[3][0].isalpha():
        cells.insert(3, "none")  # some versions leave it blank
    named = list(zip(columns, cells, strict=False))
    checks = [cell for name, cell in named if name in ("#wrong", "error")]
    # `error` is a rounding error, for which the last lines of the log give the verdict.
    if any(name == "#wrong" and (_number(cell.rstrip("*")) or 0) > 0 for name, cell in named):
        raise _wrong_results(number, f"{cells[0]} bytes gave wrong values")
    timings = []
    for index in [i for i, name in enumerate(columns) if name in ("time", "cputime")][:2]:
        numbers = [n for n in map(_number, cells[index : index + 3]) if n is not None]
        if len(numbers) < 3 or len(cells) < len(columns):
            return None
        timings.append(Timing(*numbers))
    if not timings:
        return None
    is_checked = any(_number(cell) is not None for cell in checks)
    redop = dict(named).get("redop", "none").lower()
    return LogRow(
        collective,
        int(cells[0]),
        cells[2].lower(),
        None if redop == "none" else redop,
        tuple(timings),
        is_checked,
    )


def _number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _wrong_results(number: int, what: str) -> WrongResults:
    return WrongResults(f"line {number}: wrong results ({what}), so the times are of no use")
