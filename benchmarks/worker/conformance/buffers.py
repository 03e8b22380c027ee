"""Buffers of repeating elements, which can tell what they hold."""

from collections.abc import Sequence

from benchmarks.worker.conformance.data import PERIOD, Element, Value

_FENCE = b"\x5a" * 64  # after the last element, where an overrun would land
_PERIODS_PER_BLOCK = 256  # compared at once, so that no second whole copy is needed


class Buffer:
    def __init__(self, element: Element, count: int, values: Sequence[Value], gap: int) -> None:
        """`gap` fills the bytes that the datatype skips."""
        self._element, self._gap = element, gap
        self._length = count * element.extent_bytes
        self.memory = bytearray(self._period(values)) * -(-count // PERIOD)
        self.memory[self._length :] = _FENCE
        self._lead = _FENCE[: element.lower_bound_bytes]
        self.memory[:0] = self._lead

    def holds(self, values: Sequence[Value]) -> bool:
        block = self._period(values) * min(_PERIODS_PER_BLOCK, self._length + 1)
        end = len(self._lead) + self._length
        for start in range(len(self._lead), end, len(block)):
            found = self.memory[start : min(start + len(block), end)]
            if not block.startswith(found) and self._differ(found, block[: len(found)]):
                return False
        return self.memory.startswith(self._lead) and self.memory.endswith(_FENCE)

    def _period(self, values: Sequence[Value]) -> bytes:
        return b"".join(self._element.encode(value, self._gap) for value in values)

    def _differ(self, found: bytearray, expected: bytes) -> bool:
        mask = self._element.mask * (len(found) // self._element.extent_bytes)
        return bool((int.from_bytes(found) ^ int.from_bytes(expected)) & int.from_bytes(mask))
