"""Measured latencies between nodes, and the steps in them that mark a network's levels."""

import math
from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from itertools import pairwise
from statistics import median

Pair = tuple[int, int]
Ping = Callable[[Sequence[Pair]], list[float]]

# Each on the quietest network, and on the noisiest.
_LEVEL_RATIOS = (1.07, 1.25)  # between the typical latencies of two levels
_GAP_RATIOS = (1.02, 1.12)  # between the slowest pair of one level and the fastest of the next
_AGREEMENT_RATIO = 1.08
_MOST_TRIES = 5
_DOUBTED_PAIRS = 4
_STRAY_SHARE = 0.0005


class Survey:
    """Times each pair when it is first asked for, and remembers it."""

    def __init__(self, ping_us: Ping) -> None:
        self._ping_us = ping_us
        self.latencies_us: dict[Pair, float] = {}
        self._disagreements: list[float] = []  # between each pair's two best times, as a share

    @property
    def level_ratio(self) -> float:
        """How far apart two levels have to be, to stand out of this survey's noise."""
        return self._beyond_noise(5, *_LEVEL_RATIOS)

    @property
    def gap_ratio(self) -> float:
        return self._beyond_noise(2.5, *_GAP_RATIOS)

    def _beyond_noise(self, multiple: float, least: float, most: float) -> float:
        return min(max(1 + multiple * median(self._disagreements), least), most)

    def measure(self, pairs: Iterable[Pair]) -> None:
        """Time the new pairs, each until its two best times agree: noise only adds time."""
        wanted = ((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
        tries: dict[Pair, list[float]] = {p: [] for p in wanted if p not in self.latencies_us}
        for _ in range(_MOST_TRIES):
            if unsure := [pair for pair, times in tries.items() if not _is_settled(times)]:
                for pair, time_us in zip(unsure, self._ping_us(unsure), strict=True):
                    tries[pair] = sorted([*tries[pair], time_us])
        self.latencies_us |= {pair: times[0] for pair, times in tries.items()}
        self._disagreements += [times[1] / times[0] - 1 for times in tries.values()]

    def row_us(self, node: int, others: Sequence[int]) -> list[float]:
        self.measure((node, other) for other in others)
        return [self.latencies_us[min(node, other), max(node, other)] for other in others]

    def worst(self, left_out: Sequence[int]) -> tuple[float, Pair]:
        """The farthest pair. The farthest few are timed twice more: noise ends up among them."""
        times_us = self.without(left_out)
        doubted = nlargest(_DOUBTED_PAIRS, times_us, key=times_us.__getitem__) * 2
        for pair, time_us in zip(doubted, self._ping_us(doubted), strict=True):
            self.latencies_us[pair] = times_us[pair] = min(times_us[pair], time_us)
        return max((time_us, pair) for pair, time_us in times_us.items())

    def without(self, nodes: Sequence[int]) -> dict[Pair, float]:
        left_out = set(nodes)
        return {pair: t for pair, t in self.latencies_us.items() if left_out.isdisjoint(pair)}


def level_cuts_us(survey: Survey, left_out: Sequence[int], fewest_far: int) -> list[float]:
    """The latencies, at most two and in rising order, that lie in the clearest gaps.

    A gap counts only with `fewest_far` pairs above it, and a few strays inside do not close it.
    """
    ordered = sorted(survey.without(left_out).values())
    gap_ratio, level_ratio = survey.gap_ratio, survey.level_ratio
    reach = 1 + int(len(ordered) * _STRAY_SHARE)
    gaps: list[int] = []
    for low in range(len(ordered) - reach - max(reach, fewest_far) + 1):
        if ordered[low + reach] >= ordered[low] * gap_ratio:
            above = range(low + 1, low + reach + 1)
            gaps.append(max(above, key=lambda high: ordered[high] / ordered[high - 1]))
    gaps = sorted(set(gaps))
    while gaps:
        typical = [median(ordered[a:b]) for a, b in pairwise([0, *gaps, len(ordered)])]
        ratio, weakest = min((b / a, i) for i, (a, b) in enumerate(pairwise(typical)))
        if ratio >= level_ratio and len(gaps) <= 2:
            break
        del gaps[weakest]
    return [math.sqrt(ordered[gap - 1] * ordered[gap]) for gap in gaps]


def _is_settled(times_us: Sequence[float]) -> bool:
    return len(times_us) > 1 and times_us[1] <= times_us[0] * _AGREEMENT_RATIO
