"""An application's collective calls, and the CSV file that holds them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.terms import THREAD_LEVELS
from topology.errors import TunerError, suggest
from topology.files import check_text_size, errors_at, read_text
from topology.placement import Shape
from topology.units import parse_size
from tuner.request import RecordedJob
from tuner.workload.names import mpi_call, unknown_call
from tuner.workload.profiles import profile_rows
from tuner.workload.table import COLUMNS, Row, rows_in
from tuning_json.mpich.calls import ALL_COLLECTIVES

FORMAT = 1
_JOB_COLUMNS = [name for name in COLUMNS[COLUMNS.index("job_ranks") :] if name != "waiting_seconds"]
_RUN_COLUMNS = ("wall_seconds", "other_mpi_seconds")
_PLAIN = re.compile(r"[0-9]{1,18}")  # nearly every number, and quick to read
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
    waiting_s: float = 0.0  # the part of those seconds in which it waited for late ranks

    @property
    def shape(self) -> Shape | None:
        """The layout, or None if it is not given or the ranks do not divide among the nodes."""
        if not self.ranks or not self.nodes or self.ranks % self.nodes:
            return None
        return Shape(self.nodes, self.ranks // self.nodes)

    @property
    def is_tunable(self) -> bool:
        has_layout = self.ranks is None or (self.shape is not None and self.ranks > 1)
        return self.collective in COLLECTIVES and has_layout

    @property
    def json(self) -> dict[str, Any]:
        return {
            "collective": self.collective,
            "bytes": self.size_bytes,
            "count": self.count,
            "ranks": self.ranks,
            "nodes": self.nodes,
            "seconds": self.seconds,
            "waiting_seconds": self.waiting_s,
            "tunable": self.is_tunable,
        }


@dataclass(frozen=True)
class Recording:
    """A job's calls of all collectives, tuned or not. A hand-written file has no other facts."""

    calls: tuple[CallCount, ...]
    thread_level: str | None = None
    library: Path | None = None
    job_ranks: int | None = None
    job_nodes: int | None = None
    partial: str | None = None  # why calls are missing
    wall_s: float | None = None  # of the whole command
    other_mpi_s: float | None = None  # on the average rank, in calls that are not collectives

    @property
    def job(self) -> RecordedJob:
        return RecordedJob(self.job_ranks, self.job_nodes, self.wall_s, self.other_mpi_s)


def added_up(calls: Iterable[CallCount]) -> tuple[CallCount, ...]:
    totals: dict[tuple[str, int, int | None, int | None], CallCount] = {}
    for call in calls:
        key = (call.collective, call.size_bytes, call.ranks, call.nodes)
        if known := totals.get(key):
            seconds = None if call.seconds is None else call.seconds + (known.seconds or 0)
            count, waiting_s = known.count + call.count, known.waiting_s + call.waiting_s
            totals[key] = CallCount(*key[:2], count, *key[2:], seconds, waiting_s)
        else:
            totals[key] = call
    return tuple(totals.values())


def format_recording(recording: Recording) -> str:
    """Return a calls file. Each row repeats the job's facts, so that filtering loses none."""
    library = quote(str(recording.library or ""), safe="/+@", errors="surrogateescape")
    job = (recording.job_ranks, recording.job_nodes, recording.thread_level, library, FORMAT)
    totals = ("" if s is None else f"{s:.6f}" for s in (recording.wall_s, recording.other_mpi_s))
    partial, wall, other_mpi = recording.partial or "", *totals
    rows: list[Iterable[object]] = [COLUMNS]
    for call in recording.calls:
        own = (call.collective, call.size_bytes, call.count, call.ranks, call.nodes)
        seconds, waiting = f"{call.seconds:.9f}", f"{call.waiting_s:.9f}"
        rows.append((*own, seconds, *job, partial, waiting, wall, other_mpi))
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def read_recording(*paths: Path, note: Callable[[str], None] = lambda text: None) -> Recording:
    """Read files as one, adding up repeated rows. Tell `note` what is skipped or assumed."""
    calls: list[CallCount] = []
    runs: list[tuple[float, ...]] = []
    facts = Recording(())
    for path in paths:
        facts, found, times = _read(path, facts, note)
        calls += found
        runs += times
    names = ", ".join(map(str, paths))
    if not any(call.collective in COLLECTIVES for call in calls):
        tuned = ", ".join(COLLECTIVES)
        raise TunerError(f"{names}: no calls of {tuned}, the collectives that we tune")
    untimed = sum(call.seconds is None for call in calls)
    if 0 < untimed < len(calls):
        note(f"{names}: some rows give no seconds, so all are weighed by count and size.")
        calls = [
            replace(c, seconds=None, waiting_s=0) for c in calls if c.collective in COLLECTIVES
        ]
    if not untimed and all(wall_s for wall_s, _ in runs):
        wall_s, other_mpi_s = map(sum, zip(*runs, strict=True))
        facts = replace(facts, wall_s=wall_s, other_mpi_s=other_mpi_s)
    return replace(facts, calls=added_up(calls))


def _read(
    path: Path, facts: Recording, note: Callable[[str], None]
) -> tuple[Recording, list[CallCount], set[tuple[float, ...]]]:
    """Return the facts with this file's added, its calls, and the times of each of its runs."""
    text = read_text(path)
    calls, skipped, runs, last_job = [], set(), set(), None
    with errors_at(str(path)):
        check_text_size(text)
        rows: Iterable[Row] | None = profile_rows(text, lambda said: note(f"{path}: {said}."))
        for number, cells in rows_in(text) if rows is None else rows:
            if cells["collective"].lower() == "total":
                continue
            try:
                if (job := list(map(cells.get, _JOB_COLUMNS))) != last_job:
                    facts, last_job = _with_facts(facts, cells), job
                    runs.add(tuple(_seconds(cells.get(name) or "0") for name in _RUN_COLUMNS))
                if not (name := mpi_call(cells["collective"])):
                    raise unknown_call(cells["collective"])
                if name in COLLECTIVES or (name in ALL_COLLECTIVES and cells.get("seconds")):
                    calls.append(_call(name, cells))
            except TunerError as error:  # errors_at would cost as much as the rest of a row
                raise TunerError(f"line {number}: {error}") from error
            if name not in COLLECTIVES:
                skipped.add(name)
    if skipped:
        note(f"{path}: skipped the calls that are not tuned: {', '.join(sorted(skipped))}.")
    return facts, [call for call in calls if call.count], runs


def _call(name: str, cells: Mapping[str, str]) -> CallCount:
    size_bytes = 0 if name.endswith("barrier") else _size(cells["bytes"])
    count, ranks, nodes = _count(cells["count"]), None, None
    if cells.get("ranks") and cells.get("nodes"):
        ranks, nodes = _count(cells["ranks"], "ranks"), _count(cells["nodes"], "nodes")
        if ranks < nodes:
            raise TunerError(f"{ranks} ranks cannot span {nodes} nodes")
    if not cells.get("seconds"):
        return CallCount(name, size_bytes, count, ranks, nodes)
    seconds, waiting = _seconds(cells["seconds"]), cells.get("waiting_seconds")
    waiting_s = min(seconds, _seconds(waiting)) if waiting else 0.0
    return CallCount(name, size_bytes, count, ranks, nodes, seconds, waiting_s)


def _seconds(text: str) -> float:
    if not _SECONDS.fullmatch(text):
        raise TunerError(f"'{text:.40}' is not a time; write seconds like 0.25")
    return float(text.replace(",", "."))


def _with_facts(facts: Recording, cells: Mapping[str, str]) -> Recording:
    """Add a row's facts. Where jobs differ, keep the highest thread level and else the first."""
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
    if cells.get("job_ranks") and not facts.job_ranks:
        nodes = _count(cells["job_nodes"], "nodes") if cells.get("job_nodes") else None
        facts = replace(facts, job_ranks=_count(cells["job_ranks"], "ranks"), job_nodes=nodes)
    if cells.get("partial") and not facts.partial:
        facts = replace(facts, partial=cells["partial"])
    return facts


def _size(text: str) -> int:
    if _PLAIN.fullmatch(text):
        return int(text)
    return _count(text, "bytes") if _SCIENTIFIC.fullmatch(text) else parse_size(_ungrouped(text))


def _ungrouped(number: str) -> str:
    """Remove thousands separators. Refuse `1.000`, whose meaning depends on the country."""
    match = _GROUPED.fullmatch(number)
    if match and match[1] == "." and number.count(".") == 1:
        raise TunerError(f"'{number}' is ambiguous; write it without the point")
    return number.replace(match[1], "") if match else number


def _count(text: str, of: str = "calls") -> int:
    if _PLAIN.fullmatch(text):
        return int(text)
    number = text.replace(",", ".") if _SCIENTIFIC.fullmatch(text) else _ungrouped(text)
    if not _COUNT.fullmatch(number) or Decimal(number) != int(Decimal(number)):
        raise TunerError(f"'{text:.40}' is not a count of {of}; write a whole number")
    return int(Decimal(number))
