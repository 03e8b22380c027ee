"""A real Slurm cluster on this machine. See README.md."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from shutil import which

SCRIPT = Path(__file__).with_name("testbed")
_serials = count()


def why_unavailable() -> str | None:
    if os.geteuid():
        return "the Slurm testbed needs root"
    for program in ("cc", "ip", "slurmd", "munged"):
        if not which(program):
            return (
                f"the Slurm testbed needs {program}: apt-get install gcc iproute2 slurm-wlm munge"
            )
    return None


@dataclass(frozen=True)
class Testbed:
    __test__ = False  # despite its name

    name: str
    hosts: tuple[str, ...]

    @property
    def state(self) -> Path:
        """Holds topology.conf, the true coords.txt and Slurm's logs."""
        return Path("/run", f"{self.name}.testbed")

    def words(self, command: str | Sequence[object], host: str = "head") -> list[str]:
        """Return a command line that runs these words, or this bash text, on a host."""
        words = ["bash", "-c", command] if isinstance(command, str) else map(str, command)
        return ["env", f"TESTBED_NAME={self.name}", str(SCRIPT), "on", host, *words]

    def run(
        self,
        command: str | Sequence[object],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Run on the head, with this Python's `tuner`, `mpiexec` and `mpicc` on the path."""
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return subprocess.run(
            self.words(command),
            env={**os.environ, "PATH": path, **(env or {})},
            cwd=cwd,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
            timeout=timeout,
        )

    def wait_for_job(self, job_id: object) -> str:
        """Return what Slurm says of a job once it has ended. `sbatch --wait` looks too seldom."""
        wait = f"while [[ $(squeue -h -j {job_id}) ]]; do sleep 0.3; done"
        return self.run(f"{wait}; scontrol show job {job_id}", timeout=400).stdout


@contextmanager
def running_testbed(
    nodes: int = 16,
    per_switch: int | str = "5 2 6 3",
    per_group: int | str = "7 9",
    delays_us: tuple[int, int, int] = (500, 2000, 8000),
    scatter: int = 0,
    mbit: int = 1000,
    gpus: int = 0,
) -> Iterator[Testbed]:
    name = f"tunerbed_{os.getpid()}_{next(_serials)}"
    settings = {
        "TESTBED_NAME": name,
        "NODES": nodes,
        "PER_SWITCH": per_switch,
        "PER_GROUP": per_group,
        "DELAYS": " ".join(map(str, delays_us)),
        "SCATTER": scatter,
        "MBIT": mbit,
        "GPUS": gpus,
    }
    environment = os.environ | {key: str(value) for key, value in settings.items()}
    try:
        subprocess.run([SCRIPT, "up"], env=environment, check=True, timeout=300)
        yield Testbed(name, tuple(f"n{index}" for index in range(nodes)))
    finally:
        subprocess.run([SCRIPT, "down"], env=environment, check=True, timeout=120)
