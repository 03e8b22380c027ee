"""An application's collective calls: a CSV file of collective, bytes and count."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from itertools import islice, pairwise
from pathlib import Path

from algorithms.collectives import COLLECTIVES
from topology.errors import TunerError, suggest
from topology.files import read_text
from topology.lines import check_text_size, content_lines, errors_at
from topology.units import parse_size
from tuning_json.mpich.calls import ALL_COLLECTIVES

MAX_ROWS = 200_000
_MAX_LINE_LENGTH = 4096
_MAX_TITLE_ROWS = 50

_BLOCKING = tuple(name for name in ALL_COLLECTIVES if f"i{name}" in ALL_COLLECTIVES)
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
    "count": ("calls", "ncalls", "numcalls", "callcount", "count"),
}
_SEPARATORS = ("\t", ";", ",", " ")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,.'_\s])\d{3})(?:\1\d{3})*")
_COUNT = re.compile(r"\d{1,18}(?:\.\d{1,18})?(?:[eE]\+?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class CallCount:
    collective: str
    size_bytes: int
    count: int


@dataclass(frozen=True)
class _Table:
    separator: str
    columns: tuple[int, ...]  # of collective, bytes and count
    width: int
    first_line: int


def read_calls(path: Path, note: Callable[[str], None] = lambda text: None) -> list[CallCount]:
    """The calls that we tune, with repeated rows added up. `note` hears what was skipped."""
    text = read_text(path)
    counts: Counter[tuple[str, int]] = Counter()
    skipped: set[str] = set()
    with errors_at(str(path)):
        check_text_size(text)
        for number, (name, size, count) in _rows(text):
            with errors_at(f"line {number}"):
                if (collective := _mpi_call(name)) in COLLECTIVES:
                    size_bytes = (
                        parse_size(_ungrouped(size)) if COLLECTIVES[collective].size_key else 0
                    )
                    counts[collective, size_bytes] += _count(count)
                elif collective:
                    skipped.add(collective)
                elif name.lower() != "total":
                    near = get_close_matches(_plain_name(name), _MPI_CALLS, n=1)
                    nearest = suggest(_plain_name(name), near or COLLECTIVES)
                    raise TunerError(f"'{name:.40}' is not an MPI collective; {nearest}")
        if not +counts:
            raise TunerError(f"no calls of {', '.join(COLLECTIVES)}, the collectives that we tune")
    if skipped:
        note(f"{path}: skipped the calls that are not tuned: {', '.join(sorted(skipped))}.")
    return [CallCount(*key, count) for key, count in (+counts).items()]


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Line numbers with the cells of collective, bytes and count."""
    table = _find_table(text)
    if any(islice(_lines(text), MAX_ROWS + 1, None)):
        raise TunerError(f"more rows than the limit of {MAX_ROWS:,}; add up equal calls first")
    for number, line in _lines(text):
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
                return _table_without_header(text, separator, number)
        for separator, cells in splits.items():
            named = _named_columns(cells)
            if sum(map(bool, cells)) > 1 and len(named) > (separator == " "):
                lacking = min(_COLUMNS.keys() - named)
                raise TunerError(f"line {number}: the header has no '{lacking}' column; name it so")
    raise TunerError("no calls found; write rows of collective,bytes,count like allreduce,64k,100")


def _is_call(cells: list[str], separator: str) -> bool:
    """Also with one fault, so that a faulty first row is refused and not taken for a title."""
    numeric = [bool(re.match(r"-?\d", cell)) for cell in cells[1:]]
    if numeric[:2] == [True, True]:
        return True
    return any(numeric) and bool(_mpi_call(cells[0])) and (separator != " " or all(numeric))


def _table_without_header(text: str, separator: str, first_line: int) -> _Table:
    """A script may have written the header as a comment."""
    for line in reversed(text.split("\n", first_line - 1)[:-1][-_MAX_TITLE_ROWS:]):
        cells = _cells(line.lstrip("# ")[:_MAX_LINE_LENGTH], separator) if "#" in line else []
        if (columns := _header_columns(cells)) and columns[0] == 0:
            return _Table(separator, columns, len(cells), first_line)
    return _Table(separator, (0, 1, 2), 3, first_line)


def _cells(line: str, separator: str) -> list[str]:
    spaced = " ".join(line.split()) if separator == " " else line
    return [
        c.strip() for c in next(csv.reader([spaced], delimiter=separator, skipinitialspace=True))
    ]


def _named_columns(cells: list[str]) -> dict[str, int]:
    """Where two columns could be meant, the earlier alias wins: `count` may be of elements."""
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
