"""Starting ranks in an allocation by srun or by mpiexec. Sites differ, so each is tried."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from benchmarks.installation import InstalledMpi
from benchmarks.launch.census import launch_fault, trial_shape
from benchmarks.launch.commands import module_command, run_command
from benchmarks.launch.launchers import Launcher, Mpiexec
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.allocation import CLEAN_START, Allocation
from benchmarks.launch.slurm.container import UNPACK_TIMEOUT_S, container_flags
from topology.errors import TunerError
from topology.hostlist import abridge, compress
from topology.placement import Shape

_STRAGGLER_WAIT_S = 60


@dataclass(frozen=True)
class Srun:
    allocation: Allocation
    mpi: str | None = None  # None leaves the choice to the site's default
    cpu_bind: str = "cores"
    flags: tuple[str, ...] = ()
    stage_prefix: str | None = None  # where copies of a launch's files go, if none are shared

    def __str__(self) -> str:
        return f"srun --mpi={self.mpi}" if self.mpi else "srun"

    @property
    def order(self) -> tuple[str, ...]:
        return self.allocation.hosts

    @property
    def binding(self) -> str:
        return f"srun --cpu-bind={self.cpu_bind}"

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        hosts = _step_hosts(self.allocation, shape, hosts)
        if _follows(self.order, hosts):
            layout = ["--distribution=block", f"--ntasks-per-node={shape.ppn}"]
        elif shape.ppn == 1:
            layout = ["--distribution=arbitrary"]
        else:  # Slurm 22.05 then tells MPI that no two ranks share a node
            raise _out_of_order(self, self.order, hosts)
        stage = module_command("benchmarks.launch.slurm.stage")
        return [
            *_env_prefix(self.allocation, shape),
            *([*stage, self.stage_prefix] if self.stage_prefix else []),
            "srun",
            *([f"--mpi={self.mpi}"] if self.mpi else []),
            f"--nodes={shape.nodes}",
            f"--ntasks={shape.ranks}",
            f"--nodelist={compress(hosts)}",
            *layout,
            *(["--overcommit"] if self.allocation.is_crowded(shape.ppn) else []),
            f"--cpu-bind={self.cpu_bind}",
            "--export=ALL",
            "--input=0",
            "--kill-on-bad-exit=1",
            f"--wait={_STRAGGLER_WAIT_S}",
            "--quiet",
            *self.flags,
        ]


@dataclass(frozen=True)
class MpiexecInAllocation:
    allocation: Allocation
    mpiexec: Mpiexec

    def __str__(self) -> str:
        return str(self.mpiexec)

    @property
    def binding(self) -> str:
        return self.mpiexec.binding

    @property
    def order(self) -> tuple[str, ...]:
        """The hosts as mpiexec fills them: by the node list, however srun numbers tasks."""
        return self.allocation.listed_hosts or self.allocation.hosts

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        hosts = _step_hosts(self.allocation, shape, hosts)
        if not _follows(self.order, hosts):
            raise _out_of_order(self, self.order, hosts)
        words = self.mpiexec.under_slurm().command(shape, hosts)
        return [*_env_prefix(self.allocation, shape), *words]


def srun_launcher(allocation: Allocation, profile: Profile, environment: Mapping[str, str]) -> Srun:
    """Set up srun as the profile describes it, with any container, but do not try it."""
    slurm = profile.slurm
    flags = container_flags(profile, allocation, environment)
    mpi = None if slurm.mpi == "mpiexec" else slurm.mpi
    if slurm.shared_folder:
        return Srun(allocation, mpi, slurm.cpu_bind, flags)
    prefix = f"/tmp/mpi-tuner-{allocation.job_id}-{secrets.token_hex(8)}"
    return Srun(allocation, mpi, slurm.cpu_bind, (*flags, "--chdir=/tmp"), prefix)


def _env_prefix(allocation: Allocation, shape: Shape) -> tuple[str, ...]:
    network = allocation.one_node_network if shape.nodes == 1 else None
    return (*CLEAN_START, f"SLURM_NETWORK={network}") if network else CLEAN_START


def _step_hosts(allocation: Allocation, shape: Shape, hosts: Sequence[str]) -> Sequence[str]:
    taken = (hosts or allocation.hosts)[: shape.nodes]
    ours = set(allocation.hosts)
    if strangers := [host for host in taken if host not in ours]:
        raise TunerError(
            f"job {allocation.job_id} does not hold {abridge(strangers)}",
            f"choose hosts from {abridge(allocation.hosts)}",
        )
    if len(set(taken)) < shape.nodes:
        raise TunerError(
            f"{shape.nodes} nodes are needed, but there are only {len(set(taken))} "
            f"({abridge(taken)})",
            "allocate more, or lower --nodes",
        )
    return taken


def _follows(order: Sequence[str], hosts: Sequence[str]) -> bool:
    position = {host: index for index, host in enumerate(order)}
    return all(position[first] < position[second] for first, second in pairwise(hosts))


def _out_of_order(launcher: object, order: Sequence[str], hosts: Sequence[str]) -> TunerError:
    return TunerError(
        f"{launcher} cannot fill the hosts in the order {abridge(hosts)}",
        f"list them in Slurm's order, {abridge(order)}",
    )


def choose_launcher(
    library: InstalledMpi,
    allocation: Allocation,
    profile: Profile,
    environment: Mapping[str, str],
    proven: str | None = None,
) -> Launcher:
    """Choose the profile's launcher, the `proven` one, or else the first that forms one world."""
    if profile.container:
        _unpack(srun_launcher(allocation, profile, environment), environment)
    faults, launchers = [], list(_candidates(library, allocation, profile, environment))
    if known := [launcher for launcher in launchers if str(launcher) == proven]:
        return known[0]
    for launcher in launchers:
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
    """Unpack the container on every node with a long timeout, since pyxis reuses a partial one."""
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
