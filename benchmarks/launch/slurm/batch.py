"""A batch job: its sbatch script, and handing that to Slurm."""

import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from benchmarks.launch.commands import Finished, run_command
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.site import format_slurm_time, parse_slurm_time_s
from topology.errors import TunerError
from topology.files import write_whole
from topology.placement import Shape

# Room beyond the budget for starting up, the last launch and the export.
_MARGIN_FACTOR, _MARGIN_S = 1.25, 300


@dataclass(frozen=True)
class BatchJob:
    profile: Profile
    shape: Shape  # the most nodes and the most ranks per node that the command uses
    budget_s: float  # for the whole command
    folder: Path  # absolute; takes the results and the job's log
    command: tuple[str, ...]

    @property
    def time_limit_s(self) -> int:
        """The job's time limit, in whole minutes as Slurm rounds it."""
        stated_s = parse_slurm_time_s(self.profile.slurm.time or "")
        return 60 * math.ceil((stated_s or self.budget_s * _MARGIN_FACTOR + _MARGIN_S) / 60)

    @property
    def node_hours(self) -> float:
        return self.shape.nodes * self.time_limit_s / 3600

    @property
    def cost(self) -> str:
        return (
            f"at most {self.node_hours:,.2f} node-hours "
            f"({self.shape.nodes} x {format_slurm_time(self.time_limit_s)})"
        )

    def log(self, job_id: str) -> Path:
        return self.folder / f"slurm-{job_id}.log"

    def options(self) -> dict[str, str | None]:
        """Return sbatch's options, with None for one that takes no value."""
        if "\\" in str(self.folder) or not str(self.folder).isprintable():
            raise TunerError(
                f"Slurm cannot write a log to {str(self.folder)!r}",
                "choose an --out without backslashes or control characters",
            )
        slurm = self.profile.slurm
        values = {
            "job-name": "mpi-tuner",
            "partition": slurm.partition,
            "account": slurm.account,
            "qos": slurm.qos,
            "reservation": slurm.reservation,
            "constraint": slurm.constraint,
            "exclude": ",".join(slurm.exclude),
            "nodes": str(self.shape.nodes),
            "ntasks-per-node": str(self.shape.ppn),
            "gres": slurm.gres,
            "gpus-per-node": slurm.gpus_per_node,
            "mem": slurm.mem,
            "time": format_slurm_time(self.time_limit_s),
            "export": "ALL",
            "output": f"{str(self.folder).replace('%', '%%')}/{self.log('%j').name}",
        }
        stated: dict[str, str | None] = {name: value for name, value in values.items() if value}
        return stated | ({"exclusive": None} if slurm.exclusive else {})

    def script(self) -> str:
        directives = (
            f"#SBATCH --{name}" + ("" if value is None else f"={_directive_quote(value)}")
            for name, value in self.options().items()
        )
        command = "".join(
            (" \\\n    " if word.startswith("--") else " ") + shlex.quote(word)
            for word in self.command
        )
        lines = [
            "#!/bin/bash",
            *directives,
            "",
            f"# This job uses {self.cost}.",
            "# The tuner applies the profile's script, variables and container itself.",
            "set -e",
            f"cd {shlex.quote(str(Path.cwd()))}",
            f"exec{command}",
        ]
        return "\n".join(lines) + "\n"


def _directive_quote(value: str) -> str:
    """Quote a value for an #SBATCH line, where a backslash escapes and # starts a comment."""
    if re.fullmatch(r"[\w%+,./:=@\[\]-]+", value):
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def sbatch(job: BatchJob, flag: str) -> Finished:
    """Run sbatch with the options as arguments too, since SBATCH_* variables beat a script's."""
    options = (f"--{n}" if v is None else f"--{n}={v}" for n, v in job.options().items())
    return run_command(["sbatch", flag, *options], stdin=job.script())


def submit(job: BatchJob) -> str:
    """Queue the job, keep its script beside its log, and return its id."""
    write_whole(job.folder / "job.sbatch", job.script())
    answer = sbatch(job, "--parsable")
    job_id = re.search(r"^\d+", answer.output, re.MULTILINE)
    if answer.failure or not job_id:
        raise TunerError(
            f"sbatch gave no job id ({answer.failure or answer.output.strip()})",
            "look at squeue before submitting again",
        )
    return job_id[0]
