"""Slurm's host lists, such as `n[08-100],r[1-2]n[1-4]`."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from topology.errors import TunerError
from topology.model import MAX_NODES

MAX_NAME_LENGTH = 255

_ITEM = re.compile(r"(?:[^\s,;\[]++|\[[^\]]*+\]?)++")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", re.ASCII)
_NUMBERED = re.compile(r"(.*\D|)(\d{1,18})(\D*)", re.ASCII)
_STRAY = re.compile("[\"'=]")
_MAX_BRACKETS = 8
_SHOWN_LENGTH = 60


def expand(text: str) -> list[str]:
    """Return the names in the order that `scontrol show hostnames` gives, repeats included."""
    names: list[str] = []
    for item in _ITEM.finditer(text):
        try:
            names += _expand_item(item[0], room=MAX_NODES - len(names))
        except TunerError as error:
            raise TunerError(f"host list '{_cut(item[0])}' {error}") from error
    return names


def compress(names: Iterable[str]) -> str:
    """Return a short host list that expands to the same names in the same order."""
    items = []
    for (prefix, suffix), run in groupby(map(_split, names), key=lambda parts: parts[::2]):
        numbers = [number for _, number, _ in run]
        if len(numbers) > 1 and all(numbers):
            items.append(f"{prefix}[{_join_ranges(numbers)}]{suffix}")
        else:
            items += (prefix + number + suffix for number in numbers)
    return ",".join(items)


def abridge(names: Iterable[str], width: int = _SHOWN_LENGTH) -> str:
    """Return a host list, cut to fit in a message."""
    return _cut(compress(names), width)


def _cut(text: str, width: int = _SHOWN_LENGTH) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _expand_item(item: str, room: int) -> list[str]:
    parts = _BRACKETS.split(item, maxsplit=_MAX_BRACKETS)
    literal = "".join(parts[::2])
    if "[" in literal or "]" in literal:
        raise TunerError("has unmatched, nested or too many brackets; write it like r[1-2]n[1-4]")
    if not literal.isprintable() or _STRAY.search(literal):
        raise TunerError("holds a quote, an = or an invisible character; remove it")
    choices = []
    for ranges in parts[1::2]:
        choices.append(_numbers(ranges, room))
        room //= len(choices[-1])
    if room < 1:
        raise _too_many()
    if len(literal) + sum(max(map(len, numbers)) for numbers in choices) > MAX_NAME_LENGTH:
        raise TunerError(f"has a name longer than the limit of {MAX_NAME_LENGTH} characters")
    if not choices:
        return [item]
    # Slurm counts the last bracket fastest, then the others from the left.
    *heads, last = (
        [text + number for number in numbers]
        for text, numbers in zip(parts[:-1:2], choices, strict=True)
    )
    prefixes = ("".join(reversed(head)) for head in product(*reversed(heads)))
    return [prefix + tail + parts[-1] for prefix in prefixes for tail in last]


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(",", maxsplit=room):
        if len(numbers) == room:
            raise _too_many()
        match = _RANGE.fullmatch(text)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise TunerError(f"has the bad range '{text[:40]}'; write it like n[1-4,7]")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(numbers) + last - first >= room:
            raise _too_many()
        width = len(match[1])
        numbers += (str(number).zfill(width) for number in range(first, last + 1))
    return numbers


def _too_many() -> TunerError:
    return TunerError(f"goes past the limit of {MAX_NODES:,} names")


def _split(name: str) -> tuple[str, str, str]:
    """Split a name into its last number and the text on either side."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, "", "")


def _join_ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
