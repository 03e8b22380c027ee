"""Which messages a call really sends, as Open MPI's monitoring counts them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from algorithms.collectives import collective
from algorithms.openmpi.variables import PREFIX
from benchmarks.conformance.driver import Launches, patience_s
from benchmarks.evaluators.mpi import Launch
from benchmarks.evaluators.traffic import Pair
from benchmarks.launch.commands import module_command
from benchmarks.launch.job import Job
from benchmarks.launch.starting import started

_COMMAND = module_command("benchmarks.worker.message_counts")

Messages = dict[Pair, tuple[int, int]]  # how many, and their bytes


@dataclass(frozen=True)
class CountedCall:
    name: str
    size_bytes: int
    cvars: Mapping[str, object] = field(default_factory=dict)  # set through MPI_T
    root: int = 0


def messages_of(
    launches: Launches, ranks: int, thread_level: str, calls: Sequence[CountedCall]
) -> list[Messages] | None:
    """Of each call on the world, in one launch. None if this build cannot count them."""

    @contextmanager
    def monitored() -> Iterator[Launch]:
        with launches() as launch:
            yield replace(launch, environment=_monitoring(launch.environment))

    def greet(job: Job, _: Launch, timeout_s: float) -> Job | None:
        return job if job.answer(timeout_s) else None

    with started(monitored, [*_COMMAND, thread_level], ranks, greet) as job:
        return [_counted(job, call, ranks) for call in calls] if job else None


def _counted(job: Job, call: CountedCall, ranks: int) -> Messages:
    timeout_s = 2 * patience_s(collective(call.name).buffer_bytes(call.size_bytes, ranks), ranks)
    rows = job.ask(asdict(call) | {"limit_s": 2 * math.ceil(timeout_s)}, timeout_s)
    return {(source, target): (count, size) for source, target, count, size in rows}


def _monitoring(environment: Mapping[str, str]) -> dict[str, str]:
    """A list of allowed PMLs hides the monitoring one unless it names it too."""
    allowed = environment.get(f"{PREFIX}pml", "")
    named = {f"{PREFIX}pml": f"{allowed},monitoring"} if allowed[:1] not in ("", "^") else {}
    return {**environment, **named, f"{PREFIX}pml_monitoring_enable": "1"}
