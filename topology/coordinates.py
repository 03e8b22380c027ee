"""MPICH's coordinates file, for MPIR_CVAR_COORDINATES_FILE."""

from topology.placement import Placement


def format_coordinates(placement: Placement) -> str:
    nodes = map(placement.node_of, range(placement.ranks))
    lines = (f"{rank}: {node.group} {node.switch} -1\n" for rank, node in enumerate(nodes))
    return "# rank: group switch port\n" + "".join(lines)
