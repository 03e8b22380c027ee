"""An application's collective calls: a CSV file of collective, bytes and count."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from algorithms.catalog import COLLECTIVES
from topology.errors import TunerError, suggest
from topology.files import read_text
from topology.lines import check_text_size, content_lines, errors_at
from topology.units import parse_size

MAX_ROWS = 200_000
_MAX_LINE_LENGTH = 4096
_MAX_TITLE_ROWS = 50

_BLOCKING = (
    *("allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "alltoallw", "barrier"),
    *("bcast", "exscan", "gather", "gatherv", "reduce", "reduce_scatter", "reduce_scatter_block"),
    *("scan", "scatter", "scatterv", "neighbor_allgather", "neighbor_allgatherv"),
    *("neighbor_alltoall", "neighbor_alltoallv", "neighbor_alltoallw"),
)
# A profiler's table lists these among the collectives.
_POINT_TO_POINT = ("send", "ssend", "bsend", "rsend", "recv", "sendrecv", "probe")
_MPI_CALLS = {
    *(form.format(n) for n in _BLOCKING + _POINT_TO_POINT for form in ("{}", "i{}", "{}_init")),
    *(verb + which for verb in ("wait", "test") for which in ("", "all", "any", "some")),
}
_BY_LETTERS = {name.replace("_", ""): name for name in _MPI_CALLS} | {"broadcast": "bcast"}
_COLUMNS = {
    "collective": ("collective", "coll", "function", "operation", "op", "call", "routine", "name"),
    "bytes": ("bytes", "size", "sizebytes", "messagesize", "msgsize", "messagesizebytes"),
    "count": ("count", "calls", "ncalls", "numcalls", "callcount"),
}
_SEPARATORS = ("\t", ";", ",", " ")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,.'_\s])\d{3})(?:\1\d{3})*")
_COUNT = re.compile(r"\d{1,18}(?:\.\d{1,18})?(?:[eE]\+?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class Call:
    collective: str
    size_bytes: int
    count: int


@dataclass(frozen=True)
class _Table:
    separator: str
    columns: tuple[int, ...]  # of collective, bytes and count
    width: int
    first_line: int


def read_calls(path: Path, note: Callable[[str], None] = lambda text: None) -> list[Call]:
    """The calls that we tune, with repeated rows added up. `note` hears what was skipped."""
    text = read_text(path)
    counts: Counter[tuple[str, int]] = Counter()
    skipped: set[str] = set()
    with errors_at(str(path)):
        check_text_size(text)
        for number, (name, size, count) in _rows(text):
            with errors_at(f"line {number}"):
                if (collective := _mpi_call(name)) in COLLECTIVES:
                    counts[collective, parse_size(_ungrouped(size))] += _count(count)
                elif collective:
                    skipped.add(collective)
                elif name.lower() != "total":
                    nearest = suggest(_plain_name(name), _MPI_CALLS if name else COLLECTIVES)
                    raise TunerError(f"'{name:.40}' is not an MPI collective; {nearest}")
        if not +counts:
            raise TunerError(f"no calls of {', '.join(COLLECTIVES)}, the collectives that we tune")
    if skipped:
        note(f"{path}: skipped the calls that are not tuned: {', '.join(sorted(skipped))}.")
    return [Call(*key, count) for key, count in (+counts).items()]


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers with the cells of collective, bytes and count."""
    table = _find_table(text)
    for index, (number, line) in enumerate(_lines(text)):
        if index > MAX_ROWS:
            raise TunerError(f"more rows than the limit of {MAX_ROWS:,}; add up equal calls first")
        cells = _cells(line, table.separator)
        if number < table.first_line or not any(cells) or _header_columns(cells) == table.columns:
            continue
        if any(cells[table.width :]):
            raise TunerError(
                f"line {number}: more than {table.width} cells; write numbers without "
                "separators, or name every column in a header"
            )
        cells += [""] * table.width
        yield number, [cells[column] for column in table.columns]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in content_lines(text):
        if len(line) > _MAX_LINE_LENGTH:
            raise TunerError(f"line {number}: longer than the limit of {_MAX_LINE_LENGTH}")
        yield number, line


def _find_table(text: str) -> _Table:
    """The table starts at a header or at the first call. What comes before is its title."""
    for number, line in islice(_lines(text), _MAX_TITLE_ROWS):
        splits = {separator: _cells(line, separator) for separator in _SEPARATORS}
        for separator, cells in splits.items():
            if columns := _header_columns(cells):
                return _Table(separator, columns, len(cells), number + 1)
        for separator, cells in splits.items():
            numbers = [cell for cell in cells if re.match(r"-?\d", cell)]
            # A faulty first row must be refused, not taken for a title.
            is_call = _mpi_call(cells[0]) and (separator != " " or numbers == cells[1:])
            if len(cells) > 1 and (
                (is_call and numbers) or cells[1:3] == numbers[:2] != cells[1:2]
            ):
                return _Table(separator, (0, 1, 2), 3, number)
        for separator, cells in splits.items():
            if separator != " " and len(cells) > 2 and len(_named_columns(cells)) == 2:
                lacking = min(_COLUMNS.keys() - _named_columns(cells))
                raise TunerError(f"line {number}: the header has no '{lacking}' column; name it so")
    raise TunerError("no calls found; write rows of collective,bytes,count like allreduce,64k,100")


def _cells(line: str, separator: str) -> list[str]:
    spaced = " ".join(line.split()) if separator == " " else line
    return [
        c.strip() for c in next(csv.reader([spaced], delimiter=separator, skipinitialspace=True))
    ]


def _named_columns(cells: list[str]) -> dict[str, int]:
    """Where two columns could be meant, as `count` and `calls`, the earlier alias wins."""
    titles = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
    return {
        column: titles.index(alias)
        for column, aliases in _COLUMNS.items()
        for alias in reversed(aliases)
        if alias in titles
    }


def _header_columns(cells: list[str]) -> tuple[int, ...] | None:
    named = _named_columns(cells)
    return tuple(named.values()) if len(named) == len(_COLUMNS) else None


def _plain_name(name: str) -> str:
    return re.sub(r"^p?mpi_|_c$|\(\)$", "", name[:80].lower())


def _mpi_call(name: str) -> str | None:
    return _BY_LETTERS.get(re.sub(r"[-_ ]", "", _plain_name(name)))


def _ungrouped(number: str) -> str:
    """`1,048,576` is plain; `1.000` is one or a thousand, depending on the country."""
    match = _GROUPED.fullmatch(number)
    if match and match[1] == "." and number.count(".") == 1:
        raise TunerError(f"'{number}' is ambiguous; write it without the point")
    return number.replace(match[1], "") if match else number


def _count(text: str) -> int:
    number = _ungrouped(text)
    if not _COUNT.fullmatch(number) or Decimal(number) != int(Decimal(number)):
        raise TunerError(f"'{text:.40}' is not a count of calls; write a whole number")
    return int(Decimal(number))
