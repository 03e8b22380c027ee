"""Gives what stands in where the user names no topology, or one without latencies."""

import math
from bisect import bisect
from itertools import cycle

from topology.model import Link, Network, Node, ProtocolStep, Topology

EXAMPLE_NETWORK = Network(
    links=(Link(0.4, 50_000.0), Link(1.0, 25_000.0), Link(2.0, 25_000.0), Link(5.0, 25_000.0)),
    send_overhead_us=0.2,
)
# For a topology that gives no latencies. evaluation/model_on_hardware.py fitted it to Leonardo.
TYPICAL_NETWORK = Network(
    links=(Link(0.6, 50_000.0), Link(2.2, 15_000.0), Link(2.9, 145_000.0), Link(4.3, 580_000.0)),
    send_overhead_us=0.2,
    protocol_steps=(ProtocolStep(8192, 1.0),),
    reduce_bytes_per_us=6000.0,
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
