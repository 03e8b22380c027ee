"""Rank 0: takes requests from standard input, leads the ranks through them, and answers."""

import json
import os
import signal
import sys
from collections import deque
from queue import SimpleQueue
from threading import Thread
from typing import Any

from benchmarks.worker import ANSWER_MARK
from benchmarks.worker.rank import Rank, Timing

_MAX_RANKS_TO_CONNECT = 64
_SYNC_SHARE = 0.04  # of the time goes to the clocks, which drift by microseconds a second
_REPEAT_FOR_S, _MAX_REPEATS = 0.002, 7
_MAX_LATE_STARTS = 3
_LATE_SHARE, _LATE_FLOOR_S = 0.03, 2e-6


class Conductor:
    def __init__(self, rank: Rank) -> None:
        self._rank, self._team = rank, rank.team
        self._capacity_bytes = 0
        self._next_sync = 0.0
        self._synchronise()
        # How long recent orders took to reach the last rank.
        self._deliveries_s = deque([0.6 * self._team.round_trip_s + 100e-6] * 3, maxlen=3)
        self._opened_cvars: set[str] = set()
        # Transports connect on first use, which no candidate should pay for.
        self._connected = self._team.size <= _MAX_RANKS_TO_CONNECT
        if self._connected:
            ranks = range(self._team.size)
            messages = [(a, b) for a in ranks for b in ranks if a != b]
            self._order("burst", messages=messages, size_bytes=0, start=0.0, quiet_s=0.0)

    def introduce(self) -> list[Any]:
        return sorted(self._order("introduce"), key=lambda report: report["rank"])

    def ping(self, **request: Any) -> list[float]:
        self._reserve(request["size_bytes"])
        times_s = {i: t for report in self._order("ping", **request) for i, t in report.items()}
        return [times_s[index] for index in sorted(times_s)]

    def time(self, operation: str, first_use: bool, **request: Any) -> list[float] | None:
        """The time of each call, or None if a result was wrong."""
        self._reserve(request["size_bytes"])
        if not self._opened_cvars.issuperset(cvars := request.get("cvars", ())):
            self._order("switch", cvars=cvars)  # the first use of a CVAR is slow
            self._opened_cvars.update(cvars)
        # On a slow network, cold caches are lost in the latency and a warm-up doubles the cost.
        warm_ups = int(first_use or not (self._team.is_slow and self._connected))
        times_s: list[float] = []
        late_starts, quiet_s = 0, 0.0
        while sum(times_s) < _REPEAT_FOR_S and len(times_s) < _MAX_REPEATS:
            last = self._start_together(operation, request, quiet_s)
            if not last.is_right:
                return None
            quiet_s = 0.0 if self._team.is_slow else 1.2 * last.finished_s
            if warm_ups:
                warm_ups -= 1
            elif self._started_late(last) and late_starts < _MAX_LATE_STARTS:
                late_starts += 1
            else:
                times_s.append(last.finished_s)
        return times_s

    def _started_late(self, last: Timing) -> bool:
        # Sleeping ranks share cores, and their turn-taking at the start is part of every call.
        delay_s = last.ready_s if self._team.is_slow else last.started_s
        return delay_s > max(_LATE_SHARE * last.finished_s, _LATE_FLOOR_S)

    def _start_together(self, operation: str, request: dict[str, Any], quiet_s: float) -> Timing:
        """One call: the worst of each rank's timing."""
        if self._team.now() > self._next_sync:
            self._synchronise()
        # The median, so that one descheduled rank does not lengthen the later waits.
        lead_s = 1.3 * sorted(self._deliveries_s)[1] + 50e-6
        start = self._team.now() + lead_s
        reports = self._order(operation, start=start, quiet_s=quiet_s, **request)
        ready, started, finished, right = zip(*reports, strict=True)
        self._deliveries_s.append(lead_s + max(ready))
        return Timing(max(ready), max(started), max(finished), all(right))

    def _synchronise(self) -> None:
        began = self._team.now()
        self._order("synchronise")
        self._next_sync = began + (self._team.now() - began) / _SYNC_SHARE

    def _reserve(self, size_bytes: int) -> None:
        if size_bytes > self._capacity_bytes:
            self._order("reserve", size_bytes=size_bytes)
            self._capacity_bytes = size_bytes

    def _order(self, order: str, /, **arguments: Any) -> list[Any]:
        return self._rank.obey(self._team.spread((order, arguments)))


def _listen(requests: "SimpleQueue[Any]") -> None:
    """Input that ends with no `null` means that the tuner died: end the job, even mid-call."""
    for line in sys.stdin:
        requests.put(request := json.loads(line))
        if request is None:
            return
    os.kill(os.getpid(), signal.SIGKILL)  # Hydra can overlook a rank that merely exits


def _answer(value: object) -> None:
    # One line in one write: Slurm's output stalls on a second small packet.
    sys.stdout.write(f"{ANSWER_MARK}{json.dumps(value)}\n")
    sys.stdout.flush()


def run(shares_cores: bool) -> None:
    rank = Rank(shares_cores)
    if rank.team.rank:
        while order := rank.team.spread():
            rank.obey(order)
    else:
        _serve(rank)
    rank.team.finish_sending()


def _serve(rank: Rank) -> None:
    requests: SimpleQueue[Any] = SimpleQueue()
    conductor = Conductor(rank)
    _answer(conductor.introduce())
    Thread(target=_listen, args=(requests,), daemon=True).start()
    while request := requests.get():
        _answer(getattr(conductor, request.pop("do"))(**request))
    rank.team.spread(None)
