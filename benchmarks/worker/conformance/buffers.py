"""Buffers of repeating elements, which can tell what they hold."""

from collections.abc import Iterator, Sequence
from functools import cache

from benchmarks.worker.conformance.data import Element, Value

_FENCE = b"\x5a" * 64  # after the last element, where an overrun would land
_PERIODS_PER_PIECE = 256  # handled at once, so that no second whole copy is needed


@cache
def _encoded(element: Element, values: tuple[Value, ...], gap: int) -> bytes:
    return b"".join(element.encode(value, gap) for value in values)


class Buffer:
    def __init__(
        self, element: Element, counts: Sequence[int], *blocks: Sequence[Value], gap: int
    ) -> None:
        """Repeat each block's values for its count of elements, with `gap` in the bytes between."""
        self._element, self._gap = element, gap
        self._block_bytes = [count * element.extent_bytes for count in counts]
        self._lead = _FENCE[: element.lower_bound_bytes]
        self.memory = bytearray(self._lead)
        for _, piece in self._pieces(blocks):
            self.memory += piece
        self.memory += _FENCE

    def holds(self, *blocks: Sequence[Value]) -> bool:
        """Tell whether the buffer starts with these blocks, and nothing was written outside it."""
        for start, piece in self._pieces(blocks):
            found = self.memory[start : start + len(piece)]
            if found != piece and self._differ(found, piece):
                return False
        return self.memory.startswith(self._lead) and self.memory.endswith(_FENCE)

    def _pieces(self, blocks: Sequence[Sequence[Value]]) -> Iterator[tuple[int, bytes]]:
        """Yield the blocks' bytes in pieces, each with its offset."""
        first = len(self._lead)
        for values, block_bytes in zip(blocks, self._block_bytes, strict=False):
            piece = _encoded(self._element, tuple(values), self._gap) * _PERIODS_PER_PIECE
            for start in range(0, block_bytes, len(piece)):
                yield first + start, piece[: block_bytes - start]
            first += block_bytes

    def _differ(self, found: bytearray, expected: bytes) -> bool:
        mask = self._element.mask * (len(found) // self._element.extent_bytes)
        return bool((int.from_bytes(found) ^ int.from_bytes(expected)) & int.from_bytes(mask))
