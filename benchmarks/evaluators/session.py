"""The requests that one running job answers."""

import secrets
import time
from collections.abc import Hashable, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from algorithms.collectives import collective
from benchmarks.evaluators.interface import JobLost, Pair, Point
from benchmarks.installation import Forcing
from benchmarks.launch.job import Job
from benchmarks.preload.compiler import shared_library
from topology.errors import TunerError
from topology.placement import Shape

_SLOWEST_BYTES_PER_S = 5e6
_PAIRS_PER_REQUEST = 1000  # Hydra gives up on long input
_BURST_REPEATS = 2


@dataclass(frozen=True)
class MachineReport:
    """What the ranks on one machine say of themselves."""

    ranks: Sequence[int]  # in order
    hostname: str
    slurm_name: str
    library: str
    cores: int
    work_s: float  # how long a fixed piece of work took


@cache
def compiled_loop() -> str | None:
    """Build the worker's inner loop in C and return its path, or None without a compiler."""
    try:
        return str(shared_library([Path(__file__).parent.parent / "worker/loop.c"]))
    except TunerError:
        return None


class Session:
    """One running job. It is also that job's `Traffic`."""

    def __init__(
        self, job: Job, slowdown: float, shape: Shape, patience_s: float, start_timeout_s: float
    ) -> None:
        self.name = secrets.token_hex(4)
        self.shape = shape
        self.job = job
        self._us_per_s = 1e6 / slowdown
        self._patience_s = patience_s
        self._longest_s = 0.0
        self._kinds_used: set[Hashable] = set()
        began = time.monotonic()
        self.machines = [MachineReport(**report) for report in job.answer(start_timeout_s)]
        self.start_s = time.monotonic() - began

    def collective_us(self, point: Point, forcing: Forcing, route: Hashable = None) -> list[float]:
        candidate, communicator = point.candidate, point.communicator
        # A communicator's first call is slow, as is that of shared memory or of a topology tree.
        kind = (point.shape, candidate.collective, forcing.warm_up_key, route)
        first_use = kind not in self._kinds_used or forcing.always_warms_up
        self._kinds_used.add(kind)
        buffer_bytes = collective(candidate.collective).buffer_bytes(
            point.size_bytes, point.shape.ranks
        )
        times_s = self._ask(
            buffer_bytes,
            do="collective",
            name=candidate.collective,
            size_bytes=point.size_bytes,
            root=point.root,
            split=None if communicator.is_world else astuple(communicator),
            cvars=forcing.switched,
            on_copy=forcing.needs_new_communicator,
            first_use=first_use,
            loop=compiled_loop(),
        )
        if times_s is None:
            raise JobLost("wrong result", "a rank's buffer differed from the right answer")
        return [time_s * self._us_per_s for time_s in times_s]

    def ping_us(self, pairs: Sequence[Pair], size_bytes: int) -> list[float]:
        return [
            time_s * self._us_per_s
            for start in range(0, len(pairs), _PAIRS_PER_REQUEST)
            for time_s in self._probe(
                size_bytes, do="ping", pairs=list(pairs[start : start + _PAIRS_PER_REQUEST])
            )
        ]

    def burst_us(self, messages: Sequence[Pair], size_bytes: int) -> float:
        burst = {"do": "burst", "messages": list(messages)}
        repeats = (self._probe(size_bytes, **burst) for _ in range(_BURST_REPEATS))
        return min(map(min, repeats)) * self._us_per_s

    def _probe(self, size_bytes: int, **request: Any) -> list[float]:
        try:
            return list(self._ask(size_bytes, size_bytes=size_bytes, **request))
        except JobLost as error:
            raise TunerError(f"probing the network failed: {error}; run tuner doctor") from error

    def _ask(self, buffer_bytes: int, **request: Any) -> Any:
        began = time.monotonic()
        transfer_s = buffer_bytes * min(self.shape.ranks, 32) / _SLOWEST_BYTES_PER_S
        timeout_s = self._patience_s + transfer_s + 10 * self._longest_s
        answer = self.job.ask(request | {"buffer_bytes": buffer_bytes}, timeout_s)
        self._longest_s = max(self._longest_s, time.monotonic() - began)
        return answer
