"""Counting the messages that Open MPI really sends, which shows the algorithm that ran."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.openmpi.catalog import SEGSIZE
from algorithms.openmpi.variables import PREFIX, file_variables
from benchmarks.conformance.driver import Launches, patience_s
from benchmarks.evaluators.interface import JobLost, Pair
from benchmarks.launch.commands import module_command
from benchmarks.launch.job import Job, Launch, started
from benchmarks.launch.launchers import Launcher
from topology.errors import TunerError
from topology.placement import Shape
from tuning_json.openmpi.fences import fenced
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import format_rules
from tuning_json.table import Rule

_COMMAND = module_command("benchmarks.worker.message_counts")

Messages = dict[Pair, tuple[int, int]]  # how many, and their bytes
_SEGMENTS, _SEGMENT_BYTES = 7, 100  # which no built-in choice would take


@dataclass(frozen=True)
class CountedCall:
    name: str
    size_bytes: int
    cvars: Mapping[str, object] = field(default_factory=dict)  # set through MPI_T
    root: int = 0


def messages_of(
    launches: Launches, ranks: int, thread_level: str, calls: Sequence[CountedCall]
) -> list[Messages] | None:
    """Count each call's messages on the world, in one launch. Return None if the build cannot."""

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
    """Switch monitoring on, and add it to any list of allowed PMLs, which would else hide it."""
    allowed = environment.get(f"{PREFIX}pml", "")
    named = {f"{PREFIX}pml": f"{allowed},monitoring"} if allowed[:1] not in ("", "^") else {}
    return {**environment, **named, f"{PREFIX}pml_monitoring_enable": "1"}


def honours_rules_file(
    launcher: Launcher, hosts: Sequence[str], environment: Mapping[str, str], folder: Path
) -> bool:
    """Test a rules file in `folder` by counting the segments of a bcast between two ranks."""
    shape, size_bytes = Shape(2) if len(hosts) > 1 else Shape(1, 2), _SEGMENTS * _SEGMENT_BYTES
    pipeline = Candidate.of("bcast", "pipeline", **{SEGSIZE: _SEGMENT_BYTES})
    rules = fenced(
        RulesFile(Component.TUNED), [Rule(pipeline, 2, 2, 1, size_bytes, size_bytes)], False
    )
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".check-", buffering=0) as file:
        file.write(format_rules(rules).encode())
        under_file = {**environment, **file_variables(Component.TUNED, file.name)}
        launch = Launch(launcher.command(shape, hosts[:2]), under_file)
        call = CountedCall("bcast", size_bytes)
        try:
            counted = messages_of(lambda: nullcontext(launch), 2, "single", [call])
        except JobLost as error:
            raise TunerError(f"a job under a rules file failed ({error})") from error
    if counted is None:
        raise TunerError(
            "this Open MPI does not count its messages, so nothing shows which algorithm ran",
            "if a parameter file sets pml, repeat its value in OMPI_MCA_pml",
        )
    return counted == [{(0, 1): (_SEGMENTS, size_bytes)}]
