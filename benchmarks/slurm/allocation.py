"""The Slurm job that this process runs in."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from benchmarks.commands import run_command
from benchmarks.slurm.time_limits import parse_slurm_time_s
from topology.errors import TunerError
from topology.hostlist import expand

_COUNT = re.compile(r"(\d{1,6})(?:\(x(\d{1,6})\))?", re.ASCII)


@dataclass(frozen=True)
class Allocation:
    job_id: str
    hosts: tuple[str, ...]  # Slurm's node names, in the order in which ranks fill them
    cpus_per_node: tuple[int, ...] | None = None  # by host
    tasks_per_node: tuple[int, ...] | None = None  # by host, if the job asked for a task count

    @cached_property
    def ends_at(self) -> float | None:
        """Epoch seconds, from the time left, which no time zone or skewed clock can distort."""
        answer = run_command(["squeue", "--noheader", f"--jobs={self.job_id}", "--format=%L"])
        left_s = parse_slurm_time_s(answer.output.strip().partition("\n")[0])
        return None if left_s is None else time.time() + left_s

    def is_crowded(self, ppn: int) -> bool:
        """Whether some node has fewer CPUs than ranks."""
        return ppn > min(self.cpus_per_node or [ppn])

    def crowding_warning(self, ppn: int) -> str | None:
        if not self.is_crowded(ppn):
            return None
        return (
            f"this allocation has fewer than {ppn} CPUs on a node, so ranks may share a core and "
            f"spoil the timings; allocate with --ntasks-per-node={ppn} or --exclusive"
        )


def current_allocation(environment: Mapping[str, str]) -> Allocation | None:
    job_id, names = environment.get("SLURM_JOB_ID"), environment.get("SLURM_JOB_NODELIST")
    if not job_id or not names:
        return None
    hosts = tuple(expand(names))
    # Slurm fills in SLURM_TASKS_PER_NODE even for a job that says nothing of tasks.
    states_tasks = "SLURM_NTASKS" in environment or "SLURM_NTASKS_PER_NODE" in environment
    return Allocation(
        job_id,
        tuple(dict.fromkeys(hosts)),
        _counts(environment, "SLURM_JOB_CPUS_PER_NODE", len(hosts)),
        _counts(environment, "SLURM_TASKS_PER_NODE", len(hosts)) if states_tasks else None,
    )


def _counts(environment: Mapping[str, str], name: str, nodes: int) -> tuple[int, ...] | None:
    """From `4(x2),1`. Inside a smaller step the list is the step's, which tells us nothing."""
    if not environment.get(name):
        return None
    runs = []
    for item in environment[name].split(","):
        if not (match := _COUNT.fullmatch(item)):
            raise TunerError(f"{name} holds '{item[:40]}', which Slurm does not write; unset it")
        runs.append((int(match[1]), int(match[2] or 1)))
    if sum(repeats for _, repeats in runs) != nodes:
        return None
    return tuple(count for count, repeats in runs for _ in range(repeats))


def topology_text() -> str | None:
    """What `scontrol show topology` prints, or None where Slurm knows no switches or blocks."""
    answer = run_command(["scontrol", "show", "topology"])
    described = not answer.failure and re.search(r"\b(Switch|Block)Name=", answer.output)
    return answer.output if described else None
