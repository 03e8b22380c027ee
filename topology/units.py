"""Sizes and times as people type and read them."""

import re
from fractions import Fraction

from topology.errors import TunerError

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?)\s*(h|min|m|s)\s*"
_SECONDS = {"h": 3600, "min": 60, "m": 60, "s": 1}


def parse_size(text: str) -> int:
    """Bytes from `512`, `64k`, `64KiB` or `1M`. Every prefix is a power of 1,024."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise TunerError(f"'{text}' is not a size; write it like 512, 64k, 64KiB or 1M")
    size_bytes: Fraction = Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
    if size_bytes.denominator != 1:
        raise TunerError(f"'{text}' is not a whole number of bytes")
    return int(size_bytes)


def parse_duration_s(text: str) -> float:
    """Seconds from `90`, `90s`, `2m` or `1h30m`."""
    spelt = text.strip().lower()
    if spelt[-1:].isdigit() and not re.search("[hm]", spelt):
        spelt += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,3}}", spelt, re.ASCII):
        raise TunerError(f"'{text}' is not a duration; write it like 90s, 2m or 1h30m")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, spelt))


def format_size(size_bytes: int) -> str:
    """A size in exact words, which can be typed back: `8 B`, `1000 B`, `64 KiB`."""
    for unit, factor in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size_bytes and size_bytes % factor == 0:
            return f"{size_bytes // factor} {unit}"
    return f"{size_bytes} B"


def format_time(time_us: float) -> str:
    """Three significant digits in the nearest unit."""
    for unit, factor in (("us", 1.0), ("ms", 1e3)):
        if time_us / factor < 999.5:
            return f"{time_us / factor:#.3g}".rstrip(".") + f" {unit}"
    return f"{time_us / 1e6:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")
