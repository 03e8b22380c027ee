"""The two programs called mpiexec that start ranks in a PBS job: HPE's PALS, and the library's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import which

from benchmarks.installation import InstalledMpi
from benchmarks.launch.census import launch_fault, trial_shape
from benchmarks.launch.commands import run_command
from benchmarks.launch.hostfiles import hostfile
from benchmarks.launch.launchers import Launcher
from topology.errors import TunerError
from topology.placement import Shape


@dataclass(frozen=True)
class Pals:
    path: Path
    binding: str = "PALS --cpu-bind core"

    def __str__(self) -> str:
        return f"{self.path} (PALS)"

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        return [
            str(self.path),
            *("--hostfile", str(hostfile(hosts[: shape.nodes]))),
            *("-n", str(shape.ranks), "--ppn", str(shape.ppn), "--cpu-bind", "core"),
            "--envall",
            "--no-transfer",  # a copy of Python would not find its environment
        ]


def choose_mpiexec(
    library: InstalledMpi, hosts: Sequence[str], environment: Mapping[str, str]
) -> Launcher:
    """The library's own, or else the one on the path, if it forms one world."""
    on_path = which("mpiexec", path=environment.get("PATH"))
    paths = dict.fromkeys([library.program("mpiexec"), *([Path(on_path)] if on_path else [])])
    launchers = [_launcher_at(path, library, environment) for path in paths]
    faults = []
    # Where PALS is installed, only its jobs are given the network.
    for launcher in sorted(launchers, key=lambda each: not isinstance(each, Pals)):
        fault = launch_fault(launcher, library, trial_shape(hosts), hosts[:2], environment)
        if not fault:
            return launcher
        faults.append(f"  {launcher}: {fault}")
    raise TunerError(
        f"no launcher starts a job of {library.path}",
        "give the site's as --launcher, with {hostfile}, {ppn} and {ranks}",
        faults,
    )


def _launcher_at(path: Path, library: InstalledMpi, environment: Mapping[str, str]) -> Launcher:
    banner = run_command([str(path), "--version"], environment).output
    return Pals(path) if banner.startswith("mpiexec version") else library.mpiexec_type(path)
