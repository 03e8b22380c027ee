"""Finding the job that this process runs in, and a launcher that works there."""

from collections.abc import Mapping

from benchmarks.installation import InstalledMpi
from benchmarks.launch.launchers import Launcher
from benchmarks.launch.pbs import choose_mpiexec, current_pbs_job
from benchmarks.launch.profile import Profile
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.slurm.allocation import Allocation, current_allocation
from benchmarks.launch.slurm.launchers import choose_launcher


def current_job(environment: Mapping[str, str]) -> ScheduledJob | None:
    """Find the job that we run in. Slurm is asked first, since it can set PBS's variables too."""
    return current_allocation(environment) or current_pbs_job(environment)


def launcher_in(
    job: ScheduledJob,
    library: InstalledMpi,
    profile: Profile,
    environment: Mapping[str, str],
    proven: str | None = None,
) -> Launcher:
    """Choose the first of the scheduler's usual launchers that forms one world of this library.

    The one named `proven` did so in an earlier job, and is taken without a trial.
    """
    if isinstance(job, Allocation):
        return choose_launcher(library, job, profile, environment, proven)
    return choose_mpiexec(library, job.hosts, environment, proven)
