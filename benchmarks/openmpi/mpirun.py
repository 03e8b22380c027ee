"""Open MPI's own launcher, on real hosts and on nodes that this machine pretends to be."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from algorithms.openmpi.variables import PREFIX
from benchmarks.launch.commands import module_command, run_command
from benchmarks.launch.launchers import Mpiexec, hostfile
from benchmarks.preload.compiler import shared_library
from topology.errors import TunerError
from topology.placement import Shape

# It hands other hosts only the variables that -x names. Those that describe this process stay here.
_FORWARDING = r"""
for name in $(compgen -e); do
    case $name in
        _ | HOSTNAME | PWD | OLDPWD | SHLVL | SLURM* | PBS_* | PMI* | PRTE_* | OMPI_*) ;;
        *) forwarded+=(-x "$name") ;;
    esac
done
exec "$0" "${forwarded[@]}" "$@"
"""
# Within a node too, so that the emulator sees every message.
_OVER_TCP = {
    "pml": "ob1",
    "btl": "self,tcp",
    "btl_tcp_if_include": "lo",
    "osc": "^ucx",
    "opal_event_include": "epoll",
    "mpi_yield_when_idle": "0",
}


@dataclass(frozen=True)
class Mpirun(Mpiexec):
    def under_slurm(self) -> Self:
        return self  # it finds the allocation by itself

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        ppn = shape.ppn if hosts else shape.ranks
        slots = hostfile([f"{host} slots={ppn}" for host in hosts or ["localhost"]])
        return [
            *(["bash", "-c", _FORWARDING] if hosts else []),
            *(str(self.path), *self.arguments, "--hostfile", str(slots), "-n", str(shape.ranks)),
            *("--map-by", f"ppr:{ppn}:node:oversubscribe"),
            *("--bind-to", "none" if self.binding == "none" else "core:overload-allowed"),
        ]


@dataclass(frozen=True)
class IsolatedMpirun(Mpirun):
    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        return [*_isolating(), *super().command(shape, hosts)]


def pretended_nodes(shape: Shape) -> dict[str, str]:
    """Return the variables that make nodes of the ranks that `IsolatedMpirun` starts."""
    _isolating()
    variables = {PREFIX + name: value for name, value in _OVER_TCP.items()}
    variables |= dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    return variables | {"MPI_TUNER_RANKS_PER_NODE": str(shape.ppn)}


@cache
def _isolating() -> tuple[str, ...]:
    library = shared_library([Path(__file__).with_name("nodes.c")], flags=["-ldl"])
    words = (*module_command("benchmarks.openmpi.isolated"), str(library))
    if failure := run_command([*words, "true"]).failure:
        raise TunerError(
            f"emulating Open MPI needs a user namespace, which this machine refuses ({failure})",
            "measure real nodes, with --hosts or in an allocation, or use --backend model",
        )
    return words
