"""What the DOT and SVG drawings share."""

from topology.layout import has_names
from topology.model import Level
from topology.units import counted
from tuner.trees.layout import Drawing, Spot

# Told apart with any colour vision, and by their widths in black and white.
EDGE_STYLES = {
    Level.NODE: ("#999999", 1.0),
    Level.SWITCH: ("#555555", 1.0),
    Level.GROUP: ("#0072b2", 1.6),
    Level.GLOBAL: ("#d55e00", 2.4),
}


def boxes(drawing: Drawing) -> dict[int, dict[int | None, list[int]]]:
    """The spots' indices by group and switch. A folded drawing has no box for a switch: None."""
    found: dict[int, dict[int | None, list[int]]] = {}
    nodes = [spot.node for spot in drawing.spots]
    for index in sorted(range(len(nodes)), key=lambda i: (nodes[i].group, nodes[i].switch)):
        switch = None if drawing.folded else nodes[index].switch
        found.setdefault(nodes[index].group, {}).setdefault(switch, []).append(index)
    return found


def describe(spot: Spot, folded: bool) -> list[str]:
    if folded:
        lines = [f"switch {spot.node.switch}", counted(spot.ranks, "rank")]
        lines.append(f"{counted(spot.edges_in, 'edge')} in")
    else:
        lines = [f"rank {spot.rank}", *([spot.node.name] if has_names([spot.node]) else [])]
    return lines + ([f"predicted {spot.arrival}"] if spot.arrival else [])
