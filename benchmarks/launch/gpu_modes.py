"""Reading the partition modes that the GPUs are really in. Nothing here changes a mode."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from benchmarks.launch.job import run_launch
from benchmarks.launch.launchers import Launcher
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.container import UNPACK_TIMEOUT_S
from topology.errors import TunerError
from topology.hostlist import abridge
from topology.placement import Shape

# Each node prints one short line, since launchers interleave long ones: `gpu-modes n1 CPX NPS4`.
_READ_MODES = r"""
PATH=$PATH:/opt/rocm/bin
modes() {
    "$@" 2>/dev/null | grep -i partition | grep -oE '\b([SDTQC]PX|NPS[0-9])\b' | sort -u | xargs
}
found=$(modes amd-smi static --partition)
[ -n "$found" ] || found=$(modes rocm-smi --showcomputepartition --showmemorypartition)
echo "gpu-modes ${SLURMD_NODENAME:-$(uname -n)} $found"
"""


def read_gpu_modes(
    launcher: Launcher, hosts: Sequence[str], profile: Profile, environment: Mapping[str, str]
) -> str | None:
    """Read the mode that all nodes share, such as `CPX/NPS4`. Return None if no GPU reports one."""
    shape = Shape(len(hosts) or 1)
    words = [*launcher.command(shape, hosts), "/bin/sh", "-c", _READ_MODES]
    job = run_launch(words, environment, shape.ranks, UNPACK_TIMEOUT_S if profile.container else 0)
    answers = re.findall(r"gpu-modes (\S+) ?(.*)", job.output)
    if not profile.gpu and not any(found.strip() for _, found in answers):
        return None  # a launcher's own faults are better told by the first real launch
    if job.failure or len(answers) < shape.nodes:
        cause = job.failure or f"{len(answers)} of {shape.nodes} nodes answered"
        raise TunerError(f"cannot read the nodes' GPU modes ({cause})", "run tuner doctor")
    hosts_by_modes = defaultdict(list)
    for host, found in sorted(answers):
        hosts_by_modes[_format_modes(found.split())].append(host)
    return _common_modes(hosts_by_modes, profile)


def _format_modes(words: Sequence[str]) -> str | None:
    compute = "+".join(word for word in words if word.endswith("PX"))
    memory = "+".join(word for word in words if word.startswith("NPS"))
    return f"{compute or 'unknown'}/{memory or 'unknown'}" if words else None


def _common_modes(hosts_by_modes: Mapping[str | None, list[str]], profile: Profile) -> str | None:
    seen = ", ".join(
        f"{abridge(hosts)}: {modes or 'no mode'}" for modes, hosts in hosts_by_modes.items()
    )
    modes, *others = hosts_by_modes
    if others or "+" in (modes or ""):
        raise TunerError(
            f"the GPUs are in different modes ({seen})",
            "leave the odd nodes out with slurm.exclude in the profile, "
            "or ask an administrator to set one mode",
        )
    if profile.gpu and not modes:
        raise TunerError(
            f"neither amd-smi nor rocm-smi reports a GPU mode ({seen})",
            "ask for GPUs with slurm.gres in the profile, and put one of the two on PATH",
        )
    if profile.gpu and modes != profile.gpu.partition.modes:
        raise TunerError(
            f"the profile says {profile.gpu.partition.modes}, but the GPUs say otherwise ({seen})",
            "correct [gpu] in the profile, or ask an administrator to set the mode",
        )
    return modes
