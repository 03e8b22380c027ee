"""Recorded timings, from a CSV with one row for each repetition."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.errors import TunerError, suggest
from topology.files import read_text
from topology.placement import Shape

COLUMNS = ("collective", "algorithm", "nodes", "ppn", "bytes", "time_us")


def read_timings(path: Path) -> dict[Point, list[float]]:
    """The header names `COLUMNS` in any order."""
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
