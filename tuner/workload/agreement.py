"""Comparing the lines of a program's output that a user says must agree."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from topology.errors import TunerError

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?)", re.ASCII)


@dataclass(frozen=True)
class Agreement:
    """Names the lines that must agree. Of a pattern that has groups, only those are compared."""

    patterns: tuple[re.Pattern[str], ...] = ()
    tolerance: float = 0.0  # relative, for the numbers in them

    def lines_in(self, output: Path) -> list[str]:
        found = []
        if self.patterns:
            with output.open(errors="replace") as stream:
                for line in stream:
                    for match in filter(None, (each.search(line) for each in self.patterns)):
                        text = " ".join(match.groups("")) if match.groups() else line
                        found.append(" ".join(text.split()))
        return found

    def check_each_matches(self, output: Path) -> None:
        for pattern in self.patterns:
            if not Agreement((pattern,)).lines_in(output):
                raise TunerError(f"--agree: no line of {output} matches '{pattern.pattern}'")

    def difference(self, expected: Sequence[str], found: Sequence[str]) -> str | None:
        """Say how the lines differ, if they do. Ranks print in any order, so that may differ."""
        if len(found) != len(expected):
            return f"printed {len(found)} of the lines that must agree, instead of {len(expected)}"
        pairs = zip(expected, found, strict=True)
        differing = next((pair for pair in pairs if not self._agree(*pair)), None)
        in_order = (sorted(lines, key=_parts) for lines in (expected, found))
        if not differing or all(map(self._agree, *in_order)):
            return None
        return f"printed {differing[1]!r:.300} instead of {differing[0]!r:.300}"

    def _agree(self, line: str, other: str) -> bool:
        (words, numbers), (other_words, other_numbers) = _parts(line), _parts(other)
        pairs = zip(numbers, other_numbers, strict=True)
        return words == other_words and all(math.isclose(*p, rel_tol=self.tolerance) for p in pairs)


def parse_agreement(patterns: Sequence[str], tolerance: float) -> Agreement:
    if not 0 <= tolerance < 1:
        raise TunerError("--tolerance is a share of each number, such as 1e-6; give one under 1")
    try:
        return Agreement(tuple(map(re.compile, patterns)), tolerance)
    except re.error as error:
        raise TunerError(f"--agree: {error.pattern!r} is no regular expression: {error}") from error


def _parts(line: str) -> tuple[list[str], list[float]]:
    pieces = _NUMBER.split(line)
    numbers = [float(piece.lower().replace("d", "e")) for piece in pieces[1::2]]
    return [piece.strip() for piece in pieces[::2]], numbers
