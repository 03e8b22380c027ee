"""What Slurm says of its partitions, nodes, accounts and QOS, and how it spells time limits."""

import os
import pwd
import re
from dataclasses import dataclass

from benchmarks.launch.commands import run_command
from benchmarks.launch.gpu import gpus_in
from topology.errors import TunerError

_SLURM_TIME = re.compile(r"(?:(\d{1,5})-)?(\d{1,7})(?::(\d{1,7}))?(?::(\d{1,7}))?", re.ASCII)


class SlurmUnreachable(TunerError):
    """Slurm is absent or does not answer, so nothing can be said of the request."""


@dataclass(frozen=True)
class Limits:
    owner: str  # such as "partition 'debug'"
    max_time_s: int | None
    max_nodes: int | None


@dataclass(frozen=True)
class Partition:
    name: str
    settings: dict[str, str]

    @property
    def limits(self) -> Limits:
        max_nodes = self.settings["MaxNodes"]
        return Limits(
            f"partition '{self.name}'",
            parse_slurm_time_s(self.settings["MaxTime"]),
            int(max_nodes) if max_nodes.isdigit() else None,
        )

    def admits_qos(self, name: str) -> bool:
        allowed = self.settings.get("AllowQos", "ALL").lower().split(",")
        denied = self.settings.get("DenyQos", "").lower().split(",")
        return name.lower() not in denied and (allowed == ["all"] or name.lower() in allowed)


@dataclass(frozen=True)
class NodeResources:
    name: str
    cpus: int
    gpus: dict[str, int]  # by type; "" where they have none

    def gpu_count(self, kind: str) -> int:
        """Count the node's GPUs of one type, or of all types if none is named."""
        return self.gpus.get(kind, 0) if kind else sum(self.gpus.values())


@dataclass(frozen=True)
class Association:
    account: str
    qos_names: tuple[str, ...]


@dataclass(frozen=True)
class Qos:
    limits: Limits
    flags: tuple[str, ...]


def _ask(*words: str) -> list[str]:
    answer = run_command(words)
    if answer.failure:
        raise SlurmUnreachable(
            f"Slurm does not answer ({answer.failure})", "run this on the cluster's login node"
        )
    return answer.output.splitlines()


def configuration() -> dict[str, str]:
    entries = (line.partition("=") for line in _ask("scontrol", "show", "config"))
    return {name.strip(): value.strip() for name, _, value in entries}


def partitions() -> dict[str, Partition]:
    lines = _ask("scontrol", "--all", "--oneliner", "show", "partition")
    found = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if "PartitionName=" in line)
    return {each["PartitionName"]: Partition(each["PartitionName"], each) for each in found}


def nodes_of(partition: Partition) -> list[NodeResources]:
    words = ("--noheader", "--Node", f"--partition={partition.name}", "--format=%N|%c|%G")
    rows = (line.split("|") for line in _ask("sinfo", *words))
    return [NodeResources(name, int(cpus.rstrip("+")), gpus_in(gres)) for name, cpus, gres in rows]


def mpi_types() -> list[str]:
    """List what srun takes for --mpi. The list is empty before Slurm 22.05, which uses stderr."""
    listing = run_command(["srun", "--mpi=list"]).output
    return re.findall(r"^\t(\w+)$", listing, re.MULTILINE) + re.findall(r"pmix_v\d+", listing)


def _accounting(*words: str) -> list[list[str]]:
    return [line.split("|") for line in _ask("sacctmgr", "--noheader", "--parsable2", *words)]


def own_associations(cluster: str) -> list[Association]:
    where = (f"user={pwd.getpwuid(os.getuid()).pw_name}", f"cluster={cluster}")
    rows = _accounting("show", "associations", *where, "format=Account,QOS")
    return [Association(account, tuple(names.split(","))) for account, names in rows]


def qos_by_name() -> dict[str, Qos]:
    found = {}
    for name, wall, resources, flags in _accounting(
        "show", "qos", "format=Name,MaxWall,MaxTRESPerJob,Flags"
    ):
        nodes = re.search(r"\bnode=(\d+)(?:,|$)", resources)
        limits = Limits(f"QOS '{name}'", parse_slurm_time_s(wall), int(nodes[1]) if nodes else None)
        found[name] = Qos(limits, tuple(flags.split(",")))
    return found


def parse_slurm_time_s(text: str) -> int | None:
    """Read M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Return None for all else, such as UNLIMITED."""
    match = _SLURM_TIME.fullmatch(text)
    if not match:
        return None
    days, *parts = match.groups()
    units_s = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    clock_s = sum(int(part or 0) * unit_s for part, unit_s in zip(parts, units_s, strict=True))
    return int(days or 0) * 86400 + clock_s


def format_slurm_time(time_s: int) -> str:
    days, hours = divmod(time_s // 3600, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{time_s // 60 % 60:02}:{time_s % 60:02}"
