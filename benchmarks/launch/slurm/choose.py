"""Choosing a launcher by trying each: sites differ in which one starts a real MPI job."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from benchmarks.installation import InstalledMpi
from benchmarks.launch.census import launch_fault, trial_shape
from benchmarks.launch.commands import run_command
from benchmarks.launch.launchers import Launcher
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.allocation import Allocation
from benchmarks.launch.slurm.container import UNPACK_TIMEOUT_S
from benchmarks.launch.slurm.launchers import MpiexecInAllocation, Srun, srun_launcher
from topology.errors import TunerError
from topology.placement import Shape


def choose_launcher(
    library: InstalledMpi,
    allocation: Allocation,
    profile: Profile,
    environment: Mapping[str, str],
) -> Launcher:
    """The profile's launcher, or else the first that forms one world."""
    if profile.container:
        _unpack(srun_launcher(allocation, profile, environment), environment)
    faults = []
    for launcher in _candidates(library, allocation, profile, environment):
        shape = trial_shape(allocation.hosts)
        fault = launch_fault(launcher, library, shape, launcher.order, environment)
        if not fault:
            return launcher
        faults.append(f"  {launcher}: {fault}")
    if profile.slurm.mpi:
        next_step = "remove slurm.mpi from the profile, so that the others are tried"
    elif profile.container:
        next_step = "mount this Python and that library in the container, at the same paths"
    else:
        next_step = "check that every node has this Python and that library, at the same paths"
    raise TunerError(f"no launcher starts a job of {library.path}", next_step, faults)


def _unpack(srun: Srun, environment: Mapping[str, str]) -> None:
    """Unpack the container on every node, unhurried: pyxis would reuse one cut short."""
    words = [*replace(srun, mpi="none").command(Shape(len(srun.order)), ()), "true"]
    if failure := run_command(words, environment, UNPACK_TIMEOUT_S).failure:
        raise TunerError(f"the container does not start ({failure})", "check [container]")


def _candidates(
    library: InstalledMpi,
    allocation: Allocation,
    profile: Profile,
    environment: Mapping[str, str],
) -> Iterator[Srun | MpiexecInAllocation]:
    wanted = profile.slurm.mpi
    if wanted != "mpiexec":
        srun = srun_launcher(allocation, profile, environment)
        yield from (replace(srun, mpi=mpi) for mpi in ([wanted] if wanted else library.srun_types))
    if wanted in (None, "mpiexec") and not profile.needs_srun:
        binding = "none" if profile.slurm.cpu_bind in ("none", "no") else "core"
        yield MpiexecInAllocation(allocation, library.mpiexec(binding))
