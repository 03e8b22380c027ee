"""The Slurm job that this process runs in, and where srun puts the ranks of its steps."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from benchmarks.launch.commands import run_command
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.slurm.site import parse_slurm_time_s
from topology.errors import TunerError
from topology.hostlist import expand

_COUNT = re.compile(r"(\d{1,6})(?:\(x(\d{1,6})\))?", re.ASCII)
_FIRST_IN_TOPOLOGY_ORDER = (26, 5)
# srun reads these as options. They describe the job's own tasks, or would take our output away.
_TASK_OPTIONS = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_GPU_BIND",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_HOSTFILE",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
)
_STREAM_OPTIONS = (
    "SLURM_EXPORT_ENV",
    "SLURM_LABELIO",
    "SLURM_STDERRMODE",
    "SLURM_STDOUTMODE",
    "SLURM_UNBUFFEREDIO",
    "SRUN_ERROR",
    "SRUN_EXPORT_ENV",
    "SRUN_OUTPUT",
)
_REPORT = 'echo "rank $SLURM_PROCID of $SLURM_NTASKS on $SLURMD_NODENAME"'


@dataclass(frozen=True)
class Allocation(ScheduledJob):
    listed_hosts: tuple[str, ...] | None = None  # the node list, unless srun is known to follow it
    one_node_network: str | None = None  # the --network that a step on one node needs

    @cached_property
    def ends_at(self) -> float | None:
        """The job's end in epoch seconds, found from the time left so that no clock skew counts."""
        answer = run_command(["squeue", "--noheader", f"--jobs={self.job_id}", "--format=%L"])
        left_s = parse_slurm_time_s(answer.output.strip().partition("\n")[0])
        return None if left_s is None else time.time() + left_s

    def topology_text(self) -> str | None:
        return topology_text()

    def is_crowded(self, ppn: int) -> bool:
        """Tell whether some node has fewer CPUs than ranks."""
        return ppn > min(self.cpus_per_node or [ppn])

    def crowding_warning(self, ppn: int) -> TunerError | None:
        if not self.is_crowded(ppn):
            return None
        return TunerError(
            f"this allocation has fewer than {ppn} CPUs on a node, so ranks may share a core and "
            "spoil the timings",
            f"allocate with --ntasks-per-node={ppn} or --exclusive",
        )


def current_allocation(environment: Mapping[str, str]) -> Allocation | None:
    job_id, names = environment.get("SLURM_JOB_ID"), environment.get("SLURM_JOB_NODELIST")
    if not job_id or not names:
        return None
    hosts = tuple(expand(names))
    # Slurm fills in SLURM_TASKS_PER_NODE even for a job that says nothing of tasks.
    states_tasks = "SLURM_NTASKS" in environment or "SLURM_NTASKS_PER_NODE" in environment
    allocation = Allocation(
        job_id,
        tuple(dict.fromkeys(hosts)),
        _counts(environment, "SLURM_JOB_CPUS_PER_NODE", len(hosts)),
        _counts(environment, "SLURM_TASKS_PER_NODE", len(hosts)) if states_tasks else None,
    )
    configuration = run_command(["scontrol", "show", "config"], environment).output
    # Slingshot gives such a step no network unless it asks, and refuses it where it may not ask.
    if re.search(r"\bsingle_node_vni=user\b", configuration, re.IGNORECASE):
        options = [*environment.get("SLURM_NETWORK", "").split(","), "single_node_vni"]
        network = ",".join(dict.fromkeys(filter(None, options)))
        allocation = replace(allocation, one_node_network=network)
    if len(allocation.hosts) == 1 or _follows_node_list(configuration):
        return allocation
    return _in_rank_order(allocation, environment)


def _follows_node_list(configuration: str) -> bool:
    """Tell whether srun fills nodes in the list's order. Newer ones follow the topology's."""
    version = re.search(r"^SLURM_VERSION\s*= (\d+)\.(\d+)", configuration, re.MULTILINE)
    is_older = version and (int(version[1]), int(version[2])) < _FIRST_IN_TOPOLOGY_ORDER
    return bool(is_older) or "NO_DIST_TOPO_BLOCK" in configuration.upper()


def _in_rank_order(allocation: Allocation, environment: Mapping[str, str]) -> Allocation:
    listed = allocation.hosts
    hosts = hosts_in_block_order(len(listed), environment)
    if sorted(hosts) != sorted(listed):
        hosts = listed  # a worker checks where its ranks land, and `tuner env` asks srun again

    def reordered(counts: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return counts and tuple(map(dict(zip(listed, counts, strict=False)).__getitem__, hosts))

    return replace(
        allocation,
        hosts=hosts,
        cpus_per_node=reordered(allocation.cpus_per_node),
        tasks_per_node=reordered(allocation.tasks_per_node),
        listed_hosts=listed,
    )


def _counts(environment: Mapping[str, str], name: str, nodes: int) -> tuple[int, ...] | None:
    """Read each node's count from `4(x2),1`. Return None if the list is of a smaller step."""
    if not environment.get(name):
        return None
    runs = []
    for item in environment[name].split(","):
        if not (match := _COUNT.fullmatch(item)):
            raise TunerError(f"{name} holds '{item[:40]}', which Slurm does not write", "unset it")
        runs.append((int(match[1]), int(match[2] or 1)))
    if sum(repeats for _, repeats in runs) != nodes:
        return None
    return tuple(count for count, repeats in runs for _ in range(repeats))


def topology_text() -> str | None:
    """Ask `scontrol show topology` about this job's partition. Return None if it names no nodes."""
    own = []
    if partition := os.environ.get("SLURM_JOB_PARTITION"):
        answer = run_command(["scontrol", "--all", "--oneliner", "show", "partition", partition])
        if answer.failure:
            return None
        own = re.findall(r"\sTopology=(?!\(null\))(\S+)", answer.output)
    answer = run_command(["scontrol", "show", "topology", *own])
    described = not answer.failure and re.search(r"\b(Switch|Block|Ring|Torus)Name=", answer.output)
    return answer.output if described else None


def _env_without(*names: str) -> tuple[str, ...]:
    # Overlap, because an interactive shell or a step that is still ending holds the CPUs.
    return ("env", *(f"--unset={name}" for name in names), "SLURM_OVERLAP=1")


CLEAN_START = _env_without(*_TASK_OPTIONS, *_STREAM_OPTIONS)


def hosts_in_block_order(nodes: int, environment: Mapping[str, str]) -> tuple[str, ...]:
    """List the hosts in the order that our own steps fill them, or none if srun does not say."""
    layout = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    return _hosts_by_rank([*CLEAN_START, "srun", *layout, "--distribution=block"], environment)


def hosts_under_plain_srun(
    nodes: int, ppn: int | None, environment: Mapping[str, str]
) -> tuple[str, ...]:
    """List each rank's host under the user's srun, with the job's tasks unless `ppn` is given."""
    layout = (
        [f"--nodes={nodes}", f"--ntasks={nodes * ppn}", f"--ntasks-per-node={ppn}"] if ppn else []
    )
    return _hosts_by_rank([*_env_without(*_STREAM_OPTIONS), "srun", *layout], environment)


def _hosts_by_rank(srun: list[str], environment: Mapping[str, str]) -> tuple[str, ...]:
    if environment.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return ()  # each task of the step that we are in would start a step of its own
    words = [*srun, "--mpi=none", "--input=none", "--chdir=/", "--quiet", "/bin/sh", "-c", _REPORT]
    job = run_command(words, environment)
    answers = re.findall(r"^rank (\d+) of (\d+) on (\S+)$", job.output, re.MULTILINE)
    hosts = {int(rank): host for rank, count, host in answers if int(count) == len(answers)}
    if job.failure or sorted(hosts) != list(range(len(answers))):
        return ()
    return tuple(hosts[rank] for rank in sorted(hosts))
