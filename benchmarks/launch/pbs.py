"""The PBS job that we run in, and its two kinds of mpiexec: HPE's PALS, and the library's."""

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from shutil import which

from benchmarks.installation import InstalledMpi
from benchmarks.launch.census import launch_fault, trial_shape
from benchmarks.launch.commands import run_command
from benchmarks.launch.launchers import Launcher, hostfile
from benchmarks.launch.scheduled_job import ScheduledJob
from topology.errors import TunerError
from topology.files import read_text
from topology.placement import Shape

_NEXT_STEP = "run this on the job's first node, or unset PBS_NODEFILE"


@dataclass(frozen=True)
class PbsJob(ScheduledJob):
    is_in_blocks: bool = True  # whether the node file lists each host's ranks together

    @cached_property
    def ends_at(self) -> float | None:
        answer = run_command(["qstat", "-f", self.job_id])
        if answer.failure:
            logging.getLogger("mpi-tuner").warning(
                f"the job's time limit is unknown ({answer.failure}); keep --budget within it"
            )
            return None
        facts = dict(re.findall(r"^ +(\S+) = (.*\S)", answer.output, re.MULTILINE))
        limit_s = _duration_s(facts.get("Resource_List.walltime", ""))
        if limit_s is None:
            return None
        began = time.time() - (_duration_s(facts.get("resources_used.walltime", "")) or 0)
        # The time used is brought up to date only every minute or two. Torque has no stime.
        with suppress(ValueError):
            start = facts.get("stime") or facts.get("start_time", "")
            began = min(began, time.mktime(time.strptime(start)))
        return began + limit_s


def current_pbs_job(environment: Mapping[str, str]) -> PbsJob | None:
    job_id, nodefile = environment.get("PBS_JOBID"), environment.get("PBS_NODEFILE")
    if not job_id or not nodefile:
        return None
    try:
        by_rank = read_text(Path(nodefile)).split()
    except TunerError as error:
        raise TunerError(f"PBS_NODEFILE: {error.cause}", _NEXT_STEP) from error
    if not by_rank:
        raise TunerError(f"PBS_NODEFILE: {nodefile} names no host", _NEXT_STEP)
    counts = Counter(by_rank)
    # A job that says nothing of ranks lists each host once, and leaves their number to mpiexec.
    tasks = tuple(counts.values()) if len(by_rank) > len(counts) else None
    is_in_blocks = len(list(groupby(by_rank))) == len(counts)
    return PbsJob(job_id, tuple(counts), tasks_per_node=tasks, is_in_blocks=is_in_blocks)


def _duration_s(text: str) -> int | None:
    match = re.fullmatch(r"(\d{1,7}):(\d\d):(\d\d)", text, re.ASCII)
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3]) if match else None


@dataclass(frozen=True)
class Pals:
    path: Path
    binding: str = "PALS --cpu-bind core"

    def __str__(self) -> str:
        return f"{self.path} (PALS)"

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        return [
            str(self.path),
            *("--hostfile", str(hostfile(hosts[: shape.nodes]))),
            *("-n", str(shape.ranks), "--ppn", str(shape.ppn), "--cpu-bind", "core"),
            "--envall",
            "--no-transfer",  # a copy of Python would not find its environment
        ]


def choose_mpiexec(
    library: InstalledMpi,
    hosts: Sequence[str],
    environment: Mapping[str, str],
    proven: str | None = None,
) -> Launcher:
    """Choose the library's mpiexec or the one on the path, whichever forms one world."""
    on_path = which("mpiexec", path=environment.get("PATH"))
    paths = dict.fromkeys([library.program("mpiexec"), *([Path(on_path)] if on_path else [])])
    launchers = [_launcher_at(path, library, environment) for path in paths]
    if known := [launcher for launcher in launchers if str(launcher) == proven]:
        return known[0]
    faults = []
    # Where PALS is installed, only its jobs are given the network.
    for launcher in sorted(launchers, key=lambda each: not isinstance(each, Pals)):
        fault = launch_fault(launcher, library, trial_shape(hosts), hosts[:2], environment)
        if not fault:
            return launcher
        faults.append(f"  {launcher}: {fault}")
    raise TunerError(
        f"no launcher starts a job of {library.path}",
        "give the site's as --launcher, with {hostfile}, {ppn} and {ranks}",
        faults,
    )


def _launcher_at(path: Path, library: InstalledMpi, environment: Mapping[str, str]) -> Launcher:
    banner = run_command([str(path), "--version"], environment).output
    return Pals(path) if banner.startswith("mpiexec version") else library.mpiexec_type(path)
