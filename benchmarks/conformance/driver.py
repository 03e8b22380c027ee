"""Making a conformance pass's calls on a real library, up to the first that fails."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain

from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import FailureKind, JobLost
from benchmarks.launch.commands import module_command
from benchmarks.launch.job import Job, Launch, StartFailed, started
from topology.errors import TunerError
from topology.units import counted

_COMMAND = module_command("benchmarks.worker.conformance")
PATIENCE_S = 15.0  # on top of what a call may be expected to take
_SLOWEST_BYTES_PER_S = 5e6
BATCH_CASES, _BATCH_BYTES = 32, 1 << 20  # a batch that has begun is finished, whatever the time
VERBS = {"wrong result": "gave a wrong result", "hang": "hung", "crash": "crashed"}

Launches = Callable[[], AbstractContextManager[Launch]]


@dataclass(frozen=True)
class FailedCase:
    case: Case | None  # None where the ranks never started
    kind: FailureKind
    reason: str


def first_fault(
    launches: Launches,
    ranks: int,
    thread_level: str,
    cases: Iterable[Case],
    running: AbstractContextManager[tuple[Job, float]] | None = None,
) -> FailedCase | None:
    """Make the calls in batches, and return the first that is wrong, or hangs or crashes again.

    A fault ends the launch, since even a wrong result may have spoilt its memory. A `running`
    job of the timing worker, with the time that it took to start, stands in for the first.
    """
    program, greet, fresh = (
        [*_COMMAND, thread_level],
        partial(_greet, ranks),
        _batches(cases, ranks),
    )
    again: list[list[Case]] = []
    lost: list[list[Case]] = []
    while True:
        made = []
        try:
            first = None if lost else running
            with first or started(launches, program, ranks, greet) as (job, start_s):
                for batch in chain(again, fresh):
                    made.append(batch)
                    if fault := _wrong_result(job, batch, ranks, start_s):
                        return fault
            return None
        except StartFailed as error:
            return FailedCase(None, error.kind, str(error))
        except JobLost as error:
            # A rank can die or stall for reasons of its own, so only a repeat is a fault.
            if lost and len(batch) == 1:
                return FailedCase(batch[0], error.kind, str(error))
            if batch in lost:
                reason = f"or in one of the {len(batch) - 1} calls right after it: {error}"
                return FailedCase(batch[0], error.kind, reason)
            logging.getLogger("mpi-tuner").warning(
                f"the conformance pass {VERBS[error.kind]} ({error}); trying its calls again"
            )
            lost.append(batch)
            # Earlier calls may have done the damage. Single ones show where it strikes.
            again = [*made[:-1], *([case] for case in batch), batch, *again[len(made) :]]


def _batches(cases: Iterable[Case], ranks: int) -> Iterator[list[Case]]:
    batch: list[Case] = []
    for case in cases:
        batch.append(case)
        if len(batch) == BATCH_CASES or sum(c.buffer_bytes(ranks) for c in batch) >= _BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _wrong_result(job: Job, batch: list[Case], ranks: int, start_s: float) -> FailedCase | None:
    # Each communicator, with its trees, can cost what the start did.
    timeout_s = start_s * len({case.communicator for case in batch})
    timeout_s += patience_s(sum(case.buffer_bytes(ranks) for case in batch), ranks)
    order = {"cases": [asdict(case) for case in batch], "limit_s": 2 * math.ceil(timeout_s)}
    order |= {"do": "check", "buffer_bytes": 0}  # which the timing worker needs
    for case, wrong in zip(batch, job.ask(order, timeout_s), strict=True):
        if wrong:
            return FailedCase(case, "wrong result", f"on {counted(wrong, 'rank')}")
    return None


def patience_s(buffer_bytes: int, ranks: int) -> float:
    """Return the time after which a call counts as hung."""
    return PATIENCE_S + buffer_bytes * min(ranks, 32) / _SLOWEST_BYTES_PER_S


def _greet(ranks: int, job: Job, _: Launch, timeout_s: float) -> tuple[Job, float]:
    """Check the size of the world, and return the job with the time that it took to start."""
    began = time.monotonic()
    if (world := job.answer(timeout_s)[0]) != ranks:
        raise TunerError(
            f"the launcher started a world of {world} instead of {ranks} ranks; run tuner doctor"
        )
    return job, time.monotonic() - began
