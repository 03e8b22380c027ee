"""Build the placement and network that the flags of `tuner trees show` describe."""

from dataclasses import replace
from pathlib import Path

from topology.coordinates import coordinates_as_written
from topology.errors import TunerError
from topology.example import example_dragonfly
from topology.files import check_text_size, errors_at, read_text
from topology.layout import check_node_count
from topology.model import Topology
from topology.placement import MAX_RANKS, Placement

_EXAMPLE_NODES = 16


def example_topology(node_count: int | None) -> Topology:
    check_node_count(node_count or _EXAMPLE_NODES)
    note = "No --topology or --coords given, so this is an example dragonfly."
    return replace(example_dragonfly(node_count or _EXAMPLE_NODES), notes=(note,))


def load_coordinates(path: Path, ppn: int) -> Topology:
    """Read a coordinates file, and keep its own numbers for groups and switches."""
    text = read_text(path)
    with errors_at(str(path)):
        check_text_size(text)
        topology = coordinates_as_written(text)
    if not topology.nodes:
        raise TunerError(
            f"{path} has no line like 'RANK: GROUP SWITCH -1'; give other formats to --topology"
        )
    places = [(node.group, node.switch) for node in topology.nodes]
    for rank in range(len(topology.nodes)):
        if len(places) % ppn or places[rank] != places[rank - rank % ppn]:
            raise TunerError(f"{path} does not put ranks on nodes in blocks of {ppn}; check --ppn")
    return replace(topology, nodes=topology.nodes[::ppn])


def first_nodes(topology: Topology, node_count: int | None, ppn: int) -> Placement:
    """Place ranks on the topology's first nodes, or on all of them if no count is given."""
    if node_count and node_count > len(topology.nodes):
        raise TunerError(
            f"the file has {len(topology.nodes)} nodes, not {node_count}; choose fewer with --nodes"
        )
    placement = Placement(topology.nodes[:node_count], ppn)
    if placement.ranks > MAX_RANKS:
        raise TunerError(f"more ranks than the limit of {MAX_RANKS:,}; lower --nodes or --ppn")
    return placement
