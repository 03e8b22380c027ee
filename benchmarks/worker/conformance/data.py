"""Datatypes and operations, with what each rank contributes and what they must reduce to.

Data repeat every `PERIOD` elements and every `_RANK_PERIOD` ranks, so an expected answer costs
about the same at any size and rank count. All arithmetic is exact, in any order.
"""

import ctypes as c
import platform
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import add, and_, mul, or_, xor
from typing import Any

PERIOD, _RANK_PERIOD = 7, 61  # primes, so that a block or a subtree out of place shows
_X87_BYTES = 10  # the rest of an x86 long double is padding

Value = tuple[Any, ...]  # one number for each field


@dataclass(frozen=True)
class Element:
    name: str  # a built-in one's, without MPI_
    fields: tuple[Any, ...]  # ctypes
    word: int | None = None  # derived: an element is two unsigned ints, and the datatype this one
    lower_bound_bytes: int = 0  # derived: contiguous unsigned ints that start past the address

    @property
    def size_bytes(self) -> int:
        return sum(map(c.sizeof, self.fields))

    @property
    def extent_bytes(self) -> int:
        return len(_spans(self)[1])

    @property
    def mask(self) -> bytes:
        """Bytes that are zero over padding, which a library may copy. It must leave gaps alone."""
        return _spans(self)[1]

    def encode(self, value: Value, gap: int) -> bytes:
        spans, mask = _spans(self)
        whole = bytearray(byte & gap for byte in mask)
        for (start, length), field, number in zip(spans, self.fields, value, strict=True):
            whole[start : start + length] = bytes(field(number))[:length]
        return bytes(whole)


@cache
def _spans(element: Element) -> tuple[list[tuple[int, int]], bytes]:
    """Return each field's offset and significant bytes, and the element's mask."""
    if element.word is not None:
        return [(4 * element.word, 4)], b"\xff" * 8
    named = [(f"f{index}", field) for index, field in enumerate(element.fields)]
    struct = type("Struct", (c.Structure,), {"_fields_": named})
    spans, mask = [], bytearray(c.sizeof(struct))
    for name, field in named:
        is_x87 = field is c.c_longdouble and platform.machine() == "x86_64"
        start, length = getattr(struct, name).offset, _X87_BYTES if is_x87 else c.sizeof(field)
        mask[start : start + length] = b"\xff" * length
        spans.append((start, length))
    return spans, bytes(mask)


@dataclass(frozen=True)
class Operation:
    name: str  # a built-in one's, without MPI_
    combine: Callable[[Value, Value], Value]
    draw: Callable[[int, int], Value]  # from 32 random bits and the rank
    on_words: Callable[[int, int], int] | None = None  # a user's, on any number of words at once
    commutes: bool = True


def _on_fields(function: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    return lambda left, right: tuple(map(function, left, right))


def _built_in(name: str, function: Callable[[Any, Any], Any], *values: int) -> Operation:
    return Operation(name, _on_fields(function), lambda bits, _: (values[bits % len(values)],) * 2)


def _locating(name: str, sign: int) -> Operation:
    return Operation(
        name,
        lambda left, right: min(left, right, key=lambda pair: (sign * pair[0], pair[1])),
        lambda bits, rank: (1 + bits % 97, rank),
    )


def _users(name: str, function: Callable[[int, int], int], commutes: bool) -> Operation:
    return Operation(name, _on_fields(function), lambda bits, _: (bits,), function, commutes)


def _twist(left: int, right: int) -> int:
    """Multiply symmetries of a square, two in each byte. The product shows any reordering."""
    lowest = int.from_bytes(b"\x11" * (left.bit_length() // 8 + 1))
    return left ^ right ^ (left & right >> 1 & lowest) << 2


_SMALL = range(1, 6)  # their sum over the most ranks is still exact in a float
_SIGNED = range(-100, 100)
_ONE_BIT = [1 << bit for bit in range(32)]
SUM = _built_in("SUM", add, *_SMALL)
_PROD = _built_in("PROD", mul, 1, -1)
_MAX, _MIN = _built_in("MAX", max, *_SIGNED), _built_in("MIN", min, *_SIGNED)
_LAND = _built_in("LAND", and_, 0, *[1] * 15)
_LOR = _built_in("LOR", or_, 1, *[0] * 15)
_LXOR = _built_in("LXOR", xor, 0, 1)
_BAND = _built_in("BAND", and_, *(~bit for bit in _ONE_BIT))
_BOR = _built_in("BOR", or_, *_ONE_BIT)
_BXOR = _built_in("BXOR", xor, *range(256))
_MAXLOC, _MINLOC = _locating("MAXLOC", -1), _locating("MINLOC", 1)
# Only the winner's pair shows in the result, and one element has one winner: let the ends win too.
_LAST_WINS = replace(_MAXLOC, draw=lambda _, rank: (rank + 0.1, rank))
_FIRST_WINS = replace(_MAXLOC, draw=lambda _, rank: (100.1 - rank, rank))
_COMMUTATIVE = _users("a user operation", xor, commutes=True)
_ORDERED = _users("a non-commutative operation", _twist, commutes=False)


@dataclass(frozen=True)
class Data:
    element: Element
    operation: Operation
    on_odd_ranks: Element | None = None  # the same values laid out otherwise

    @property
    def is_reducible(self) -> bool:
        """Whether all ranks share the datatype and, if it is derived, use a user's operation."""
        is_derived = self.element.word is not None or self.element.lower_bound_bytes
        return not self.on_odd_ranks and (self.is_users or not is_derived)

    @property
    def is_users(self) -> bool:
        return self.operation.on_words is not None

    def element_on(self, rank: int) -> Element:
        return (rank % 2 and self.on_odd_ranks) or self.element

    def contribution(self, rank: int) -> list[Value]:
        """Return one period of this rank's elements."""
        rank, fields = rank % _RANK_PERIOD, len(self.element.fields)
        return [self.operation.draw(bits, rank)[:fields] for bits in _random_bits(rank)]


@cache
def _random_bits(rank: int) -> list[int]:
    # A checksum alone is linear, so its low bits would cancel between ranks.
    return [zlib.crc32(bytes([rank, index])) ** 2 >> 16 & 0xFFFFFFFF for index in range(PERIOD)]


@cache
def reduction(data: Data, ranks: int) -> list[Value]:
    """Compute one period of the result over the first `ranks` ranks, in their order."""

    def combine(left: list[Value], right: list[Value]) -> list[Value]:
        return list(map(data.operation.combine, left, right))

    if ranks <= _RANK_PERIOD:
        return reduce(combine, map(data.contribution, range(ranks)))
    first = max(ranks // _RANK_PERIOD // 2, 1) * _RANK_PERIOD
    return combine(reduction(data, first), reduction(data, ranks - first))


def _plain(name: str, *fields: Any) -> Element:
    return Element(name, fields)


_UNSIGNED = _plain("UNSIGNED", c.c_uint)
_PADDED = _plain("LONG_DOUBLE_INT", c.c_longdouble, c.c_int)
_STRIDED = Element("a datatype with gaps", (c.c_uint,), word=0)
_GAP_FIRST = Element("a datatype that starts with a gap", (c.c_uint,), word=1)
_SHIFTED = Element("a datatype with a lower bound", (c.c_uint,), lower_bound_bytes=12)

PLAIN, PADDED, ORDERED = "plain", "padded", "ordered"
# The likeliest to fail come first, since large sizes can afford only a few.
DATA = {
    PLAIN: Data(_plain("INT", c.c_int), SUM),
    PADDED: Data(_PADDED, _MAXLOC),
    "mixed": Data(_UNSIGNED, _BXOR, on_odd_ranks=_STRIDED),
    ORDERED: Data(_UNSIGNED, _ORDERED),
    "padded minimum": Data(_PADDED, _MINLOC),
    "padded rising": Data(_PADDED, _LAST_WINS),
    "padded falling": Data(_PADDED, _FIRST_WINS),
    "short pair": Data(_plain("SHORT_INT", c.c_short, c.c_int), _MINLOC),
    "double pair": Data(_plain("DOUBLE_INT", c.c_double, c.c_int), _MAXLOC),
    "double": Data(_plain("DOUBLE", c.c_double), SUM),
    "byte": Data(_plain("BYTE", c.c_ubyte), _BXOR),
    "user's": Data(_UNSIGNED, _COMMUTATIVE),
    "strided": Data(_STRIDED, _ORDERED),
    "complex": Data(_plain("C_DOUBLE_COMPLEX", c.c_double, c.c_double), SUM),
    "long double": Data(_plain("LONG_DOUBLE", c.c_longdouble), _MAX),
    "float": Data(_plain("FLOAT", c.c_float), _PROD),
    "int pair": Data(_plain("TWOINT", c.c_int, c.c_int), _MINLOC),
    "short": Data(_plain("SHORT", c.c_short), _MIN),
    "bool": Data(_plain("C_BOOL", c.c_bool), _LXOR),
    "char": Data(_plain("SIGNED_CHAR", c.c_byte), _LOR),
    "long": Data(_plain("LONG", c.c_long), _LAND),
    "unsigned": Data(_UNSIGNED, _BAND),
    "address": Data(_plain("AINT", c.c_ssize_t), _BOR),
    # Never reduced: untuned MPICH can crash on these, which would cost launches and blame no rule.
    "gap first": Data(_GAP_FIRST, _BXOR),
    "shifted": Data(_SHIFTED, _BXOR),
}
