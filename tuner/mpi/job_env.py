"""An export's settings for the job at hand, whose nodes are rarely the tuned ones."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from benchmarks.installation import InstalledMpi
from benchmarks.launch.pbs.job import PbsJob
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.schedulers import current_job
from benchmarks.launch.slurm.allocation import Allocation
from benchmarks.launch.slurm.steps import hosts_under_plain_srun
from benchmarks.libraries import build_of, load_mpi
from topology.coordinates import format_coordinates
from topology.errors import TunerError
from topology.files import write_whole
from topology.model import Node
from topology.placement import Placement, Shape
from topology.sources import load_topology
from topology.units import counted
from tuner.cluster.site import locate_hosts
from tuner.job_settings import JobSettings
from tuner.library import NextJob
from tuner.messages import log
from tuner.plan import Plan
from tuner.storage.records import MpiSetup, Setup

_LEFT_OUT = "the selector and topology trees are left out"


def job_settings(
    setup: Setup,
    mpi: MpiSetup,
    plan: Plan,
    folder: Path,
    job: NextJob,
    settings_at: Callable[[Path | None], JobSettings],
) -> JobSettings:
    """`settings_at` is given the job's coordinates, if the plan needs them and they are known."""
    hosts, ppn = job.hosts, job.ppn
    if not setup.source.is_real:
        log.warning(f"{folder} was tuned on {setup.source} times, not on this cluster")
    _warn_if_library_differs(mpi.installed)
    allocation = current_job(os.environ)
    own_job = None if hosts else allocation
    hosts = hosts or (allocation.hosts if allocation else ())
    counts = _ranks_per_host(setup, hosts, ppn, allocation)
    if hosts:
        _warn_if_uncovered(setup, plan, counts)
    coordinates = None
    if plan.pins or plan.selector_rules:
        if nodes := _nodes(setup, mpi, hosts, job.topology, allocation):
            node_of = dict(zip(hosts, nodes, strict=True))
            if by_rank := _hosts_by_rank(hosts, counts, ppn, own_job):
                coordinates = _write_coordinates(
                    folder, [node_of[host] for host in by_rank], bool(plan.pins)
                )
        else:
            log.warning(
                f"{_LEFT_OUT}, since the job's switches are unknown; "
                "run this inside the job, or give --hosts and --topology"
            )
    ours = settings_at(coordinates)
    overrides = mpi.installed.overrides_in(os.environ)
    if foreign := [name for name in overrides if name not in ours.variables]:
        log.warning(f"the inherited {', '.join(foreign)} may override the tuning; unset them")
    return ours


def _warn_if_library_differs(tuned: InstalledMpi) -> None:
    """The application's library is unknown, and need not be the one that the tuner loads."""
    was_tuned = f"the run tuned {tuned} at {tuned.path}"
    try:
        if build_of(tuned.path) != tuned.build:
            log.warning(f"{was_tuned}, which has changed since; tune it again")
            return
    except OSError as error:
        log.warning(f"{was_tuned}, which cannot be read here ({error.strerror})")
        return
    with suppress(TunerError):
        loaded = load_mpi()
        if loaded.build != tuned.build and not loaded.is_wheel:
            log.warning(f"{was_tuned}; check that the application loads it, not {loaded.path}")


def _ranks_per_host(
    setup: Setup, hosts: Sequence[str], ppn: int | None, allocation: ScheduledJob | None
) -> Sequence[int]:
    if not ppn and allocation and allocation.tasks_per_node and hosts == allocation.hosts:
        return allocation.tasks_per_node
    # Too many lines of coordinates only cost speed, but too few abort MPI_Init.
    return [ppn or max(shape.ppn for shape in setup.shapes)] * len(hosts)


def _warn_if_uncovered(setup: Setup, plan: Plan, counts: Sequence[int]) -> None:
    shape = Shape(len(counts), max(counts))
    # A pin acts on any layout, but is known to help only within the range that was tuned.
    tuned = [each.nodes for each in setup.shapes if each.ppn == shape.ppn]
    is_pinned = plan.pins and tuned and min(tuned) <= shape.nodes <= max(tuned)
    is_covered = is_pinned or any(rule.covers_shape(shape) for rule in plan.all_rules)
    if not is_covered or len(set(counts)) > 1:
        log.warning(
            f"no rule or pin was tuned for this job's {counted(sum(counts), 'rank')} on "
            f"{counted(len(counts), 'node')}; the run's report shows what they cover"
        )


def _nodes(
    setup: Setup,
    mpi: MpiSetup,
    hosts: Sequence[str],
    topology: Path | None,
    allocation: ScheduledJob | None,
) -> Sequence[Node]:
    """By the given topology, or Slurm's, or what the run knew."""
    if not hosts:
        return ()
    if nodes := locate_hosts(hosts, load_topology(topology) if topology else None, allocation):
        return nodes
    if not setup.source.is_real:
        return ()
    tuned = {node.name: node for node in setup.nodes}
    if tuned.keys() >= set(hosts):
        return [tuned[host] for host in hosts]
    searched_with = mpi.machine.topology
    try:
        return locate_hosts(hosts, load_topology(searched_with), None) if searched_with else ()
    except TunerError:
        return ()


def _hosts_by_rank(
    hosts: Sequence[str], counts: Sequence[int], ppn: int | None, job: ScheduledJob | None
) -> Sequence[str]:
    """Nothing, with a warning, where the order is unknown. `job` is None if hosts were given."""
    in_blocks = [host for host, count in zip(hosts, counts, strict=True) for _ in range(count)]
    if isinstance(job, PbsJob) and not job.is_in_blocks:
        return _unknown_order("launchers differ on a PBS_NODEFILE that returns to a host")
    if not isinstance(job, Allocation):
        return in_blocks
    if "SLURM_JOB_NODELIST_HET_GROUP_1" in os.environ:
        return _unknown_order("each srun of a heterogeneous job chooses its own components")
    is_redistributed = os.environ.keys() & {"SLURM_DISTRIBUTION", "SLURM_HOSTFILE"}
    if not (job.listed_hosts or is_redistributed):
        return in_blocks
    stated = None if job.tasks_per_node and not ppn else counts[0]
    by_rank = hosts_under_plain_srun(len(hosts), stated, os.environ)
    if not by_rank or not set(by_rank) <= set(hosts):
        return _unknown_order("srun does not say where it puts the ranks")
    if tuple(host for host, _ in groupby(by_rank)) != (job.listed_hosts or job.hosts):
        log.warning(
            "the coordinates follow srun, which does not fill this job's node list in order; "
            "for mpiexec, give --hosts"
        )
    return by_rank


def _unknown_order(cause: str) -> tuple[()]:
    log.warning(f"{_LEFT_OUT}, since {cause}; give --hosts in the ranks' order")
    return ()


def _write_coordinates(folder: Path, by_rank: Sequence[Node], spare: bool) -> Path:
    """Named after their content, so that jobs share a file only if they would write the same."""
    text = format_coordinates(Placement(tuple(by_rank)), spare)
    # An administrator's folder is read-only to the users, whose homes the nodes see too.
    parent = folder if os.access(folder, os.W_OK) else Path.home() / ".cache" / "mpi-tuner"
    path = parent / "jobs" / f"coordinates-{hashlib.sha256(text.encode()).hexdigest()[:16]}.txt"
    if not path.exists():
        write_whole(path, text)
    return path
