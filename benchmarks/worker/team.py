"""How the ranks coordinate: by plain messages, since collectives obey the CVARs under test."""

import time
from typing import Any

from mpi4py import MPI

_FAN_OUT = 32
_ORDER, _REPORT, _CLOCK = range(1, 4)
_MIN_ROUND_TRIPS, _MAX_ROUND_TRIPS, _SYNC_PATIENCE_S = 4, 50, 0.02
# Above this round trip a sleep's overshoot is lost in the latency, and spinning would only take
# the core from a rank that shares it.
_SLOW_ROUND_TRIP_S = 400e-6


class Team:
    def __init__(self, comm: MPI.Intracomm, shares_cores: bool) -> None:
        self.comm = comm
        self._shares_cores = shares_cores
        self.rank, self.size = comm.rank, comm.size
        self.round_trip_s = 0.0  # the longest in the job
        self._offset_s = 0.0
        self._sending: list[MPI.Request] = []
        self._parent = (self.rank - 1) // _FAN_OUT
        first_child = self.rank * _FAN_OUT + 1
        self._children = range(first_child, min(first_child + _FAN_OUT, self.size))

    @property
    def is_slow(self) -> bool:
        return self._shares_cores or self.round_trip_s > _SLOW_ROUND_TRIP_S

    def now(self) -> float:
        """Rank 0's clock."""
        return time.perf_counter() + self._offset_s

    def wait_until(self, instant: float) -> None:
        if self.is_slow:
            time.sleep(max(0.0, instant - self.now()))
        local_instant = instant - self._offset_s
        while time.perf_counter() < local_instant:
            pass

    def spread(self, order: Any = None) -> Any:
        """Rank 0's value, on every rank."""
        if self.rank:
            order = self.comm.recv(source=self._parent, tag=_ORDER)
        # Over TCP a send waits for its receipt, so blocking ones would go out one at a time.
        self._sending += [self.comm.isend(order, child, _ORDER) for child in self._children]
        return order

    def finish_sending(self) -> None:
        MPI.Request.Waitall(self._sending)
        self._sending.clear()

    def collect(self, report: Any) -> list[Any]:
        """Every rank's value, on rank 0, in no particular order."""
        self.finish_sending()
        reports = [report]
        for child in self._children:
            reports += self.comm.recv(source=child, tag=_REPORT)
        if self.rank:
            self.comm.send(reports, self._parent, _REPORT)
        return reports

    def synchronise(self) -> None:
        """In each round, the ranks that know rank 0's clock teach as many again."""
        round_trip_s = 0.0
        for step in (1 << bit for bit in range((self.size - 1).bit_length())):
            if self.rank < step and self.rank + step < self.size:
                while self.comm.recv(source=self.rank + step, tag=_CLOCK):
                    self.comm.send(self.now(), self.rank + step, _CLOCK)
            elif step <= self.rank < 2 * step:
                round_trip_s = self._learn_clock(self.rank - step)
        self.round_trip_s = self.spread(max(self.collect(round_trip_s)))

    def _learn_clock(self, teacher: int) -> float:
        """The quickest round trip is the most symmetric one."""
        readings: list[tuple[float, float]] = []
        while len(readings) < _MIN_ROUND_TRIPS or (
            len(readings) < _MAX_ROUND_TRIPS and len(readings) * min(readings)[0] < _SYNC_PATIENCE_S
        ):
            asked = time.perf_counter()
            self.comm.send(True, teacher, _CLOCK)
            remote = self.comm.recv(source=teacher, tag=_CLOCK)
            answered = time.perf_counter()
            readings.append((answered - asked, remote - (asked + answered) / 2))
        self.comm.send(False, teacher, _CLOCK)
        round_trip_s, self._offset_s = min(readings)
        return round_trip_s
