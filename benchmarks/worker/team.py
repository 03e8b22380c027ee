"""How the ranks coordinate: by plain messages, since collectives obey the CVARs under test."""

import json
import signal
import sys
import time
from array import array
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from benchmarks.worker.answers import answer
from benchmarks.worker.clock import Clock, Reading

_FAN_OUT = 32
_ORDER, _REPORT, _CLOCK, _GREETING = range(1, 5)
_MAX_RANKS_TO_CONNECT = 64
_MIN_ROUND_TRIPS, _MAX_ROUND_TRIPS, _SYNC_PATIENCE_S = 4, 50, 0.02
# Above this round trip a sleep's overshoot is lost in the latency, and spinning would only take
# the core from a rank that shares it.
_SLOW_ROUND_TRIP_S = 400e-6


class Team:
    """A job's ranks as a tree, with orders going down, reports coming up, and one clock."""

    def __init__(self, comm: MPI.Intracomm, shares_cores: bool = False) -> None:
        self.comm = comm
        self._shares_cores = shares_cores
        self.rank, self.size = comm.rank, comm.size
        self.round_trip_s = 0.0  # the longest in the job
        self.is_connected = False
        self._clock = Clock()
        self._sending: list[MPI.Request] = []
        self._parent = (self.rank - 1) // _FAN_OUT
        first_child = self.rank * _FAN_OUT + 1
        self._children = range(first_child, min(first_child + _FAN_OUT, self.size))

    @property
    def is_slow(self) -> bool:
        return self._shares_cores or self.round_trip_s > _SLOW_ROUND_TRIP_S

    def connect(self) -> None:
        """Greet all ranks of a small job. Transports connect on first use, which is slow."""
        if self.size <= _MAX_RANKS_TO_CONNECT:
            peers = [(self.rank + step) % self.size for step in range(1, self.size)]
            greetings = [self.comm.Irecv(bytearray(), peer, _GREETING) for peer in peers]
            greetings += [self.comm.Isend(b"", peer, _GREETING) for peer in peers]
            MPI.Request.Waitall(greetings)
            self.is_connected = True

    def now(self) -> float:
        """Read rank 0's clock."""
        return time.perf_counter() + self._clock.offset_s

    def local(self, instant: float) -> float:
        """Convert an instant on rank 0's clock to this rank's `perf_counter`."""
        return instant - self._clock.offset_s

    def doze_until(self, instant: float) -> None:
        """Sleep until then on a slow network or shared cores, and otherwise return at once."""
        if self.is_slow:
            time.sleep(max(0.0, instant - self.now()))

    def wait_until(self, instant: float) -> None:
        self.doze_until(instant)
        while self.now() < instant:
            pass

    def spread(self, order: Any = None) -> Any:
        """Give rank 0's value to every rank."""
        if self.rank:
            order = self.comm.recv(source=self._parent, tag=_ORDER)
        # Over TCP a send waits for its receipt, so blocking ones would go out one at a time.
        self._sending += [self.comm.isend(order, child, _ORDER) for child in self._children]
        return order

    def finish_sending(self) -> None:
        MPI.Request.Waitall(self._sending)
        self._sending.clear()

    def collect(self, report: Any, merge: Callable[[list[Any]], Any]) -> Any:
        """Merge all ranks' values on rank 0. Each rank merges its children's on the way up."""
        self.finish_sending()
        below = [self.comm.recv(source=child, tag=_REPORT) for child in self._children]
        merged = merge([report, *below]) if below else report
        if self.rank:
            self.comm.send(merged, self._parent, _REPORT)
        return merged

    def synchronise(self) -> None:
        """Spread rank 0's clock. In each round, the ranks that know it teach as many again.

        Neighbours come last, so that most ranks learn from one that shares their node's clock.
        """
        for step in (1 << bit for bit in reversed(range((self.size - 1).bit_length()))):
            if self.rank % (2 * step) == step:
                self._learn_clock(self.rank - step)
            elif self.rank % (2 * step) == 0 and self.rank + step < self.size:
                self._teach_clock(self.rank + step)
        own_s = self._clock.round_trip_s if self.rank else 0.0
        self.round_trip_s = self.spread(self.collect(own_s, max))

    def _teach_clock(self, pupil: int) -> None:
        answer, question = array("d", [0.0, self._clock.offset_s]), array("d", [0.0, 0.0])
        while True:
            self.comm.Recv(question, pupil, _CLOCK)
            if not question[0]:
                return
            answer[0] = time.perf_counter()
            self.comm.Send(answer, pupil, _CLOCK)

    def _learn_clock(self, teacher: int) -> None:
        answer, question = array("d", [0.0, 0.0]), array("d", [1.0, 0.0])
        readings: list[Reading] = []
        quickest_s = _SYNC_PATIENCE_S
        while len(readings) < _MIN_ROUND_TRIPS or (
            len(readings) < _MAX_ROUND_TRIPS and len(readings) * quickest_s < _SYNC_PATIENCE_S
        ):
            asked_s = time.perf_counter()
            self.comm.Send(question, teacher, _CLOCK)
            self.comm.Recv(answer, teacher, _CLOCK)
            answered_s = time.perf_counter()
            readings.append(Reading(asked_s, answer[0], answered_s))
            quickest_s = min(quickest_s, answered_s - asked_s)
        self.comm.Send(array("d", [0.0, 0.0]), teacher, _CLOCK)
        self._clock.learn(readings, teachers_offset_s=answer[1])


def next_order(team: Team, report: object) -> dict[str, Any] | None:
    """Answer with rank 0's report, and give every rank the next order, or None at the end."""
    given = None
    signal.alarm(0)
    if not team.rank:
        answer(report)
        given = json.loads(sys.stdin.readline() or "null")
    order: dict[str, Any] | None = team.spread(given)
    team.finish_sending()
    if order:
        signal.alarm(order.pop("limit_s"))  # ends a hung rank whose driver has died
    return order
