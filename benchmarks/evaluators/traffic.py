"""Timing plain messages, which is how a network is probed."""

from collections.abc import Sequence
from typing import Protocol

Pair = tuple[int, int]  # sending rank, receiving rank


class Traffic(Protocol):
    """Bound to one running job."""

    def ping_us(self, pairs: Sequence[Pair], size_bytes: int) -> list[float]:
        """Half the best round trip of each pair. Pairs that share no rank run at once."""

    def burst_us(self, messages: Sequence[Pair], size_bytes: int) -> float:
        """The best time from a common start until all these sends and receives have ended."""
