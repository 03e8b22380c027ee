"""One launch of a site's nccl-tests or rccl-tests program, through srun."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from benchmarks.evaluators.interface import JobLost
from benchmarks.launch import deadline
from benchmarks.launch.commands import run_command
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.allocation import Allocation
from benchmarks.launch.slurm.container import UNPACK_TIMEOUT_S
from benchmarks.launch.slurm.launchers import srun_launcher
from benchmarks.nccl.log import complaint_in, parse_log
from benchmarks.nccl.results import PROGRAMS, Log, WrongResults
from benchmarks.nccl.trace import Trace, parse_trace
from topology.errors import TunerError
from topology.placement import Shape

FIRST_TIMEOUT_S = UNPACK_TIMEOUT_S
_REJECTIONS = ("no algorithm/protocol available", "invalid usage")
# Every call is logged, so only a few ranks may speak. The first word names the variable that is 0.
_SPEAK_IF = '[ "$(printenv "$0")" != 0 ] || export NCCL_DEBUG=INFO; exec "$@"'


@dataclass(frozen=True)
class Sweep:
    """Sizes as a range and a factor, since the programs take no list."""

    min_bytes: int
    max_bytes: int
    factor: int = 2


def sweeps_over(sizes: Iterable[int]) -> dict[int, Sweep]:
    """Give each size a sweep. Sizes a power of two apart share one."""
    families = defaultdict(list)
    for size_bytes in sorted(sizes):
        families[size_bytes // (size_bytes & -size_bytes)].append(size_bytes)
    sweeps: dict[int, Sweep] = {}
    for family in families.values():
        doublings = math.gcd(*(s.bit_length() - family[0].bit_length() for s in family))
        # The factor is read as an int.
        factor = 1 << doublings if 0 < doublings < 31 else 2
        sweeps |= dict.fromkeys(family, Sweep(family[0], family[-1], factor))
    return sweeps


@dataclass(frozen=True)
class Programs:
    allocation: Allocation
    profile: Profile
    environment: Mapping[str, str]

    def time(
        self,
        collective: str,
        shape: Shape,
        sweep: Sweep,
        variables: Mapping[str, str],
        iterations: int,
        timeout_s: float,
    ) -> Log:
        """Time a sweep and check its data. Each time is the slowest rank's mean."""
        words = [*self._words(collective, sweep), "-w", "5", "-n", str(iterations), "-c", "1"]
        return self._run([*words, "-a", "3"], shape, variables, timeout_s)[0]

    def trace(
        self,
        collective: str,
        shape: Shape,
        sweep: Sweep,
        variables: Mapping[str, str],
        timeout_s: float = FIRST_TIMEOUT_S,
        on_every_node: bool = False,
    ) -> tuple[Log, Trace]:
        """Log the library's choices in a launch of its own, since logging spoils the times."""
        speaker = "SLURM_LOCALID" if on_every_node else "SLURM_PROCID"
        words = ["/bin/sh", "-c", _SPEAK_IF, speaker, *self._words(collective, sweep)]
        words += ["-w", "1", "-n", "1", "-c", "1"]
        variables = {**variables, "NCCL_DEBUG_SUBSYS": "INIT,TUNING"}
        log, output = self._run(words, shape, variables, timeout_s)
        return log, parse_trace(output, collective, shape.ranks)

    def _words(self, collective: str, sweep: Sweep) -> list[str]:
        folder, name = self.profile.nccl.tests_folder, PROGRAMS[collective]
        program = f"{PurePosixPath(folder)}/{name}" if folder else name
        sizes = ("-b", sweep.min_bytes, "-e", sweep.max_bytes, "-f", sweep.factor)
        return [program, *map(str, sizes), "-g", "1"]

    def _run(
        self, words: list[str], shape: Shape, variables: Mapping[str, str], timeout_s: float
    ) -> tuple[Log, str]:
        variables = {**variables, "NCCL_DEBUG": "WARN"}
        # A container takes from outside only the variables that its profile names.
        named = {n: v for n, v in self.profile.environment.items() if n in self.environment}
        profile = self.profile.model_copy(update={"environment": named | variables})
        srun = srun_launcher(self.allocation, profile, self.environment).command(shape, ())
        began_s, timeout_s = time.monotonic(), deadline.limited(timeout_s)
        job = run_command([*srun, *words], {**self.environment, **variables}, timeout_s)
        if job.failure and time.monotonic() - began_s >= timeout_s:
            deadline.check(srun[0])
            raise JobLost("hang", job.failure)
        try:
            log = parse_log(job.output)
        except WrongResults as error:
            raise JobLost("wrong result", str(error)) from error
        except TunerError as error:
            raise _failure(job.output, job.failure or str(error)) from error
        if job.failure:
            raise _failure(job.output, job.failure)
        ranks = [device.rank for device in log.devices]
        if sorted(ranks) != list(range(shape.ranks)):
            formed = f"{ranks.count(0)} jobs" if ranks.count(0) > 1 else f"a job of {len(ranks)}"
            raise JobLost("crash", f"the {shape.ranks} ranks formed {formed}")
        return log, job.output


def _failure(output: str, otherwise: str) -> JobLost:
    reason = complaint_in(output) or otherwise
    is_rejected = any(words in reason.lower() for words in _REJECTIONS)
    return JobLost("rejected" if is_rejected else "crash", reason)
