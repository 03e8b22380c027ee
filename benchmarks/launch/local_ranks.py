"""The variables for a job whose ranks are all on this machine."""

from pathlib import Path

from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from topology.placement import Shape

LOOPBACK = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def pretended_nodes(shape: Shape) -> dict[str, str]:
    """Return the variables that make MPICH see this many nodes on one machine."""
    return {
        "MPIR_CVAR_NOLOCAL": str(int(shape.ppn == 1)),
        "MPIR_CVAR_NUM_CLIQUES": str(1 if shape.ppn == 1 else shape.nodes),
        "MPIR_CVAR_CLIQUES_BY_BLOCK": "1",
    }


def napping_ranks() -> dict[str, str]:
    """Return the variables that make ranks nap when idle."""
    return preloading(shared_library([Path(__file__).with_name("idle.c")]))
