"""The dragonfly that stands in where the user gives no topology."""

import math
import random

from topology.model import Link, Network, Node, Topology

EXAMPLE_NETWORK = Network(
    links=(Link(0.4, 50_000.0), Link(1.0, 25_000.0), Link(2.0, 25_000.0), Link(5.0, 25_000.0)),
    send_overhead_us=0.2,
)


def example_dragonfly(node_count: int) -> Topology:
    """Build a dragonfly of this size. Sixteen nodes give two groups of two switches of four."""
    per_switch = max(2, min(32, math.isqrt(node_count)))
    per_group = per_switch * max(2, math.isqrt(node_count // per_switch))
    # A scheduler hands out whichever nodes are free, so rank order does not follow the switches.
    draw = random.Random(node_count).random
    slots = sorted(range(node_count), key=lambda _: draw())
    nodes = (Node(f"n{i}", slot // per_group, slot // per_switch) for i, slot in enumerate(slots))
    return Topology(tuple(nodes), EXAMPLE_NETWORK)
