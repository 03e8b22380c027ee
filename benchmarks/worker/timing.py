"""What the ranks report about a batch of calls, and what it says about one call. No MPI."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

REPEAT_FOR_S = 0.002
_MAX_BATCHES, _MAX_CALIBRATIONS = 3, 6
_BATCH_S, _MAX_CALLS = 0.001, 48
# Megabytes take several calls to settle in a shared cache, and leave it again while a rank waits.
_LONG_BATCH_S, _FEW_CALLS = 0.012, 10
_ROOM, _GAP_S, _MOST_SLACK = 1.15, 1e-6, 1.25
_LATE_SHARE, _LATE_FLOOR_S = 0.03, 0.5e-6


class Batch(NamedTuple):
    """Calls that start a period apart, since rooted ones would otherwise overlap."""

    calls: int = 1
    period_s: float = 0.0

    @classmethod
    def for_calls_of(cls, time_s: float) -> "Batch":
        period_s = _ROOM * time_s + _GAP_S
        calls = max(1, min(_FEW_CALLS, _LONG_BATCH_S / period_s), _BATCH_S / period_s)
        return cls(int(min(_MAX_CALLS, calls)), period_s)


class Timing(NamedTuple):
    """The times of a batch's calls, each counted from its agreed start."""

    ready_s: float
    started_s: list[float]
    finished_s: list[float]
    is_right: bool

    def undisturbed_s(self, period_s: float) -> list[float]:
        """Return the times of calls that all ranks began on time, after the previous had ended."""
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


def time_in_batches(run: Callable[[Batch], Timing]) -> list[float]:
    """Take one sample from each batch. The batches that find the right period are the warm-up."""
    expected_s = run(Batch()).finished_s[0]
    times_s: list[float] = []
    spoiled_s: list[float] = []  # of batches in which no call began on time
    timed_s, calibrations, needs_slack = 0.0, 0, False
    while timed_s < REPEAT_FOR_S and len(times_s) + len(spoiled_s) < _MAX_BATCHES:
        batch = Batch.for_calls_of(expected_s)
        timing = run(batch)
        undisturbed_s = timing.undisturbed_s(batch.period_s)
        is_clean = 2 * len(undisturbed_s) >= batch.calls
        time_s = _typical(undisturbed_s or timing.finished_s[:1])
        slack = batch.period_s / Batch.for_calls_of(time_s).period_s
        fits = is_clean and slack < (2 if needs_slack else _MOST_SLACK)
        is_warm = calibrations > 0 or batch.calls == 1
        if not (fits and is_warm) and calibrations < _MAX_CALIBRATIONS:
            calibrations += 1
        elif undisturbed_s:
            times_s.append(time_s)
            timed_s += batch.calls * time_s
        else:
            spoiled_s.append(time_s)
        is_crowded = not is_clean and batch.calls > 1
        needs_slack |= is_crowded
        # A rank that loses its core crowds a batch too, and no period helps against that.
        expected_s = min(1.5 * batch.period_s, 4 * time_s) if is_crowded else time_s
    return times_s or [min(spoiled_s)]


def _typical(times_s: Sequence[float]) -> float:
    """Average the middle half. Unlike a median, that is finer than the clock's tick."""
    quarter = (len(times_s) + 1) // 4
    middle = sorted(times_s)[quarter : len(times_s) - quarter]
    return sum(middle) / len(middle)
