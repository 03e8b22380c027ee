"""The placement and network that the flags of `tuner trees show` describe."""

import re
from dataclasses import replace
from pathlib import Path

from topology.coordinates_reader import RANK_LINE
from topology.errors import TunerError
from topology.example import example_dragonfly
from topology.files import read_text
from topology.layout import check_node_count
from topology.lines import content_lines
from topology.model import Topology
from topology.placement import Placement
from topology.sources import parse_topology

MAX_RANKS = 2_500_000
_EXAMPLE_NODES = 16


def example_topology(node_count: int | None) -> Topology:
    check_node_count(node_count or _EXAMPLE_NODES)
    note = "No --topology or --coords given, so this is an example dragonfly."
    return replace(example_dragonfly(node_count or _EXAMPLE_NODES), notes=(note,))


def load_coordinates(path: Path, ppn: int) -> Topology:
    """With the file's own numbers, which a topology replaces: MPICH acts on negative ones."""
    text = read_text(path)
    if not RANK_LINE.search(text):
        raise TunerError(
            f"{path} has no line like 'RANK: GROUP SWITCH -1'; give other formats to --topology"
        )
    topology = parse_topology(text, str(path))
    rows = (re.findall(r"-?\d+", line) for _, line in content_lines(text) if RANK_LINE.match(line))
    places = {int(row[0]): (int(row[1]), int(row[2])) for row in rows}
    for rank in range(len(topology.nodes)):
        if len(places) % ppn or places[rank] != places[rank - rank % ppn]:
            raise TunerError(f"{path} does not put ranks on nodes in blocks of {ppn}; check --ppn")
    nodes = (
        replace(node, group=places[rank][0], switch=places[rank][1])
        for rank, node in enumerate(topology.nodes)
        if rank % ppn == 0
    )
    return replace(topology, nodes=tuple(nodes))


def first_nodes(topology: Topology, node_count: int | None, ppn: int) -> Placement:
    """All of them, if no count is given."""
    if node_count and node_count > len(topology.nodes):
        raise TunerError(
            f"the file has {len(topology.nodes)} nodes, not {node_count}; choose fewer with --nodes"
        )
    placement = Placement(topology.nodes[:node_count], ppn)
    if placement.ranks > MAX_RANKS:
        raise TunerError(f"more ranks than the limit of {MAX_RANKS:,}; lower --nodes or --ppn")
    return placement
