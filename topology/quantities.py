"""Latencies and bandwidths with their units."""

import re
from decimal import Decimal

from topology.errors import TunerError

_QUANTITY = re.compile(r"([0-9]{1,30}(?:\.[0-9]{0,30})?(?:[eE][+-]?[0-9]{1,2})?)\s*(\S{1,12})")
_MICROSECONDS = {
    "ns": "0.001",
    "us": "1",
    "\N{GREEK SMALL LETTER MU}s": "1",
    "ms": "1e3",
    "s": "1e6",
}
_RATE = re.compile(r"(?:([kmgt])(i)?)?(b|bits?|bytes?)(?:/s|/sec|ps)", re.IGNORECASE | re.ASCII)


def parse_time_us(text: str) -> float:
    match = _QUANTITY.fullmatch(text.strip())
    if not match or match[2].casefold() not in _MICROSECONDS:
        raise TunerError(f"'{text:.40}' is not a time; write it like \"1.5 us\" (ns, us, ms or s)")
    return float(Decimal(match[1]) * Decimal(_MICROSECONDS[match[2].casefold()]))


def parse_rate_bytes_per_us(text: str) -> float:
    """Reads a rate as on a data sheet: G is 10^9, Gi is 2^30, `B` is a byte and `b` a bit."""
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
    """The value's digits, shifted in decimal, so that they read back as the very same float."""
    return f"{Decimal(str(value)).scaleb(shift).normalize():f}"
