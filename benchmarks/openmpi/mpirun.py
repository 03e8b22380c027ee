"""Open MPI's own launcher."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from benchmarks.launch.hostfiles import hostfile
from benchmarks.launch.launchers import Mpiexec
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
