"""What the ranks report about a batch of calls, and what it says about one call. No MPI."""

from collections.abc import Sequence
from typing import NamedTuple

_BATCH_S, _MAX_CALLS = 0.001, 48
_ROOM, _GAP_S = 1.3, 1e-6
_LATE_SHARE, _LATE_FLOOR_S = 0.03, 0.5e-6


class Batch(NamedTuple):
    """Calls start a period apart, so each has the machine to itself: rooted ones would overlap."""

    calls: int = 1
    period_s: float = 0.0

    @classmethod
    def for_calls_of(cls, time_s: float) -> "Batch":
        period_s = _ROOM * time_s + _GAP_S
        return cls(max(1, min(_MAX_CALLS, int(_BATCH_S / period_s))), period_s)


class Timing(NamedTuple):
    """Each call's times are relative to its agreed start."""

    ready_s: float
    started_s: list[float]
    finished_s: list[float]
    is_right: bool

    def undisturbed_s(self, period_s: float) -> list[float]:
        """The calls that all ranks began on time, and after all had left the one before."""
        before_s = [0.0, *self.finished_s[:-1]]
        return [
            finished
            for before, started, finished in zip(
                before_s, self.started_s, self.finished_s, strict=True
            )
            if before <= period_s and started <= max(_LATE_SHARE * finished, _LATE_FLOOR_S)
        ]


def worst(timings: Sequence[Timing]) -> Timing:
    ready_s, started_s, finished_s, is_right = zip(*timings, strict=True)
    started, finished = (list(map(max, zip(*t, strict=True))) for t in (started_s, finished_s))
    return Timing(max(ready_s), started, finished, all(is_right))


def typical(times_s: Sequence[float]) -> float:
    """The mean of the middle half, which is finer than the clock's tick, as a median is not."""
    quarter = (len(times_s) + 1) // 4
    middle = sorted(times_s)[quarter : len(times_s) - quarter]
    return sum(middle) / len(middle)
