"""How much each size matters to an application."""

import math
from collections.abc import Callable, Sequence

_LEAST_WEIGHT = 0.05  # sizes that the application never uses are still tuned, with less effort
_BYTES_WORTH_A_LATENCY = 16384


def weigher(
    calls: Sequence[tuple[str, int, float]], collective: str, sizes: Sequence[int]
) -> Callable[[int], float]:
    """Each tuned size weighs as the time of the calls nearest to it, roughly; the mean is 1."""

    def nearest(size_bytes: int) -> int:
        return min(sizes, key=lambda size: abs(math.log(max(size, 1) / max(size_bytes, 1))))

    shares = dict.fromkeys(sizes, 0.0)
    for name, size_bytes, count in calls:
        if name == collective:
            shares[nearest(size_bytes)] += count * (1 + size_bytes / _BYTES_WORTH_A_LATENCY)
    mean = sum(shares.values()) / len(sizes)
    return lambda size: max(_LEAST_WEIGHT, shares[nearest(size)] / mean) if mean else 1.0
