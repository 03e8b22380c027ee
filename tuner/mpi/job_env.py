"""An export's settings for the job at hand, whose nodes are rarely the tuned ones."""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from shutil import which

from benchmarks.installation import InstalledMpi
from benchmarks.launch.pbs import PbsJob
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.schedulers import current_job
from benchmarks.launch.slurm.allocation import Allocation, hosts_under_plain_srun
from benchmarks.libraries import build_of, load_mpi
from topology.coordinates import format_coordinates
from topology.errors import TunerError
from topology.files import write_whole
from topology.model import Node
from topology.placement import Placement, Shape
from topology.sources import load_topology
from topology.units import counted
from tuner.cluster.site import locate_hosts
from tuner.export.publish import jobs_folder
from tuner.job_settings import JobSettings
from tuner.library import NextJob
from tuner.messages import log
from tuner.plan import Plan
from tuner.storage.records import MpiSetup, Setup

_LEFT_OUT = "the selector and topology trees are left out"
_VERSION_TIMEOUT_S = 10


def job_settings(
    setup: Setup,
    mpi: MpiSetup,
    plan: Plan,
    folder: Path,
    job: NextJob,
    settings_at: Callable[..., JobSettings],
    pinned_on: Sequence[Shape] = (),
) -> JobSettings:
    """Return the job's settings, from `settings_at` with its coordinates if those are needed.

    A job with one of the layouts `pinned_on` may have pins. Then `settings_at` also gets those of
    the layouts that fit within the job, since a launch may use only some of its nodes.
    """
    if job.is_any:
        return settings_at(None)
    hosts, ppn = job.hosts, job.ppn
    if not setup.source.is_real:
        log.warning(f"the run was tuned on {setup.source} times, not on this cluster")
    if other := _other_library_on_path(mpi.installed):
        log.warning(
            f"nothing is set, since the run tuned {mpi.installed} at {mpi.installed.path}, but "
            f"{other}; load the tuned library first, or tune this one"
        )
        return JobSettings({})
    _warn_if_library_differs(mpi.installed)
    allocation = current_job(os.environ)
    own_job = None if hosts else allocation
    hosts = hosts or (allocation.hosts if allocation else ())
    counts = _ranks_per_host(setup, hosts, ppn, allocation)
    shape = Shape(len(counts), counts[0]) if len(set(counts)) == 1 else None
    is_pinned = shape in pinned_on
    if hosts and not is_pinned:
        _say_what_is_left_out(plan, shape, counts)
    coordinates = None
    if is_pinned or plan.in_selector or (plan.pins and not hosts):
        if nodes := _nodes(setup, mpi, hosts, job.topology, allocation):
            node_of = dict(zip(hosts, nodes, strict=True))
            if by_rank := _hosts_by_rank(hosts, counts, ppn, own_job):
                coordinates = _write_coordinates(folder, [node_of[h] for h in by_rank], is_pinned)
        else:
            log.warning(
                f"{_LEFT_OUT}, since the job's switches are unknown; "
                "run this inside the job, or give --hosts and --topology"
            )
    if coordinates and shape and is_pinned:
        within = [each for each in pinned_on if each.ppn == shape.ppn and each.nodes <= shape.nodes]
        ours = settings_at(coordinates, within)
    else:
        ours = settings_at(coordinates)
    overrides = mpi.installed.overrides_in(os.environ)
    if foreign := [name for name in overrides if name not in ours.variables]:
        log.warning(f"the inherited {', '.join(foreign)} may override the tuning; unset them")
    return ours


def _other_library_on_path(tuned: InstalledMpi) -> str | None:
    """Describe the first mpiexec on PATH, if it is of another MPICH or Open MPI than was tuned."""
    folders, own = os.get_exec_path(), tuned.path.parent.parent / "bin"
    if str(own) not in folders:
        # It may be used from off PATH, so an mpiexec that is always there shows no swap.
        folders[1:] = [folder for folder in folders[1:] if folder not in ("/usr/bin", "/bin")]
        folders = [folder for folder in folders if Path(folder) != Path(sys.prefix, "bin")]
    found = which("mpiexec", path=os.pathsep.join(folders))
    if not found or Path(found).parent == own:
        return None
    try:
        said = subprocess.run(
            [found, "--version"], capture_output=True, errors="replace", timeout=_VERSION_TIMEOUT_S
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    # A vendor's launcher, or its build of these, has release numbers of its own.
    banner = re.search(r"(HYDRA|Open MPI|OpenRTE)\D*(\d+\.\d+)", said)
    if not banner or tuned.name not in ("MPICH", "Open MPI"):
        return None
    name = "MPICH" if banner[1] == "HYDRA" else "Open MPI"
    is_same = name == tuned.name and f"{tuned.release}.".startswith(f"{banner[2]}.")
    return None if is_same else f"the first mpiexec on PATH, {found}, is of {name} {banner[2]}"


def _warn_if_library_differs(tuned: InstalledMpi) -> None:
    """Warn if the tuned library has changed, or if the application may load another one."""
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
    tuned = [shape.ppn for shape in setup.shapes]
    covered = [each for each in tuned if setup.covers(Shape(len(hosts), each))]
    return [ppn or max(covered or tuned)] * len(hosts)


def _say_what_is_left_out(plan: Plan, shape: Shape | None, counts: Sequence[int]) -> None:
    job = f"this job's {counted(sum(counts), 'rank')} on {counted(len(counts), 'node')}"
    if not (shape and any(rule.covers_shape(shape) for rule in plan.without(plan.pins).rules)):
        log.warning(f"no rule or pin was tuned for {job}; tuner extend can add some")
    elif plan.pins:
        log.info(f"No pin is set, since none was seen to gain for {job}. The files' rules apply.")


def _nodes(
    setup: Setup,
    mpi: MpiSetup,
    hosts: Sequence[str],
    topology: Path | None,
    allocation: ScheduledJob | None,
) -> Sequence[Node]:
    """Locate the hosts by the given topology, or by Slurm's, or by what the run knew."""
    if not hosts:
        return ()
    if nodes := locate_hosts(hosts, load_topology(topology) if topology else None, allocation):
        return nodes
    return locate_as_the_run_did(setup, mpi, hosts)


def locate_as_the_run_did(setup: Setup, mpi: MpiSetup, hosts: Sequence[str]) -> Sequence[Node]:
    """Locate the hosts among the run's own, or by its topology file. Return none if both fail."""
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
    """Return each rank's host, or warn and return nothing. `job` is None if hosts were given."""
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
    """Write a file named after its content, so that only jobs with equal coordinates share one."""
    text = format_coordinates(Placement(tuple(by_rank)), spare)
    path = jobs_folder(folder) / f"coordinates-{hashlib.sha256(text.encode()).hexdigest()[:16]}.txt"
    if not path.exists():
        write_whole(path, text)
    return path
