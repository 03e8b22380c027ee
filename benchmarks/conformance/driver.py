"""Making a conformance pass's calls on a real library, up to the first that fails."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial

from algorithms.collectives import collective
from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import FailureKind, JobLost
from benchmarks.evaluators.mpi import Launch
from benchmarks.launch.commands import module_command
from benchmarks.launch.job import Job
from benchmarks.launch.starting import started
from topology.errors import TunerError
from topology.units import counted

_COMMAND = module_command("benchmarks.worker.conformance")
PATIENCE_S = 15.0  # on top of what a call may be expected to take
_SLOWEST_BYTES_PER_S = 5e6

Launches = Callable[[], AbstractContextManager[Launch]]


@dataclass(frozen=True)
class FailedCase:
    case: Case | None  # None where the ranks never started
    kind: FailureKind
    reason: str


def first_fault(
    launches: Launches, ranks: int, thread_level: str, cases: Iterable[Case]
) -> FailedCase | None:
    """A fault ends the launch, since even a wrong result may have spoilt its memory."""
    program, case = [*_COMMAND, thread_level], None
    try:
        with started(launches, program, ranks, partial(_greet, ranks)) as (job, start_s):
            for case in cases:
                buffer_bytes = collective(case.collective).buffer_bytes(case.size_bytes, ranks)
                # A case may make a communicator or a tree, which can cost what the start did.
                timeout_s = patience_s(buffer_bytes, ranks) + start_s
                if wrong := job.ask(
                    asdict(case) | {"limit_s": 2 * math.ceil(timeout_s)}, timeout_s
                ):
                    return FailedCase(case, "wrong result", f"on {counted(wrong, 'rank')}")
    except JobLost as error:
        return FailedCase(case, error.kind, str(error))
    return None


def patience_s(buffer_bytes: int, ranks: int) -> float:
    """After this long, a call has hung."""
    return PATIENCE_S + buffer_bytes * min(ranks, 32) / _SLOWEST_BYTES_PER_S


def _greet(ranks: int, job: Job, _: Launch, timeout_s: float) -> tuple[Job, float]:
    """The job, and the time that it took to start."""
    began = time.monotonic()
    if (world := job.answer(timeout_s)) != ranks:
        raise TunerError(
            f"the launcher started a world of {world} instead of {ranks} ranks; run tuner doctor"
        )
    return job, time.monotonic() - began
