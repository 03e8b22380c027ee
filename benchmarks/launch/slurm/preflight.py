"""Checking a job before it is queued: sbatch accepts many that then wait for ever."""

import os
from collections.abc import Mapping
from dataclasses import replace

from benchmarks.launch.profile import Slurm
from benchmarks.launch.slurm import site
from benchmarks.launch.slurm.batch import BatchJob, sbatch
from benchmarks.launch.slurm.container import require_pyxis
from benchmarks.launch.slurm.site import format_slurm_time
from topology.errors import TunerError, suggest
from topology.hostlist import expand


def preflight(job: BatchJob) -> list[str]:
    """Raise what would keep the job from running, and return notes on what was not checked."""
    slurm = job.profile.slurm
    configuration = site.configuration()
    partitions = _named_partitions(slurm)
    notes, qos = [], None
    if "slurmdbd" in configuration.get("AccountingStorageType", ""):
        try:
            qos = _check_accounting(job, configuration)
        except site.SlurmUnreachable:
            notes.append("sacctmgr does not answer, so only sbatch checked the account and QOS")
    elif slurm.account or slurm.qos:
        notes.append("this Slurm keeps no accounts, so the account and QOS were not checked")
    faults = []
    for partition in partitions:
        try:
            _check_partition(job, partition, qos)
        except TunerError as fault:
            faults.append(fault)
    if len(faults) == len(partitions):  # a job runs in any listed partition that takes it
        raise faults[0]
    if (
        slurm.mpi not in (None, "mpiexec")
        and (types := site.mpi_types())
        and slurm.mpi not in types
    ):
        raise TunerError(f"srun has no --mpi={slurm.mpi}", suggest(slurm.mpi or "", types))
    if job.profile.container:
        require_pyxis(os.environ)
    if failure := sbatch(job, "--test-only").failure:
        raise TunerError(
            f"Slurm would refuse this job ({failure})", "correct [slurm] in the profile"
        )
    return notes


def _named_partitions(slurm: Slurm) -> list[site.Partition]:
    known = site.partitions()
    if not slurm.partition:
        if default := [each for each in known.values() if each.settings["Default"] == "YES"]:
            return default
        raise TunerError(
            "there is no default partition", f"set slurm.partition to one of {', '.join(known)}"
        )
    names = slurm.partition.split(",")
    for name in names:
        if name not in known:
            raise TunerError(f"partition '{name}' does not exist", suggest(name, known))
    return [known[name] for name in names]


def _check_accounting(job: BatchJob, configuration: Mapping[str, str]) -> site.Qos | None:
    """Check the account and QOS, in any case of letters, and return the QOS."""
    account, name = (
        (text or "").lower() for text in (job.profile.slurm.account, job.profile.slurm.qos)
    )
    enforced = configuration.get("AccountingStorageEnforce", "")
    associations = site.own_associations(configuration["ClusterName"])
    accounts = {association.account for association in associations}
    if account and accounts and account not in accounts:
        raise TunerError(f"account '{account}' is not one of yours", suggest(account, accounts))
    if not name:
        return None
    known = site.qos_by_name()
    if name not in known:
        raise TunerError(f"QOS '{name}' does not exist", suggest(name, known))
    open_to_us = {
        q for each in associations if account in ("", each.account) for q in each.qos_names
    }
    if "qos" in enforced and open_to_us and name not in open_to_us:
        raise TunerError(f"QOS '{name}' is not open to your account", suggest(name, open_to_us))
    if "limits" in enforced:
        _check_limits(job, known[name].limits)
    return known[name]


def _check_partition(job: BatchJob, partition: site.Partition, qos: site.Qos | None) -> None:
    slurm, limits, flags = job.profile.slurm, partition.limits, qos.flags if qos else ()
    other = "choose another slurm.partition"
    if partition.settings["State"] != "UP":
        raise TunerError(f"{limits.owner} is {partition.settings['State']}", other)
    # AllowAccounts is left to sbatch, since it also admits the accounts below those it lists.
    if slurm.qos and not partition.admits_qos(slurm.qos):
        raise TunerError(
            f"{limits.owner} does not admit QOS '{slurm.qos}'", f"{other}, or slurm.qos"
        )
    least = int(partition.settings["MinNodes"])
    if job.shape.nodes < least and "PartitionMinNodes" not in flags:
        raise TunerError(f"{limits.owner} takes jobs of {least} nodes or more", other)
    if "PartitionTimeLimit" in flags:
        limits = replace(limits, max_time_s=None)
    if "PartitionMaxNodes" in flags:
        limits = replace(limits, max_nodes=None)
    _check_limits(job, limits)
    _check_nodes(job, limits.owner, site.nodes_of(partition))


def _check_limits(job: BatchJob, limits: site.Limits) -> None:
    if limits.max_nodes is not None and job.shape.nodes > limits.max_nodes:
        raise TunerError(
            f"{limits.owner} allows {limits.max_nodes} nodes for a job, not {job.shape.nodes}",
            "lower --nodes",
        )
    if limits.max_time_s is not None and job.time_limit_s > limits.max_time_s:
        most, asked = map(format_slurm_time, (limits.max_time_s, job.time_limit_s))
        fix = "" if job.profile.slurm.time else "lower --budget, or "
        raise TunerError(
            f"{limits.owner} has a time limit of {most}, and this job asks for {asked}",
            f'{fix}set time = "{most}" under [slurm]',
        )


def _check_nodes(job: BatchJob, owner: str, nodes: list[site.NodeResources]) -> None:
    slurm, shape = job.profile.slurm, job.shape

    def require(left: list[site.NodeResources], which: str, fix: str) -> list[site.NodeResources]:
        if len(left) < shape.nodes:
            raise TunerError(f"{owner} has {len(left)} nodes{which}, not {shape.nodes}", fix)
        return left

    excluded = set(expand(",".join(slurm.exclude)))
    require(nodes, "", "lower --nodes, or choose another slurm.partition")
    nodes = [node for node in nodes if node.name not in excluded]
    require(nodes, " that are not excluded", "lower --nodes, or shorten slurm.exclude")
    nodes = [node for node in nodes if node.cpus >= shape.ppn]
    require(nodes, f" with {shape.ppn} CPUs", "lower --ppn")
    for kind, count in slurm.gpus.items():
        offers = sorted({_gres(*offer) for node in nodes for offer in node.gpus.items()})
        nodes = require(
            [node for node in nodes if node.gpu_count(kind) >= count],
            f" with the GPUs asked for ({_gres(kind, count)})",
            f"its nodes offer {', '.join(offers) or 'no GPU'}, so correct the profile's request",
        )


def _gres(kind: str, count: int) -> str:
    return f"gpu:{kind}:{count}" if kind else f"gpu:{count}"
