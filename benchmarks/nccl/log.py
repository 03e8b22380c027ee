"""The tables that nccl-tests and rccl-tests print, old and new, read by their headers."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from algorithms.nccl import Flavour
from benchmarks.nccl.json_log import parse_json_log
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
from benchmarks.nccl.trace import counted_nodes
from topology.errors import TunerError
from topology.files import errors_at, read_text

MAX_LOG_BYTES = 64 << 20
MAX_LINES = 1_000_000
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
_OPTIONS = re.compile(r"# ?nThread \d", re.IGNORECASE)
_OPENING = re.compile(r"# ?([nr]ccl-tests.{0,2}version|Collective test start|nThread \d)", re.I)
_CLOSING = re.compile(r"Out of bounds values|Avg bus bandwidth|test concluded", re.IGNORECASE)
_FATAL = re.compile(
    r"Test (?:\w+ )?failure|Test timeout|Invalid number of GPUs|error:|Segmentation fault"
    r"|exited on signal"
)
_COMPLAINT = re.compile(rf"(?:NCCL WARN|{_FATAL.pattern}).*")
_SIGNS: dict[Flavour, re.Pattern[str]] = {
    "rccl": re.compile(r"RCCL version|rccl-tests:? [Vv]ersion|AMD Instinct"),
    "nccl": re.compile(r"NCCL version \d|nccl-tests version|\] (?:NVIDIA|Tesla|[AH]100)"),
}
_JSON = re.compile(r'\s*+(?:\[\s*+)?\{\s*+"')
_Line = tuple[int, str]  # with its number


def read_log(path: Path) -> Log:
    text = read_text(path, MAX_LOG_BYTES)
    with errors_at(str(path)):
        return parse_json_log(text) if _JSON.match(text) else parse_log(text)


def parse_log(text: str) -> Log:
    """Parse a log, and refuse one with wrong results or with no times."""
    if text.count("\n") > MAX_LINES:
        raise TunerError(f"more lines than the limit of {MAX_LINES:,}; grep -v 'NCCL INFO' it")
    raw_lines = io.StringIO(text, newline=None).readlines()
    parts = list(_by_launch(_whole_lines(raw_lines)))
    starts = [0, *(lines[0][0] - 1 for lines in parts[1:]), len(raw_lines)]
    launches, failures, rows_left = [], [], MAX_ROWS
    warnings: dict[str, str] = {}  # the first of each kind
    for lines, (start, end) in zip(parts, pairwise(starts), strict=True):
        launch, said = _parse_launch(lines, warnings, rows_left), "".join(raw_lines[start:end])
        launch.counted_nodes = counted_nodes(said)
        launches.append(launch)
        rows_left -= len(launch.rows)
        if warning := _failure(launch, said):
            failures.append(warning)
    if rows_left == MAX_ROWS:
        has_table = any(_HEADER.search(line) for lines in parts for _, line in lines)
        no_table = "it has no header '# size count type ...' of nccl-tests or rccl-tests"
        cause = warnings.get("row") or ("its table is empty" if has_table else no_table)
        why = complaint_in(text)
        raise TunerError(f"no times, since {cause}" + (f"; it says: {why}" if why else ""))
    library = next((name for name, sign in _SIGNS.items() if sign.search(text)), None)
    return Log(tuple(launches), library, (*failures, *warnings.values()))


def _failure(launch: Launch, said: str) -> str | None:
    """Say how a launch failed, if it did. An excerpt that lacks both its ends did not."""
    has_start, why = bool(_OPTIONS.search(said)), complaint_in(said)
    if launch.rows:
        has_failed = not _CLOSING.search(said) and bool(has_start or why)
    else:
        has_failed = bool(has_start or launch.program or launch.devices)
    return failure_of(launch, why) if has_failed else None


def _by_launch(lines: Iterable[_Line]) -> Iterator[list[_Line]]:
    """Split where a program starts after another has printed its header or ended."""
    part: list[_Line] = []
    has_header = has_ended = is_listed = False
    for number, line in lines:
        is_header, is_device = bool(_HEADER.search(line)), bool(_DEVICE.search(line))
        follows_table = has_header and (is_device or (is_header and not is_listed))
        if follows_table or ((has_header or has_ended) and _OPENING.search(line)):
            yield part
            part, has_header, has_ended, is_listed = [], False, False, False
        part.append((number, line))
        has_header |= is_header
        is_listed |= is_device
        has_ended |= bool(_FATAL.search(line) or _CLOSING.search(line))
    yield part


def _parse_launch(lines: Sequence[_Line], warnings: dict[str, str], most_rows: int) -> Launch:
    launch = Launch()
    columns: list[str] = []
    for number, line in lines:
        if "#" not in line:
            if not (columns and (start := _ROW.search(line))):
                continue
            if row := _parse_row(line[start.start() :].split(), columns, number):
                launch.rows.append(row)
            else:
                warnings.setdefault("row", f"line {number} is cut short or has no numbers")
        elif header := _HEADER.search(line):
            columns = header[1].lower().split()
            if "cputime" in columns:
                warnings["clock"] = CPU_TIMES
            elif columns.count("time") == 1:
                warnings["place"] = ONLY_IN_PLACE
        elif device := _DEVICE.match(line, line.index("#")):
            group = int(found[1]) if (found := _GROUP.search(line)) else 0
            launch.devices.append(Device(int(device[1]), device[2], device[3].strip(), group))
        elif program := _PROGRAM.search(line):
            launch.program = program_name(program[1])
        elif _FAILED_CHECK.search(line):
            raise WrongResults(f"line {number}", "the check of the data failed")
        if len(launch.rows) > most_rows:
            raise TunerError(f"more rows than the limit of {MAX_ROWS:,}; split the log")
    return launch


def complaint_in(text: str) -> str | None:
    """Find what the benchmark said as it failed, and the library's last warning before that."""
    warning = None
    for match in _COMPLAINT.finditer(text):
        said = " ".join(match[0][:_REASON_CHARS].split())
        if not said.startswith("NCCL WARN"):
            return f"{warning}; {said}" if warning else said
        warning = said
    return warning


def _whole_lines(raw_lines: Sequence[str]) -> Iterator[_Line]:
    """Yield single-spaced lines without the library's messages, which can even split a row."""
    hosts: set[str] = set()
    begun: dict[str, str] = {}  # by launcher prefix
    number = 0
    for number, line in enumerate(raw_lines, start=1):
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
    """Return the cell that a host's name is glued to, as in `-1node7`."""
    for start in range(min(len(word), 20)):
        if word[start:] in hosts:
            return word[:start]
    cell = re.match(r"N/A|[-\d.]*", word)
    return cell[0] if cell else ""


def _parse_row(cells: list[str], columns: Sequence[str], number: int) -> LogRow | None:
    if "redop" in columns and cells[3:] and not cells[3][0].isalpha():
        cells.insert(3, "none")  # some versions leave it blank
    named = list(zip(columns, cells, strict=False))
    checks = [cell for name, cell in named if name in ("#wrong", "error")]
    # `error` is a rounding error, for which the last lines of the log give the verdict.
    if any(name == "#wrong" and (_number(cell.rstrip("*")) or 0) > 0 for name, cell in named):
        raise WrongResults(f"line {number}", f"{cells[0]} bytes gave wrong values")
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
