"""Check everything that could waste an allocation, before a search."""

import os
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks.installation import InstalledMpi
from benchmarks.launch.census import launch_fault, trial_shape
from benchmarks.launch.commands import run_command
from benchmarks.launch.gpu_modes import read_gpu_modes
from benchmarks.launch.job import run_launch
from benchmarks.launch.launchers import CustomLauncher, Launcher
from benchmarks.launch.pbs import Pals
from benchmarks.launch.profile import Profile, default_ppn, profile_environment
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.schedulers import current_job, launcher_in
from benchmarks.launch.slurm import site
from benchmarks.launch.slurm.allocation import Allocation
from benchmarks.launch.slurm.batch import BatchJob
from benchmarks.launch.slurm.launchers import Srun, srun_launcher
from benchmarks.launch.slurm.preflight import preflight
from benchmarks.launch.slurm.site import format_slurm_time
from benchmarks.libraries import load_mpi
from topology.errors import TunerError
from topology.hostlist import abridge
from topology.placement import Shape

Status = Literal["ok", "warning", "problem", "skipped"]
_ON_A_CLUSTER = "on a cluster, give --hosts, or run it in an allocation: salloc -N2 tuner doctor"


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    finding: str
    fix: str | None = None


@dataclass(frozen=True)
class _Setting:
    """Says where and how jobs start."""

    profile: Profile
    environment: Mapping[str, str]
    job: ScheduledJob | None
    hosts: Sequence[str]  # empty if jobs run on this machine
    launch_command: str | None  # the user's own launcher, if any

    @property
    def allocation(self) -> Allocation | None:
        """The job, if it is Slurm's."""
        return self.job if isinstance(self.job, Allocation) else None


def examine(
    profile: Profile, folder: Path, hosts: Sequence[str], launch_command: str | None
) -> Iterator[Check]:
    """Run every check, and yield each as it ends, since those that start a job are slow."""
    try:
        environment = profile_environment(profile, os.environ)
    except TunerError as error:
        yield _failed("profile", error)
        return
    try:
        job = current_job(os.environ)
    except TunerError as error:
        yield _failed("allocation", error)
        return
    hosts = hosts or (job.hosts if job else ())
    setting = _Setting(profile, environment, job, hosts, launch_command)
    if profile.gpu and (unlisted := profile.gpu.partition.warning):
        yield _failed("profile", unlisted, "warning")
    library, launcher = yield from _mpi_checks(setting)
    # The run's folder is left uncreated; the nearest one above it stands for it.
    existing = next(filter(os.path.isdir, (folder.absolute(), *folder.absolute().parents)))
    folder_check = _guarded("run's folder", lambda: _folder(setting, existing, launcher))
    yield folder_check
    if library and launcher and folder_check.status != "problem":
        yield _guarded("tuning file", lambda: _tuning_file(setting, library, launcher, existing))
    else:
        yield Check("tuning file", "skipped", "it needs ranks that start and can read the folder")
    if setting.allocation:
        yield _guarded("pinning", lambda: _pinning(setting))
        yield _guarded("GPU modes", lambda: _gpu_modes(setting))
        return
    if job:
        yield _time_limit(job)
        return
    if profile.path:
        yield _guarded("Slurm request", lambda: _request(profile, existing))
    if not hosts:
        unchecked = "this is no Slurm or PBS job, so other nodes and GPUs were not checked"
        yield Check("allocation", "skipped", unchecked, _ON_A_CLUSTER)


def _failed(name: str, error: TunerError, status: Status = "problem") -> Check:
    return Check(name, status, "\n".join([error.cause, *error.details]), error.next_step)


def _guarded(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except TunerError as error:
        return _failed(name, error)


def _mpi_checks(
    setting: _Setting,
) -> Generator[Check, None, tuple[InstalledMpi | None, Launcher | None]]:
    """Check the library and the launcher, and return those that work, for later checks."""
    try:
        library = load_mpi(setting.environment)
    except TunerError as error:
        yield _failed("library", error)
        return None, None
    yield _inherited_settings(library, setting.environment)
    yield _library(library)
    try:
        launcher = _working_launcher(setting, library)
    except TunerError as error:
        yield _failed("launcher", error)
        return library, None
    yield _launcher(launcher, library, setting.environment)
    if setting.allocation:
        yield _guarded("plain srun", lambda: _plain_srun(setting, library, launcher))
    return library, launcher


def _library(library: InstalledMpi) -> Check:
    found = f"{library} at {library.path}"
    if not library.is_wheel:
        return Check("library", "ok", found)
    return Check(
        "library",
        "warning",
        f"{found} is the PyPI wheel, which your programs probably do not use",
        f"to tune the site's MPI, load its module and pip uninstall {library.wheel_name}, "
        "or name its libmpi.so in MPI4PY_LIBMPI",
    )


def _working_launcher(setting: _Setting, library: InstalledMpi) -> Launcher:
    launcher: Launcher
    if setting.launch_command:
        launcher = CustomLauncher(setting.launch_command)
        fix = "use that library's own mpiexec, and pass it {hosts}, {ppn} and {ranks}"
    elif setting.job:
        return launcher_in(setting.job, library, setting.profile, setting.environment)
    else:
        launcher = library.mpiexec()
        fix = "put that library's own mpiexec first on PATH"
        if setting.hosts:
            fix = f"check that ssh reaches the hosts without a password, and {fix}"
    shape = trial_shape(setting.hosts)
    if fault := launch_fault(launcher, library, shape, setting.hosts[:2], setting.environment):
        raise TunerError(f"{launcher} does not start a job of {library.path} ({fault})", fix)
    return launcher


def _launcher(launcher: Launcher, library: InstalledMpi, environment: Mapping[str, str]) -> Check:
    if isinstance(launcher, Srun | Pals | CustomLauncher):
        return Check("launcher", "ok", f"{launcher} forms one world of this library's ranks")
    path = library.program("mpiexec")
    banner = run_command([str(path), "--version"], environment).output
    release = re.search(r"Version:\s*(\S+)", banner)
    is_its_own = library.path.is_relative_to(path.parent.parent)  # a vendor numbers it otherwise
    if release and release[1] != library.release and not is_its_own:
        finding = f"{path} forms one world, but is from MPICH {release[1]}, not {library.release}"
        return Check("launcher", "warning", finding, "put the library's own mpiexec on PATH")
    return Check("launcher", "ok", f"{path} forms one world of this library's ranks")


def _srun(setting: _Setting) -> Srun:
    assert setting.allocation
    return srun_launcher(setting.allocation, setting.profile, setting.environment)


def _plain_srun(setting: _Setting, library: InstalledMpi, launcher: Launcher) -> Check:
    plain = replace(_srun(setting), mpi=None)
    shape = trial_shape(setting.hosts)
    if fault := launch_fault(plain, library, shape, setting.hosts, setting.environment):
        finding = f"srun without --mpi does not start an MPI job here: {fault}"
        return Check("plain srun", "warning", finding, f"start your programs with {launcher}")
    return Check("plain srun", "ok", "srun without --mpi forms one world")


def _tuning_file(
    setting: _Setting, library: InstalledMpi, launcher: Launcher, folder: Path
) -> Check:
    overrides = library.overrides_in(setting.environment)
    clean = {name: value for name, value in setting.environment.items() if name not in overrides}
    is_honoured = library.honours_tuning_file(launcher, setting.hosts, clean, folder)
    if is_honoured is None:
        finding = f"the tuner writes no files that {library} reads"
        return Check("tuning file", "skipped", finding, "search with --selector")
    if is_honoured:
        return Check("tuning file", "ok", "two ranks ran the algorithms that a file named")
    return Check(
        "tuning file",
        "problem",
        "the library ran other algorithms than a tuning file named",
        "remove any preloaded collective library, or search with --selector",
    )


def _inherited_settings(library: InstalledMpi, environment: Mapping[str, str]) -> Check:
    found = {name: environment[name] for name in library.forcing_in(environment)}
    if not found:
        return _inherited_files(library.tuning_files_in(environment))
    listed = ", ".join(f"{name}={shlex.quote(value)}" for name, value in found.items())
    fix = f"unset {' '.join(found)}"
    return Check("settings", "problem", f"a tuning file is overridden by {listed}", fix)


def _inherited_files(files: Mapping[str, Path]) -> Check:
    for name, path in files.items():
        if not os.access(path, os.R_OK):
            return Check("settings", "problem", f"cannot read {path}", f"correct or unset {name}")
    finding = "no inherited variable overrides a tuning file"
    if files:
        finding = f"a search builds on the inherited {', '.join(map(str, files.values()))}"
    return Check("settings", "ok", finding)


def _time_limit(job: ScheduledJob) -> Check:
    if not job.ends_at:
        finding = f"job {job.job_id} states no time limit"
        return Check("time limit", "warning", finding, "keep --budget within the job's time")
    left = format_slurm_time(max(0, int(job.ends_at - time.time())))
    return Check("time limit", "ok", f"job {job.job_id} has {left} left")


def _folder(setting: _Setting, folder: Path, launcher: Launcher | None) -> Check:
    name = "run's folder"
    if setting.allocation:
        launcher = _srun(setting)  # srun reaches the nodes even where MPI does not start
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".check-", buffering=0) as marker:
            marker.write(b"a full disk still takes empty files")
            if not setting.hosts or not launcher:
                return Check(name, "ok", f"{folder} is writable")
            if setting.allocation and not setting.profile.slurm.shared_folder:
                return Check(name, "ok", f"{folder} is writable; sbcast takes files to the nodes")
            blind = _hosts_without(setting, launcher, marker.name)
    except OSError as error:
        finding = f"cannot write to {folder}: {error.strerror}"
        return Check(name, "problem", finding, "choose another folder with --out")
    if not blind:
        return Check(name, "ok", f"every node can read {folder}")
    fix = "choose a shared folder with --out"
    if setting.allocation:
        fix += ", or set shared_folder = false under [slurm]"
    if setting.profile.container:
        fix = f"add it to container.mounts, or {fix}"
    return Check(name, "problem", f"{abridge(blind)} cannot read {folder}", fix)


def _hosts_without(setting: _Setting, launcher: Launcher, file: str) -> list[str]:
    script = '[ -r "$0" ] || echo "unreadable on ${SLURMD_NODENAME:-$(uname -n)}"'
    words = [*launcher.command(Shape(len(setting.hosts)), setting.hosts), "/bin/sh", "-c", script]
    job = run_launch([*words, file], setting.environment, len(setting.hosts))
    if job.failure:
        raise TunerError(f"{launcher} failed ({job.failure})", "check the profile and the hosts")
    blind = re.findall(r"unreadable on (\S+)", job.output)
    return sorted(blind, key=lambda host: (len(host), host))  # n9 before n10


def _pinning(setting: _Setting) -> Check:
    assert setting.allocation
    if crowding := setting.allocation.crowding_warning(default_ppn(setting.profile)):
        return _failed("pinning", crowding, "warning")
    if not re.search("affinity|cgroup", site.configuration().get("TaskPlugin", "")):
        return Check(
            "pinning",
            "warning",
            "this Slurm has no task plugin, so srun cannot pin ranks and timings vary more",
            'set mpi = "mpiexec" under [slurm], or ask for TaskPlugin=task/affinity',
        )
    return Check("pinning", "ok", f"srun takes --cpu-bind={setting.profile.slurm.cpu_bind}")


def _gpu_modes(setting: _Setting) -> Check:
    modes = read_gpu_modes(_srun(setting), setting.hosts, setting.profile, setting.environment)
    if not modes:
        return Check("GPU modes", "skipped", "no node reports an AMD GPU's partition mode")
    finding = f"every node is in {modes}"
    if gpu := setting.profile.gpu:
        layout = gpu.partition
        devices = layout.ranks_by_device(layout.gpus_per_node)
        finding += f": {layout.gpus_per_node} logical GPUs on {len(devices)} devices"
        if len(devices[0]) > 1:
            finding += f", of which ranks 0 to {devices[0][-1]} share the first"
    return Check("GPU modes", "ok", finding)


def _request(profile: Profile, folder: Path) -> Check:
    least = BatchJob(profile, Shape(1, default_ppn(profile)), 0, folder, ("true",))
    try:
        notes = preflight(least)
    except site.SlurmUnreachable as error:
        return _failed("Slurm request", error, "skipped")
    return Check("Slurm request", "ok", "; ".join(["Slurm would take a one-node job", *notes]))
