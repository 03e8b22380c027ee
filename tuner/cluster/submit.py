"""Make a batch job of a search, and find its faults before it waits in the queue."""

from benchmarks.launch.profile import load_profile
from benchmarks.launch.slurm.batch import BatchJob
from benchmarks.launch.slurm.preflight import preflight
from benchmarks.launch.slurm.site import SlurmUnreachable, format_slurm_time
from topology.errors import TunerError
from topology.files import read_text
from topology.placement import Shape
from topology.sources import load_topology
from tuner.request import Request


def search_job(request: Request, command: tuple[str, ...]) -> BatchJob:
    machine = request.machine
    if not machine.profile:
        raise TunerError(
            'a job needs --profile FILE; two lines will do: [slurm] and partition = "NAME"'
        )
    if machine.source and not machine.source.is_real:
        raise TunerError(f"--backend {machine.backend} needs no nodes; use tuner search")
    if machine.hosts:
        raise TunerError(
            "Slurm chooses a job's nodes; drop --hosts, and steer it with slurm.exclude or "
            "slurm.constraint in the profile"
        )
    if machine.topology:
        load_topology(machine.topology)
    if request.base:
        read_text(request.base)
    largest = Shape(max(s.nodes for s in request.shapes), max(s.ppn for s in request.shapes))
    profile = load_profile(machine.profile)
    return BatchJob(profile, largest, request.budget_s, request.out.absolute(), command)


def check_job(job: BatchJob, needs_slurm: bool) -> list[str]:
    """Raise an error for anything that would waste the job, and return the warnings."""
    if not job.profile.slurm.shared_folder:
        raise TunerError(
            "with no shared folder, a batch job's results would stay on a compute node; "
            "run the search under salloc, which keeps them on this one"
        )
    warnings = job.profile.warnings
    if job.time_limit_s < job.budget_s:
        warnings.append(
            f"the profile's time limit, {format_slurm_time(job.time_limit_s)}, is less than the "
            "budget, so the search will stop early"
        )
    try:
        return warnings + preflight(job)
    except SlurmUnreachable as error:
        if needs_slurm:
            raise
        return [*warnings, f"the job was not checked: {error}"]
