"""Describes the simulated machine, for SimGrid and for our cost model alike.

It is a fat tree of 200 Gbit/s links. Each switch's uplinks are tapered 2:1 and act as one link.
"""

from algorithms.collectives import collective
from topology.model import Level, Link, Network, Node
from topology.placement import Placement, Shape

NODES_PER_SWITCH = 16
NETWORK = Network(
    links=(Link(0.5, 200_000), Link(1.0, 25_000), Link(1.8, 200_000), Link(1.8, 200_000)),
    send_overhead_us=0.2,
    reduce_bytes_per_us=10_000,
)
_EAGER_BYTES = 16_384
_OVERHEAD = f"0:{NETWORK.send_overhead_us * 1e-6:g}:0"
SETTINGS = {
    # This model has none of the corrections that SimGrid has fitted to TCP.
    "network/model": "CM02",
    "network/crosstraffic": 0,
    "network/weight-S": 0,
    "surf/precision": 1e-11,
    "smpi/os": _OVERHEAD,
    "smpi/ois": _OVERHEAD,
    "smpi/or": _OVERHEAD,
    "smpi/async-small-thresh": _EAGER_BYTES,
    "smpi/send-is-detached-thresh": _EAGER_BYTES,
    # Nothing else takes time, so no result depends on the machine that simulates.
    "smpi/simulate-computation": "no",
    "smpi/test": 0,
    "smpi/iprobe": 0,
    "smpi/wtime": 0,
}


def placement_of(shape: Shape) -> Placement:
    nodes = (Node(f"node{i}", 0, i // NODES_PER_SWITCH) for i in range(shape.nodes))
    return Placement(tuple(nodes), shape.ppn)


def platform_xml(shape: Shape) -> str:
    """Return the machine as SimGrid reads it."""
    nodes = placement_of(shape).nodes
    switches = list(dict.fromkeys(f"switch{node.switch}" for node in nodes))
    memory, card, uplink, _ = NETWORK.links
    # Our latencies are end to end, and include the overhead at both ends.
    overheads_us = 2 * NETWORK.send_overhead_us
    card_us, uplink_us = card.latency_us - overheads_us, uplink.latency_us - card.latency_us
    cables = [(n.name, f"switch{n.switch}", card, card_us / 2) for n in nodes]
    cables += [(switch, "spine", uplink, uplink_us / 2) for switch in switches]
    ways = [(n.name, n.name, memory, memory.latency_us - overheads_us) for n in nodes]
    ways += [*cables, *((upper, lower, link, us) for lower, upper, link, us in cables)]
    lines = [
        "<?xml version='1.0'?>",
        '<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">',
        '<platform version="4.1"><zone id="cluster" routing="DijkstraCache">',
        *(f'<host id="{node.name}" speed="1Gf" core="{shape.ppn}"/>' for node in nodes),
        *(f'<router id="{name}"/>' for name in ("spine", *switches)),
        *(
            f'<link id="{a}-{b}" bandwidth="{link.bandwidth_bytes_per_us}MBps" latency="{us:g}us"/>'
            for a, b, link, us in ways
        ),
        *(
            f'<route src="{a}" dst="{b}" symmetrical="NO"><link_ctn id="{a}-{b}"/></route>'
            for a, b, _, _ in ways
        ),
        "</zone></platform>",
    ]
    return "\n".join(lines)


def bound_us(name: str, shape: Shape, size_bytes: int) -> float:
    """Return the longest latency, plus the time of a node's link, its memory or a rank's sums."""
    called, placement = collective(name), placement_of(shape)
    # These are the shares of the buffer that must cross a node's link and its memory.
    link_share, memory_share = (shape.nodes - 1) / shape.nodes, shape.ppn - 1.0
    if name == "allreduce":
        link_share, memory_share = 2 * link_share, 2 * memory_share
    elif name in ("bcast", "reduce"):
        link_share = shape.nodes > 1
    elif called.is_rooted:
        memory_share /= shape.ranks
    us_per_byte = max(
        link_share / NETWORK.links[Level.SWITCH].bandwidth_bytes_per_us,
        memory_share / NETWORK.links[Level.NODE].bandwidth_bytes_per_us,
        called.reduces * (shape.ranks - 1) / shape.ranks / NETWORK.reduce_bytes_per_us,
    )
    latency_us = NETWORK.links[placement.level_between(0, shape.ranks - 1)].latency_us
    return latency_us + us_per_byte * called.buffer_bytes(size_bytes, shape.ranks)
