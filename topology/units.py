"""Sizes, times and bandwidths as people type and read them."""

import re
from decimal import Decimal
from fractions import Fraction

from topology.errors import TunerError

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?)\s*(h|min|m|s)\s*"
_SECONDS = {"h": 3600, "min": 60, "m": 60, "s": 1}

_QUANTITY = re.compile(r"([0-9]{1,30}(?:\.[0-9]{0,30})?(?:[eE][+-]?[0-9]{1,2})?)\s*(\S{1,12})")
_MICROSECONDS = {
    "ns": "0.001",
    "us": "1",
    "\N{GREEK SMALL LETTER MU}s": "1",
    "ms": "1e3",
    "s": "1e6",
}
_RATE = re.compile(r"(?:([kmgt])(i)?)?(b|bits?|bytes?)(?:/s|/sec|ps)", re.IGNORECASE | re.ASCII)


def parse_size(text: str) -> int:
    """Read bytes from `512`, `64k`, `64KiB` or `1M`. Every prefix is a power of 1,024."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise TunerError(f"'{text}' is not a size; write it like 512, 64k, 64KiB or 1M")
    size_bytes: Fraction = Fraction(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
    if size_bytes.denominator != 1:
        raise TunerError(f"'{text}' is not a whole number of bytes")
    return int(size_bytes)


def parse_duration_s(text: str) -> float:
    """Read seconds from `90`, `90s`, `2m` or `1h30m`."""
    spelt = text.strip().lower()
    if spelt[-1:].isdigit() and not re.search("[hm]", spelt):
        spelt += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,3}}", spelt, re.ASCII):
        raise TunerError(f"'{text}' is not a duration; write it like 90s, 2m or 1h30m")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, spelt))


def format_size(size_bytes: int) -> str:
    """Write a size exactly, so that it can be typed back: `8 B`, `1000 B`, `64 KiB`."""
    for unit, factor in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size_bytes and size_bytes % factor == 0:
            return f"{size_bytes // factor} {unit}"
    return f"{size_bytes} B"


def format_time(time_us: float) -> str:
    """Write a time in us or ms to three significant digits, or in seconds to two decimals."""
    for unit, factor in (("us", 1.0), ("ms", 1e3)):
        if time_us / factor < 999.5:
            return f"{time_us / factor:#.3g}".rstrip(".") + f" {unit}"
    return f"{time_us / 1e6:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def parse_time_us(text: str) -> float:
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[2].casefold() not in _MICROSECONDS:
        raise TunerError(f"'{text:.40}' is not a time; write it like \"1.5 us\" (ns, us, ms or s)")
    return float(Decimal(match[1]) * Decimal(_MICROSECONDS[match[2].casefold()]))


def parse_rate_bytes_per_us(text: str) -> float:
    """Read a rate as on a data sheet: G is 10^9, Gi is 2^30, `B` is a byte and `b` a bit."""
    match = _QUANTITY.fullmatch(text.strip())
    unit = _RATE.fullmatch(match[2]) if match else None
    if not match or not unit or not Decimal(match[1]):
        raise TunerError(
            f'\'{text:.40}\' is not a bandwidth; write it like "200 Gbit/s" or "25 GB/s"'
        )
    prefix, binary, word = unit.groups()
    # In `gb/s` or `GBPS` the letter's case says nothing, and a wrong guess is off by eight.
    if len(word) == 1 and (match[2].isupper() or (match[2].islower() and "/" in match[2])):
        raise TunerError(f"'{text}' could be bits or bytes; write Gbit/s or GB/s")
    factor = (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    in_bytes = word == "B" or word.lower().startswith("byte")
    return float(Decimal(match[1]) * factor / (1 if in_bytes else 8) / 10**6)


def exact_time(time_us: float) -> str:
    return f"{_digits(time_us, 0)} us"


def exact_rate(bytes_per_us: float) -> str:
    if bytes_per_us >= 1000:
        return f"{_digits(bytes_per_us, -3)} GB/s"
    return f"{_digits(bytes_per_us, 0)} MB/s"


def _digits(value: float, shift: int) -> str:
    """Write the value times 10^shift. Shifting in decimal lets it read back as the same float."""
    return f"{Decimal(str(value)).scaleb(shift).normalize():f}"
