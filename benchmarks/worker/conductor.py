"""Rank 0: takes requests from standard input, leads the ranks through them, and answers."""

import json
import os
import signal
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

from benchmarks.worker.answers import answer
from benchmarks.worker.clock import sync_interval_s
from benchmarks.worker.rank import Rank, Split
from benchmarks.worker.timing import REPEAT_FOR_S, Batch, Timing, time_in_batches

_MAX_REPEATS, _MAX_LATE_STARTS = 7, 3
_LATE_SHARE, _LATE_FLOOR_S = 0.03, 2e-6


class _WrongResult(Exception):
    pass


class Conductor:
    def __init__(self, rank: Rank) -> None:
        self._rank, self._team = rank, rank.team
        self._capacity_bytes = 0
        self._split: Split = None
        self._copy_for: dict[str, int] | None = None
        self._next_sync = 0.0
        self._synchronise()
        # How long recent orders took to reach the last rank.
        self._deliveries_s = deque([0.6 * self._team.round_trip_s + 100e-6] * 3, maxlen=3)
        self._opened_cvars: set[str] = set()
        self._offered_loop: str | None = None

    def answer(self, do: str, buffer_bytes: int, **request: Any) -> Any:
        if buffer_bytes > self._capacity_bytes:
            self._order("reserve", size_bytes=buffer_bytes)
            self._capacity_bytes = buffer_bytes
        return getattr(self, do)(**request)

    def introduce(self) -> list[Any]:
        return sorted(self._order("introduce"), key=lambda report: report["ranks"])

    def check(self, cases: list[dict[str, Any]], limit_s: int) -> list[int]:
        """Return how many ranks got each case wrong. `_listen` ends a job whose driver has died."""
        return list(self._order("check", cases=cases))

    def ping(self, **request: Any) -> list[float]:
        return [time_s for _, time_s in sorted(self._order("ping", **request))]

    def burst(self, **request: Any) -> list[float]:
        return self._one_by_one(partial(self._start_together, "burst", request), first_use=False)

    def collective(
        self, split: Split, first_use: bool, on_copy: bool, loop: str | None, **request: Any
    ) -> list[float] | None:
        """Return samples of one call's time, or None if a result was wrong."""
        if split != self._split:
            self._order("use_communicator", split=split)
            self._split, self._copy_for = split, None
        cvars = request["cvars"]
        if (copy_for := cvars if on_copy else None) != self._copy_for:
            self._order("use_copy", cvars=copy_for)
            self._copy_for = copy_for
        if not self._opened_cvars.issuperset(cvars):
            self._order("switch", cvars=cvars)  # the first use of a CVAR is slow
            self._opened_cvars.update(cvars)
        run = partial(self._start_together, "collective", request)
        try:
            if self._team.is_slow:
                return self._one_by_one(run, first_use)
            self._offer_loop(loop)
            return time_in_batches(run)
        except _WrongResult:
            return None

    def _offer_loop(self, path: str | None) -> None:
        """Make all ranks use the compiled loop, or none if any cannot load it."""
        if path != self._offered_loop and not self._order("use_loop", path=path):
            self._order("use_loop", path=None)
        self._offered_loop = path

    def _one_by_one(self, run: Callable[[Batch], Timing], first_use: bool) -> list[float]:
        is_slow = self._team.is_slow
        # On a slow network, cold caches are lost in the latency and a warm-up doubles the cost.
        warm_ups = int(first_use or not (is_slow and self._team.is_connected))
        times_s: list[float] = []
        late_starts, quiet_s = 0, 0.0
        while sum(times_s) < REPEAT_FOR_S and len(times_s) < _MAX_REPEATS:
            ready_s, [started_s], [finished_s], _ = run(Batch(1, quiet_s))
            quiet_s = 0.0 if is_slow else 1.2 * finished_s
            # Sleeping ranks share cores, and their turn-taking at the start is part of every call.
            delay_s = ready_s if is_slow else started_s
            is_late = delay_s > max(_LATE_SHARE * finished_s, _LATE_FLOOR_S)
            if warm_ups:
                warm_ups -= 1
            elif is_late and late_starts < _MAX_LATE_STARTS:
                late_starts += 1
            else:
                times_s.append(finished_s)
        return times_s

    def _start_together(self, operation: str, request: dict[str, Any], batch: Batch) -> Timing:
        """Run a batch from an agreed instant, and return the worst of the ranks' timings."""
        if self._team.now() > self._next_sync:
            self._synchronise()
        # The median, so that one descheduled rank does not lengthen the later waits.
        lead_s = 1.3 * sorted(self._deliveries_s)[1] + 50e-6
        start = self._team.now() + lead_s
        timing: Timing = self._order(operation, start=start, batch=batch, **request)
        if not timing.is_right:
            raise _WrongResult
        self._deliveries_s.append(lead_s + timing.ready_s)
        return timing

    def _synchronise(self) -> None:
        began = self._team.now()
        self._order("synchronise")
        ended = self._team.now()
        self._next_sync = ended + sync_interval_s(ended - began, self._team.round_trip_s)

    def _order(self, order: str, /, **arguments: Any) -> Any:
        return self._rank.obey(self._team.spread((order, arguments)))


def _listen(requests: "SimpleQueue[Any]") -> None:
    """Queue the requests. If they end with no `null`, the tuner has died, so end the job."""
    for line in sys.stdin:
        requests.put(request := json.loads(line))
        if request is None:
            return
    os.kill(os.getpid(), signal.SIGKILL)  # Hydra can overlook a rank that merely exits


def run(shares_cores: bool) -> None:
    rank = Rank(shares_cores)
    rank.team.connect()
    if rank.team.rank:
        while order := rank.team.spread():
            rank.obey(order)
    else:
        _serve(rank)
    rank.team.finish_sending()


def _serve(rank: Rank) -> None:
    requests: SimpleQueue[Any] = SimpleQueue()
    conductor = Conductor(rank)
    answer(conductor.introduce())
    Thread(target=_listen, args=(requests,), daemon=True).start()
    while request := requests.get():
        answer(conductor.answer(**request))
    rank.team.spread(None)
