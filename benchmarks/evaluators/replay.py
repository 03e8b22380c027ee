"""Replaying recorded timings on a clock of their own, and reading them from a CSV."""

import csv
import math
import random
import statistics
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Failure, Outcome, Point, Sample, Source
from topology.errors import TunerError, suggest
from topology.files import read_text
from topology.placement import Shape

Timings = Mapping[Point, Sequence[float]]
COLUMNS = ("collective", "algorithm", "nodes", "ppn", "bytes", "time_us")


@dataclass(frozen=True)
class Overheads:
    """What the recorded machine charged beside the samples' own times."""

    launch_s: float = 0.0
    sample_s: float = 0.0
    launch_key: Callable[[Point], Hashable] = lambda point: None


class ReplayEvaluator:
    """Draws each sample from the point's recorded ones, with replacement."""

    source = Source.IMPORTED

    def __init__(self, timings: Timings, seed: int, overheads: Overheads | None = None) -> None:
        self._timings = timings
        self._random = random.Random(seed)
        self._overheads = overheads or Overheads()
        self._running: tuple[Shape, Hashable] | None = None
        self.launches = 0
        self.spent_s = 0.0

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        for point in points:
            if point not in self._timings:
                yield Failure(point, "rejected", "it was not recorded")
                continue
            self._launch_for(point)
            time_us = self._random.choice(self._timings[point])
            self.spent_s += self._overheads.sample_s + time_us * 1e-6
            yield Sample(point, time_us, f"replay-{self.launches}")

    def launch_key(self, point: Point) -> Hashable:
        return self._overheads.launch_key(point)

    def close(self) -> None:
        self._running = None

    def _launch_for(self, point: Point) -> None:
        key = self.launch_key(point)
        if (
            not self._running
            or self._running[0] != point.job_shape
            or key not in (None, self._running[1])
        ):
            self._running = point.job_shape, key
            self.launches += 1
            self.spent_s += self._overheads.launch_s


def medians_us(timings: Timings) -> dict[Point, float]:
    return {point: statistics.median(times) for point, times in timings.items()}


def read_timings(path: Path) -> dict[Point, list[float]]:
    """Read a CSV with a row for each repetition. Its header names `COLUMNS` in any order."""
    lines = [
        (number, line)
        for number, line in enumerate(normalize("NFC", read_text(path)).split("\n"), start=1)
        if line.strip(" \t,;") and not line.lstrip().startswith("#")
    ]
    # A title may stand above the header.
    named = [sum(column in line.lower() for column in COLUMNS) for _, line in lines[:2]]
    start = named.index(max(named)) if named else 0
    if len(lines) < start + 2:
        raise TunerError(f"{path} holds no timings; it needs the columns {', '.join(COLUMNS)}")
    delimiter = max(",;\t", key=lines[start][1].count)
    timings: dict[Point, list[float]] = {}
    places: list[int] = []
    width = 0
    for number, line in lines[start:]:
        try:
            [row] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            if places:
                point, time_us = _timing([row[i].strip() if i < len(row) else "" for i in places])
                if len(row) > width and any(field.strip() for field in row[width:]):
                    raise ValueError("it has more fields than the header")
                timings.setdefault(point, []).append(time_us)
            else:
                places, width = _places(row), len(row)
        except (ValueError, csv.Error) as error:
            raise TunerError(f"{path}, line {number}: {error}") from error
    return timings


def _places(header: Sequence[str]) -> list[int]:
    names = [name.strip().lower() for name in header]
    for column in COLUMNS:
        if names.count(column) > 1:
            raise ValueError(f"the column '{column}' appears twice")
        if column not in names:
            stray = next((name for name in names if name and name not in COLUMNS), None)
            hint = f"for '{stray[:40]}', {suggest(stray, COLUMNS)}" if stray else "add it"
            raise ValueError(f"no column '{column}'; {hint}")
    return [names.index(column) for column in COLUMNS]


def _timing(fields: Sequence[str]) -> tuple[Point, float]:
    collective, algorithm, nodes, ppn, size, time = fields
    if not (collective and algorithm):
        raise ValueError("the collective or the algorithm is missing")
    shape = Shape(int(_number("nodes", nodes, 1)), int(_number("ppn", ppn, 1)))
    point = Point(shape, Candidate(collective.lower(), algorithm), int(_number("bytes", size, 0)))
    return point, _number("time_us", time, 1e-3)


def _number(column: str, text: str, least: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value < 1e15 or (column != "time_us" and value % 1):
        raise ValueError(f"{column} is '{text[:40]}'; give a plain number, {least:g} or more")
    return value
