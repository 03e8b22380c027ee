"""MPICH's coordinates file, read and written: a header line, then `RANK: GROUP SWITCH PORT`."""

import re
from dataclasses import replace
from itertools import count, groupby, islice

from topology.errors import TunerError
from topology.files import content_lines
from topology.layout import check_node_count, layout_of, nodes_of, unnamed
from topology.model import Node, Topology
from topology.placement import MAX_PPN, Placement

NOWHERE = "-1 -1 -1"  # MPICH builds a plain tree on a communicator with such a rank
_MOST_LINES = 500_000  # about 8 MiB

_RANK = re.compile(r"\s*+\d++\s*+:")
_PLACE = re.compile(
    r"\s*(\d{1,9})\s*:\s*(\d{1,10})[\s,;]+(\d{1,10})[\s,;]+-?\d{1,10}[\s,;]*", re.ASCII
)


def format_coordinates(placement: Placement, spare: bool = True) -> str:
    """Return a line for each rank, then spare lines for all ranks that its nodes could hold.

    A job aborts unless each rank has a line. Only jobs that run without the guard use spare ones.
    """
    runs = [(node, placement.ppn * len(list(same))) for node, same in groupby(placement.nodes)]
    places = [(f"{node.group} {node.switch} -1", ranks) for node, ranks in runs]
    if spare:
        most_ranks = min(len({node for node, _ in runs}) * MAX_PPN, _MOST_LINES)
        places += [(NOWHERE, most_ranks - placement.ranks)] * (most_ranks > placement.ranks)
    texts, numbers = ["# rank: group switch port\n"], map(str, count())
    for place, ranks in places:  # not rank by rank, since a job may have a million
        texts += [f": {place}\n".join(islice(numbers, ranks)), f": {place}\n"]
    return "".join(texts)


def parse_coordinates(text: str) -> Topology:
    """Return the file's topology, with groups and switches renumbered as for other formats."""
    written = coordinates_as_written(text)
    order = [node.name for node in written.nodes]
    return replace(written, nodes=nodes_of(layout_of(written.nodes), order))


def coordinates_as_written(text: str) -> Topology:
    """Return the topology with the file's own numbers. Each rank becomes an unnamed node."""
    nodes: dict[int, Node] = {}
    notes = []
    for number, line in content_lines(text):
        if not nodes and not _RANK.match(line):
            continue
        if nodes and line.endswith(f": {NOWHERE}"):
            continue
        match = _PLACE.fullmatch(line)
        if not match:
            raise TunerError(
                f"line {number}: write each line as 'RANK: GROUP SWITCH -1', counting from 0"
            )
        if number == 1:
            notes.append("This file has no header line; MPICH itself would skip its first rank.")
        rank, group, switch = map(int, match.groups())
        if rank in nodes:
            raise TunerError(f"line {number}: rank {rank} is listed twice; keep one line")
        nodes[rank] = Node(unnamed(rank), group, switch)
        check_node_count(len(nodes))
    for rank in range(len(nodes)):
        if rank not in nodes:
            raise TunerError(f"rank {rank} has no line; list every rank from 0 up")
    return Topology(tuple(nodes[rank] for rank in range(len(nodes))), notes=tuple(notes))
