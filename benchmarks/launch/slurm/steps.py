"""What a job step inherits, and on which hosts srun puts its ranks."""

import re
from collections.abc import Mapping

from benchmarks.launch.commands import run_command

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


def _env_without(*names: str) -> tuple[str, ...]:
    # Overlap, because an interactive shell or a step that is still ending holds the CPUs.
    return ("env", *(f"--unset={name}" for name in names), "SLURM_OVERLAP=1")


CLEAN_START = _env_without(*_TASK_OPTIONS, *_STREAM_OPTIONS)


def hosts_in_block_order(nodes: int, environment: Mapping[str, str]) -> tuple[str, ...]:
    """The hosts in the order that our own steps fill them. Empty if srun does not say."""
    layout = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    return _hosts_by_rank([*CLEAN_START, "srun", *layout, "--distribution=block"], environment)


def hosts_under_plain_srun(
    nodes: int, ppn: int | None, environment: Mapping[str, str]
) -> tuple[str, ...]:
    """Each rank's host under the user's srun, with the job's own tasks unless `ppn` is given."""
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
