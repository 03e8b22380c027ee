"""Reading the reports of other MPI profilers as rows of a table of calls."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from algorithms.collectives import COLLECTIVES
from topology.errors import TunerError
from tuner.workload.names import mpi_call
from tuner.workload.table import Row

_NUMBER = r"\d{1,18}(?:\.\d{1,18})?(?:[eE][-+]?\d{1,2})?"
_BENCHMARKS = {
    "Intel MPI Benchmarks": r"^#.{0,80}Intel ?\(R\) MPI Benchmark|#repetitions +t",
    "OSU Micro-Benchmarks": r"^# OSU .{0,80}Test",
}
_MPITRACE_RANK = re.compile(r"^Data for MPI rank \d+ of ([1-9]\d{0,8})", re.MULTILINE)
_APS = r"^\|.{0,200}(?:Function|Volume\(MB\)|Time\(sec\))|Application Performance Snapshot"
_MPIP_DIGITS = 4
_OPENING_CHARS = 1 << 16


@dataclass(frozen=True)
class _Calls:
    """One rank's calls of a function at one size or mean size, which is None if not given."""

    line: int
    function: str
    size_bytes: float | None
    count: float
    seconds: float | None


@dataclass(frozen=True)
class _Profile:
    caveat: str
    calls: list[_Calls]
    ranks: int = 0
    nodes: int = 0


def profile_rows(text: str, note: Callable[[str], None]) -> list[Row] | None:
    """Return the rows of a profiler's report, or None if the text is not one."""
    opening = text[:_OPENING_CHARS]
    for name, mark in _BENCHMARKS.items():
        if re.search(mark, opening, re.MULTILINE):
            raise TunerError(
                f"this is the output of the {name}, which holds no application's calls; "
                "use tuner record, or give --coll and --sizes"
            )
    if re.search(r"^@ mpiP", opening, re.MULTILINE):
        return list(_rows(_mpip(text), note))
    if re.search(r"^MPI Routine +#calls +avg\. bytes", opening, re.MULTILINE):
        return list(_rows(_mpitrace(text), note))
    if re.search(_APS, opening, re.MULTILINE):
        return list(_rows(_aps(text), note))
    return None


def _rows(profile: _Profile, note: Callable[[str], None]) -> Iterator[Row]:
    note(f"read as {profile.caveat}")
    named = [(name, each) for each in profile.calls if (name := mpi_call(each.function))]
    # A profiler books a non-blocking call's time to the wait, so its own says nothing.
    is_timed = not any(name in COLLECTIVES and name.startswith("i") for name, _ in named)
    job = {"job_ranks": str(profile.ranks or ""), "job_nodes": str(profile.nodes or "")}
    if profile.nodes and not profile.ranks % profile.nodes:
        job |= {"ranks": job["job_ranks"], "nodes": job["job_nodes"]}
    sizeless = set()
    for name, each in named:
        if each.size_bytes is None and name in COLLECTIVES and not name.endswith("barrier"):
            sizeless.add(name)
            continue
        # These profilers give the whole vector's size, and ours is one rank's block.
        blocks = profile.ranks if profile.ranks and name.endswith("reduce_scatter") else 1
        cells = {
            "collective": name,
            "bytes": str(round((each.size_bytes or 0) / blocks)),
            "count": str(max(round(each.count), int(each.count > 0))),
            "seconds": f"{each.seconds:.9f}" if is_timed and each.seconds is not None else "",
        }
        yield each.line, cells | job
    if sizeless:
        note(f"skipped the calls whose size it does not give: {', '.join(sorted(sizeless))}")


def _number(text: str, line: int) -> float:
    if not re.fullmatch(_NUMBER, text, re.ASCII):
        raise TunerError(f"line {line}: '{text:.40}' is not a number")
    return float(text)


def _mpip(text: str) -> _Profile:
    """Read each call site from the full statistics, or else from the lists of the top twenty."""
    hosts = dict(re.findall(r"^@ MPI Task Assignment *: (\d+) (\S+)", text, re.MULTILINE))
    ranks = len(hosts) or 1  # a concise report lists no tasks
    sites: dict[tuple[str, str], tuple[int, float]] = {}
    sizes, seconds = {}, {}
    for line, section, cells in _mpip_sums(text):
        site, count = (cells["Name"], cells["Site"]), _number(cells["Count"], line)
        sites[site] = line, count
        if section.startswith("Aggregate Time"):
            seconds[site] = _number(cells["Time"], line) / 1e3 / ranks
        elif section.startswith("Callsite Time"):
            seconds[site] = _number(cells["Mean"], line) * count / 1e3 / ranks
        elif section.startswith("Aggregate Sent"):
            sizes[site] = _unrounded(_number(cells["Avrg"], line), _MPIP_DIGITS - 1)
        else:
            sizes[site] = _unrounded(_number(cells["Mean"], line), _MPIP_DIGITS)
    if not sizes:
        raise TunerError("this mpiP report has no sizes of sent messages; use tuner record")
    calls = [
        _Calls(line, site[0], sizes.get(site), count / ranks, seconds.get(site))
        for site, (line, count) in sites.items()
    ]
    caveat = "an mpiP report: each call site at its mean size, and on all the ranks"
    return _Profile(caveat, calls, len(hosts), len(set(hosts.values())))


def _mpip_sums(text: str) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yield the rows that are summed over the ranks, with their section and cells by title."""
    needed = {
        "Aggregate Time": "Time",
        "Aggregate Sent Message Size": "Avrg",
        "Callsite Time statistics": "Mean",
        "Callsite Message Sent statistics": "Mean",
    }
    section = ""
    titles: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        words = line.split()
        if line.startswith("@---"):
            section, titles = line[4:].partition("(")[0].strip(), []
        elif words[1:2] == ["Site"]:
            titles = ["Name", *words[1:]]
        elif words[1:] and section in needed and {"Count", needed[section]} <= set(titles):
            if len(words) != len(titles):
                raise TunerError(f"line {number}: this row of an mpiP report is not whole")
            cells = dict(zip(titles, words, strict=True))
            if cells.get("Rank", "*") == "*":
                yield number, section, cells


def _unrounded(size: float, digits: int) -> float:
    """Return the size behind one printed with few digits: 6.554e+04 was 65,536."""
    for shift in range(40, 9, -1):
        for round_size in (1 << shift, 3 << shift):
            if float(f"{round_size:.{digits}g}") == size:
                return round_size
    return size


def _mpitrace(text: str) -> _Profile:
    """Read the first rank's size distributions, and its summary for the functions without one."""
    job = _MPITRACE_RANK.search(text)
    ranks = int(job[1]) if job else 0
    by_function: dict[str, list[_Calls]] = {}
    function = None
    for number, line in enumerate(text.split("\n"), start=1):
        words = line.split()
        if line.startswith("MPI Routine") and by_function:
            break
        if line.startswith("MPI_") and words[1:2] == ["#calls"]:
            function, by_function[words[0]] = words[0], []
        elif not words or words[0].startswith("---"):
            function = None
        elif name := words.pop(0) if line.startswith("MPI_") else function:
            if len(words) != 3:
                raise TunerError(f"line {number}: this row of an mpitrace report is not whole")
            count, size, seconds = (_number(word, number) for word in words)
            by_function.setdefault(name, []).append(_Calls(number, name, size, count, seconds))
    tasks = text.partition("MPI timing summary for all ranks:")[2]
    hosts = dict(re.findall(r"^ *(\d+) +([A-Za-z]\S*) ", tasks, re.MULTILINE))
    nodes = len(set(hosts.values())) if len(hosts) == ranks else 0
    caveat = "an mpitrace report: one rank's calls, at each range's mean size, on all the ranks"
    return _Profile(caveat, [c for calls in by_function.values() for c in calls], ranks, nodes)


def _aps(text: str) -> _Profile:
    """Read the first table of functions."""
    lines = enumerate((line.replace(";", " ") for line in text.split("\n")), start=1)
    headers = (line.lstrip("| ").split() for _, line in lines)
    wanted = {"Function", "Time(sec)", "Volume(MB)", "Calls"}
    if not (titles := next((words for words in headers if wanted <= set(words)), None)):
        raise TunerError(
            "this Intel APS report has no table of functions with their volumes and calls; "
            "give the output of aps-report -f, or use tuner record"
        )
    calls = []
    for number, line in takewhile(lambda each: not re.match(r"\|(?!-)", each[1]), lines):
        if (words := line.split()) and mpi_call(words[0]):
            if len(words) != len(titles):
                raise TunerError(f"line {number}: this row of an Intel APS report is not whole")
            cells = dict(zip(titles, words, strict=True))
            count, seconds = _number(cells["Calls"], number), _number(cells["Time(sec)"], number)
            if "AvrMsgSize(B)" in cells:
                size = _number(cells["AvrMsgSize(B)"], number)
            else:  # a volume that is rounded to nothing gives no size
                size = _number(cells["Volume(MB)"], number) * (1 << 20) / (count or 1)
            calls.append(_Calls(number, words[0], size or None, count, seconds))
    caveat = "an Intel APS report: each function at its mean size, with sums over the ranks"
    return _Profile(caveat, calls)
