"""Finding the rows of a table of calls, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from topology.errors import TunerError
from tuner.workload.names import mpi_call

MAX_ROWS = 200_000
_MAX_LINE_LENGTH = 4096
_MAX_TITLE_ROWS = 50

Row = tuple[int, dict[str, str]]  # a line's number, and its cells by column

_REQUIRED = {
    "collective": "collective coll function operation op call routine name mpi_routine "
    "mpi_function mpi_call",
    "bytes": "bytes size size_bytes message_size msg_size message_size_bytes payload payload_bytes",
    "count": "calls ncalls num_calls call_count invocations count",
}
_RECORDED = (
    "ranks",
    "nodes",
    "seconds",
    "job_ranks",
    "job_nodes",
    "thread_level",
    "library",
    "format",
    "partial",
    "waiting_seconds",
    "wall_seconds",
    "other_mpi_seconds",
)
COLUMNS = (*_REQUIRED, *_RECORDED)
_ALIASES = {column: _REQUIRED.get(column, column).replace("_", "").split() for column in COLUMNS}
_SEPARATORS = ("\t", ";", ",", " ")
# A `#` may also title a column of row numbers, lie within a cell, or start a spreadsheet's error.
_COMMENT = re.compile(r"^\s*#(?![,;\t]|[A-Z/0]+[!?]|N/A).*| #(?: .*|$)")


@dataclass(frozen=True)
class _Table:
    separator: str
    columns: dict[str, int]
    width: int
    first_line: int


def rows_in(text: str) -> Iterator[Row]:
    """Yield each row. Its cells of collective, bytes and count are always there."""
    table = _find_table(text)
    lines = list(islice(_lines(text), MAX_ROWS + 2))
    if len(lines) > MAX_ROWS + 1:
        raise TunerError(f"more rows than the limit of {MAX_ROWS:,}; add up equal calls first")
    for number, line in lines:
        cells = _cells(line, table.separator)
        if number < table.first_line:
            continue
        if not any(map(str.isdigit, cells)) and (columns := _header_columns(cells)):
            table = _Table(table.separator, columns, len(cells), number)  # files were joined
            continue
        if not any(cells := _without_comment(cells, table) if "#" in line else cells):
            continue
        if any(cells[table.width :]):
            raise TunerError(
                f"line {number}: more than {table.width} cells; write numbers without "
                "separators, or name every column in a header"
            )
        cells += [""] * table.width
        yield number, {column: cells[index] for column, index in table.columns.items()}


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, whole in enumerate(text.split("\n"), start=1):
        line = whole[: _MAX_LINE_LENGTH + 1]
        line = (_COMMENT.sub("", line) if "#" in line else line).rstrip()
        if whole[_MAX_LINE_LENGTH:].strip() and "#" not in whole[:_MAX_LINE_LENGTH]:
            raise TunerError(f"line {number}: longer than the limit of {_MAX_LINE_LENGTH}")
        if line:
            yield number, line


def _without_comment(cells: list[str], table: _Table) -> list[str]:
    """Cut off a comment in or after the last cell that is read. That cell may start with `#`."""
    last = max(table.columns.values())
    for index, cell in enumerate(cells[last:], start=last):
        if (at := cell.find("#", index == last)) >= 0:
            return [*cells[:index], cell[:at].strip()]
    return cells


def _find_table(text: str) -> _Table:
    """Find where the table starts, at a header or a first call. What comes before is a title."""
    lines = list(islice(_lines(text), _MAX_TITLE_ROWS))
    for (number, line), (_, below) in pairwise([*lines, *lines[-1:]]):
        splits = {separator: _cells(line, separator) for separator in _SEPARATORS}
        if len(splits[" "]) != len(below.split()) and not _is_call(splits[" "], " "):
            del splits[" "]  # a sentence
        for separator, cells in splits.items():
            if columns := _header_columns(cells):
                return _Table(separator, columns, len(cells), number + 1)
        for separator, cells in splits.items():
            if _is_call(cells, separator):
                return _table_without_header(text, separator, number, sum(map(bool, cells)))
        for separator, cells in splits.items():
            named = _named_columns(cells).keys() & _REQUIRED.keys()
            if sum(map(bool, cells)) > 1 and len(named) > (separator == " "):
                raise _unknown_header(number, line, cells)
    raise TunerError("no calls found; write rows of collective,bytes,count like allreduce,64k,100")


def _is_call(cells: list[str], separator: str) -> bool:
    """Tell whether a row is a call. A faulty one counts, or it would be taken for a title."""
    numeric = [bool(re.match(r"-?\d", cell)) for cell in cells[1:]]
    if numeric[:2] == [True, True]:
        return True
    return any(numeric) and bool(mpi_call(cells[0])) and (separator != " " or all(numeric))


def _table_without_header(text: str, separator: str, first_line: int, width: int) -> _Table:
    """Take the usual order, unless a line above is a header, perhaps written as a comment."""
    above = list(enumerate(text.split("\n", first_line - 1)[:-1], start=1))[-_MAX_TITLE_ROWS:]
    for number, whole in reversed(above):
        line = whole.lstrip("# ")[:_MAX_LINE_LENGTH].rstrip()
        cells, is_comment = _cells(line, separator), whole.lstrip().startswith("#")
        if (columns := _header_columns(cells)) and columns["collective"] == 0:
            return _Table(separator, columns, len(cells), first_line)
        for titles in (cells, re.split(r"\s{2,}|[,;\t]", line)):
            if _may_be_header(titles, width) and (_named_columns(titles) or not is_comment):
                raise _unknown_header(number, line, titles)
    return _Table(separator, {name: i for i, name in enumerate(_REQUIRED)}, 3, first_line)


def _may_be_header(cells: list[str], width: int) -> bool:
    titles = [cell.strip() for cell in cells if cell.strip()]
    return len(titles) == width >= len(_REQUIRED) and not any(t[0].isdigit() for t in titles)


def _unknown_header(number: int, line: str, cells: list[str]) -> TunerError:
    lacking = sorted(_REQUIRED.keys() - _named_columns(cells).keys()) or ["collective"]
    known = "; ".join(f"for {name}: {', '.join(_REQUIRED[name].split())}" for name in lacking)
    return TunerError(
        f"line {number}: the header has no '{lacking[0]}' column in '{line:.80}'; rename its "
        f"columns, or delete it if it is a title. Known names {known}"
    )


def _cells(line: str, separator: str) -> list[str]:
    spaced = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([spaced], delimiter=separator, skipinitialspace=True))
    return list(map(str.strip, cells))


def _named_columns(cells: list[str]) -> dict[str, int]:
    """Return each known column's index. The earlier alias wins: `count` may be of elements."""
    titles = [re.sub(r"(?<=.)#.*|[^a-z]", "", cell.lower()) for cell in cells]
    return {
        column: titles.index(alias)
        for column, aliases in _ALIASES.items()
        for alias in reversed(aliases)
        if alias in titles
    }


def _header_columns(cells: list[str]) -> dict[str, int] | None:
    named = _named_columns(cells)
    return named if named.keys() >= _REQUIRED.keys() else None
