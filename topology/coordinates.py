"""MPICH's coordinates file, for MPIR_CVAR_COORDINATES_FILE."""

from topology.placement import MAX_PPN, Placement

NOWHERE = "-1 -1 -1"  # MPICH builds a plain tree on a communicator with such a rank
_MOST_LINES = 500_000  # about 8 MiB


def format_coordinates(placement: Placement, spare: bool = True) -> str:
    """Return a line for each rank, then spare lines for all that its nodes could hold.

    A world aborts unless each rank has a line. Only one that no guard protects reaches a spare one.
    """
    nodes = map(placement.node_of, range(placement.ranks))
    lines = [f"{rank}: {node.group} {node.switch} -1\n" for rank, node in enumerate(nodes)]
    if spare:
        most_ranks = min(len(set(placement.nodes)) * MAX_PPN, _MOST_LINES)
        lines += (f"{rank}: {NOWHERE}\n" for rank in range(placement.ranks, most_ranks))
    return "# rank: group switch port\n" + "".join(lines)
