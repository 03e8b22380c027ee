"""Making a conformance pass's calls on a real library, up to the first that fails."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass

from benchmarks.commands import module_command
from benchmarks.conformance_cases import Case
from benchmarks.evaluator import FailureKind, JobLost
from benchmarks.job import Job
from benchmarks.mpi import Launch
from topology.errors import TunerError
from topology.units import counted

_COMMAND = module_command("benchmarks.worker.conformance")
_STARTS = 3
_START_TIMEOUT_S, _START_S_PER_RANK = 60.0, 0.02
PATIENCE_S = 15.0  # on top of what a call may be expected to take
_SLOWEST_BYTES_PER_S = 5e6

Launches = Callable[[], AbstractContextManager[Launch]]


@dataclass(frozen=True)
class Fault:
    case: Case | None  # None where the ranks never started
    kind: FailureKind
    reason: str


def first_fault(
    launches: Launches, ranks: int, thread_level: str, cases: Sequence[Case]
) -> Fault | None:
    """A fault ends the launch, since even a wrong result may have spoilt its memory."""
    case = None
    try:
        with _started(launches, ranks, thread_level) as (job, start_s):
            for case in cases:
                transfer_s = case.size_bytes * min(ranks, 32) / _SLOWEST_BYTES_PER_S
                # A case may make a communicator or a tree, which can cost what the start did.
                timeout_s = PATIENCE_S + start_s + transfer_s
                if wrong := job.ask(
                    asdict(case) | {"limit_s": 2 * math.ceil(timeout_s)}, timeout_s
                ):
                    return Fault(case, "wrong result", f"on {counted(wrong, 'rank')}")
    except JobLost as error:
        return Fault(case, error.kind, str(error))
    return None


@contextmanager
def _started(launches: Launches, ranks: int, thread_level: str) -> Iterator[tuple[Job, float]]:
    """A running job and the time that it took to start. One bad start is nobody's fault."""
    for starts_left in reversed(range(_STARTS)):
        with ExitStack() as stack:
            launch, began = stack.enter_context(launches()), time.monotonic()
            job = Job([*launch.command, *_COMMAND, thread_level], launch.environment)
            stack.callback(job.stop)
            try:
                world = job.answer(_START_TIMEOUT_S + _START_S_PER_RANK * ranks)
            except JobLost:
                if starts_left:
                    continue
                raise
            if world != ranks:
                raise TunerError(
                    f"the launcher started a world of {world} instead of {ranks} ranks; "
                    "run tuner doctor"
                )
            yield job, time.monotonic() - began
            return
