"""One rank's estimate of rank 0's clock, and how long that stays good. No MPI."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_DRIFT = 20e-6  # seconds a second, between two machines' crystals
_SYNC_SHARE = 0.04
_SOONEST_SYNC_S, _LATEST_SYNC_S = 0.05, 5.0


class Reading(NamedTuple):
    """A question to a rank that knows the time. Each rank reads its own clock."""

    asked_s: float
    remote_s: float
    answered_s: float

    @property
    def round_trip_s(self) -> float:
        return self.answered_s - self.asked_s


class Clock:
    def __init__(self) -> None:
        self.offset_s = 0.0
        self.round_trip_s = math.inf  # the quickest ever: a network does not turn slow
        self._ahead_s = 0.0  # the teacher's clock less this one
        self._error_s, self._learnt_s = math.inf, 0.0

    def learn(self, readings: Sequence[Reading], teachers_offset_s: float) -> None:
        """Set the offset from the quickest round trip, which is the most symmetric one."""
        best = min(readings, key=lambda reading: reading.round_trip_s)
        self.round_trip_s = min(self.round_trip_s, best.round_trip_s)
        error_s = best.round_trip_s / 2
        if error_s <= self._error_s + _DRIFT * (best.asked_s - self._learnt_s):
            # Clocks count from a machine's boot, so two that agree this well are one and the same.
            is_shared = best.asked_s <= best.remote_s <= best.answered_s
            self._ahead_s = 0.0 if is_shared else best.remote_s - best.asked_s - error_s
            self._error_s, self._learnt_s = error_s, best.asked_s
        self.offset_s = teachers_offset_s + self._ahead_s


def sync_interval_s(sync_took_s: float, round_trip_s: float) -> float:
    """Space synchronisations so that they are rare, but come before clocks drift by a latency."""
    drifted_s = max(_SOONEST_SYNC_S, round_trip_s / 2 / _DRIFT)
    return min(sync_took_s / _SYNC_SHARE, drifted_s, _LATEST_SYNC_S)
