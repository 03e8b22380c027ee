"""The dragonfly that stands in where the user gives no topology."""

import math
from bisect import bisect
from itertools import cycle

from topology.model import Link, Network, Node, Topology

EXAMPLE_NETWORK = Network(
    links=(Link(0.4, 50_000.0), Link(1.0, 25_000.0), Link(2.0, 25_000.0), Link(5.0, 25_000.0)),
    send_overhead_us=0.2,
)
_SHIFTS = (0, 1, -1, 1)  # of each switch's first node, in thirds of an even share


def example_dragonfly(node_count: int) -> Topology:
    """Build a dragonfly as a busy scheduler hands it out: in order, with uneven shares.

    Sixteen nodes give two groups, with switches of 5 and 2, and of 6 and 3.
    """
    per_switch = max(2, min(32, math.isqrt(node_count)))
    per_group = max(2, math.isqrt(node_count // per_switch))
    even = range(0, node_count, per_switch)
    firsts = [first + per_switch // 3 * shift for first, shift in zip(even, cycle(_SHIFTS))]
    switches = (bisect(firsts, index) - 1 for index in range(node_count))
    nodes = (Node(f"n{i}", switch // per_group, switch) for i, switch in enumerate(switches))
    return Topology(tuple(nodes), EXAMPLE_NETWORK)
