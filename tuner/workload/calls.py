"""An application's collective calls, and the CSV file that holds them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote, unquote

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.terms import THREAD_LEVELS
from topology.errors import TunerError, suggest
from topology.files import read_text
from topology.lines import check_text_size, errors_at
from topology.placement import Shape
from topology.units import parse_size
from tuner.workload.names import mpi_call, unknown_call
from tuner.workload.table import COLUMNS, rows_in
from tuning_json.mpich.calls import ALL_COLLECTIVES

FORMAT = 1
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([,.'_\s])\d{3})(?:\1\d{3})*")
_COUNT = re.compile(r"\d{1,18}(?:\.\d{1,18})?(?:[eE]\+?\d{1,2})?", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d{1,18})?[eE]\+?\d{1,2}", re.ASCII)
_SECONDS = re.compile(r"(?:\d{1,12}(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class CallCount:
    collective: str
    size_bytes: int
    count: int
    ranks: int | None = None  # of the communicator; 0 between two groups
    nodes: int | None = None
    seconds: float | None = None  # in all these calls, on the job's average rank

    @property
    def shape(self) -> Shape | None:
        """None where it is not given, or the ranks do not divide among the nodes."""
        if not self.ranks or not self.nodes or self.ranks % self.nodes:
            return None
        return Shape(self.nodes, self.ranks // self.nodes)

    @property
    def is_tunable(self) -> bool:
        has_layout = self.ranks is None or (self.shape is not None and self.ranks > 1)
        return self.collective in COLLECTIVES and has_layout


@dataclass(frozen=True)
class Recording:
    """Of every collective, tuned by us or not. A hand-written file knows only the calls."""

    calls: tuple[CallCount, ...]
    thread_level: str | None = None
    library: Path | None = None
    job_ranks: int | None = None
    job_nodes: int | None = None


def added_up(calls: Iterable[CallCount]) -> tuple[CallCount, ...]:
    totals: dict[tuple[object, ...], CallCount] = {}
    for call in calls:
        key = (call.collective, call.size_bytes, call.ranks, call.nodes)
        if known := totals.get(key):
            seconds = None if call.seconds is None else call.seconds + (known.seconds or 0)
            totals[key] = replace(call, count=known.count + call.count, seconds=seconds)
        else:
            totals[key] = call
    return tuple(totals.values())


def format_recording(recording: Recording) -> str:
    """Every row repeats the job's facts, so that sorting or filtering the rows loses none."""
    library = quote(str(recording.library or ""), safe="/+@", errors="surrogateescape")
    job = (recording.job_ranks, recording.job_nodes, recording.thread_level, library, FORMAT)
    rows: list[Iterable[object]] = [COLUMNS]
    for call in recording.calls:
        shape, seconds = (call.ranks, call.nodes), f"{call.seconds:.9f}"
        rows.append((call.collective, call.size_bytes, call.count, *shape, seconds, *job))
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def read_calls(path: Path, note: Callable[[str], None] = lambda text: None) -> list[CallCount]:
    """Those of the collectives that we tune."""
    return [call for call in read_recording(path, note).calls if call.collective in COLLECTIVES]


def read_recording(path: Path, note: Callable[[str], None] = lambda text: None) -> Recording:
    """Repeated rows are added up. `note` hears which calls are not tuned."""
    text = read_text(path)
    calls, skipped, facts = [], set(), Recording(())
    with errors_at(str(path)):
        check_text_size(text)
        for number, cells in rows_in(text):
            with errors_at(f"line {number}"):
                if cells["collective"].lower() == "total":
                    continue
                facts = _with_facts(facts, cells)
                if not (name := mpi_call(cells["collective"])):
                    raise unknown_call(cells["collective"])
                if name in COLLECTIVES or (name in ALL_COLLECTIVES and cells.get("seconds")):
                    calls.append(_call(name, cells))
                if name not in COLLECTIVES:
                    skipped.add(name)
        calls = [call for call in calls if call.count]
        if not any(call.collective in COLLECTIVES for call in calls):
            raise TunerError(f"no calls of {', '.join(COLLECTIVES)}, the collectives that we tune")
    if skipped:
        note(f"{path}: skipped the calls that are not tuned: {', '.join(sorted(skipped))}.")
    if untimed := sum(call.seconds is None for call in calls):
        if untimed < len(calls):
            note(f"{path}: some rows give no seconds, so all are weighed by count and size.")
        calls = [replace(call, seconds=None) for call in calls if call.collective in COLLECTIVES]
    return replace(facts, calls=added_up(calls))


def _call(name: str, cells: Mapping[str, str]) -> CallCount:
    has_no_size = name.endswith("barrier")
    call = CallCount(name, 0 if has_no_size else _size(cells["bytes"]), _count(cells["count"]))
    if cells.get("ranks") and cells.get("nodes"):
        ranks, nodes = _count(cells["ranks"], "ranks"), _count(cells["nodes"], "nodes")
        if ranks < nodes:
            raise TunerError(f"{ranks} ranks cannot span {nodes} nodes")
        call = replace(call, ranks=ranks, nodes=nodes)
    if text := cells.get("seconds"):
        if not _SECONDS.fullmatch(text):
            raise TunerError(f"'{text:.40}' is not a time; write seconds like 0.25")
        call = replace(call, seconds=float(text.replace(",", ".")))
    return call


def _with_facts(facts: Recording, cells: Mapping[str, str]) -> Recording:
    """Where rows of several jobs differ: the highest thread level, and the first of the rest."""
    if _count(cells.get("format") or "1", "format versions") > FORMAT:
        raise TunerError(f"the file has format version {cells['format']}; upgrade mpi-tuner")
    if (level := cells.get("thread_level", "").lower()) and level != facts.thread_level:
        if level not in THREAD_LEVELS:
            hint = suggest(level, THREAD_LEVELS)
            raise TunerError(f"there is no thread level '{level:.40}'; {hint}")
        highest = max(level, facts.thread_level or level, key=THREAD_LEVELS.index)
        facts = replace(facts, thread_level=highest)
    if cells.get("library") and not facts.library:
        facts = replace(facts, library=Path(unquote(cells["library"], errors="surrogateescape")))
    if cells.get("job_ranks") and cells.get("job_nodes") and not facts.job_ranks:
        ranks, nodes = _count(cells["job_ranks"], "ranks"), _count(cells["job_nodes"], "nodes")
        facts = replace(facts, job_ranks=ranks, job_nodes=nodes)
    return facts


def _size(text: str) -> int:
    return _count(text, "bytes") if _SCIENTIFIC.fullmatch(text) else parse_size(_ungrouped(text))


def _ungrouped(number: str) -> str:
    """`1,048,576` is plain; `1.000` is one or a thousand, depending on the country."""
    match = _GROUPED.fullmatch(number)
    if match and match[1] == "." and number.count(".") == 1:
        raise TunerError(f"'{number}' is ambiguous; write it without the point")
    return number.replace(match[1], "") if match else number


def _count(text: str, of: str = "calls") -> int:
    number = text.replace(",", ".") if _SCIENTIFIC.fullmatch(text) else _ungrouped(text)
    if not _COUNT.fullmatch(number) or Decimal(number) != int(Decimal(number)):
        raise TunerError(f"'{text:.40}' is not a count of {of}; write a whole number")
    return int(Decimal(number))
