"""Our own topology file, read and written."""

import json
from collections import Counter
from itertools import islice

from topology import hostlist
from topology.errors import TunerError
from topology.layout import check_node_count, layout_of, nodes_of, unnamed
from topology.model import Node, Topology
from topology.toml_network import format_network, read_network
from topology.toml_table import Table

VERSION = 1
KEYS = ("version", "groups", "switches_per_group", "nodes_per_switch", "nodes", "notes", "network")

_Switch = int | list[str]  # how many nodes, or which


def parse_toml(text: str) -> Topology:
    table = Table.parse(text, KEYS, VERSION)
    notes = table.read("notes", _notes) if "notes" in table else ()
    topology = Topology(_read_nodes(table), notes=notes)
    return read_network(table, topology) if "network" in table else topology


def format_topology(topology: Topology) -> str:
    """TOML that reads back as the same topology, with groups and switches numbered from 0."""
    layout = layout_of(topology.nodes)
    names = [node.name for node in topology.nodes]
    in_order = names == [name for group in layout for switch in group for name in switch]
    counted = in_order and names == [unnamed(index) for index in range(len(names))]
    lines = [f"version = {VERSION}", "", "# One row for each group, one entry for each switch."]
    lines.append("groups = [")
    for group in layout:
        switches = (str(len(s)) if counted else _quote(hostlist.compress(s)) for s in group)
        lines.append(f"  [{', '.join(switches)}],")
    lines.append("]")
    if not in_order:
        lines += ["# The order in which ranks fill the nodes."]
        lines += [f"nodes = {_quote(hostlist.compress(names))}"]
    if topology.notes:
        lines += ["notes = [", *(f"  {_quote(note)}," for note in topology.notes), "]"]
    if topology.network:
        lines += ["", *format_network(topology.network)]
    return "\n".join(lines) + "\n"


def _read_nodes(table: Table) -> tuple[Node, ...]:
    groups = _read_groups(table)
    switches = [switch for group in groups for switch in group]
    listed = [name for switch in switches if isinstance(switch, list) for name in switch]
    counted = sum(switch for switch in switches if isinstance(switch, int))
    if listed and counted:
        raise table.error("groups", "give every switch a count, or every switch a host list")
    names = listed or [unnamed(index) for index in range(counted)]
    if "nodes" in table:
        names = table.read("nodes", _names)
        if strays := listed and set(names).symmetric_difference(listed):
            raise table.error("nodes", f"'{min(strays)}' must be in both nodes and groups")
        if counted and len(names) != counted:
            raise table.error("nodes", f"{len(names)} names for {counted} nodes; make them equal")
    for key, given in (("groups", listed), ("nodes", names)):
        if len(set(given)) < len(given):
            raise table.error(key, f"'{Counter(given).most_common(1)[0][0]}' is listed twice")
    unused = iter(names)
    layout = [[s if isinstance(s, list) else list(islice(unused, s)) for s in g] for g in groups]
    return nodes_of(layout, names)


def _read_groups(table: Table) -> list[list[_Switch]]:
    sizes = [key for key in ("switches_per_group", "nodes_per_switch") if key in table]
    if table.read("groups", lambda value: isinstance(value, list)):
        if sizes:
            raise table.error(sizes[0], "goes with a number of groups, not a list; remove it")
        return table.read("groups", _ragged_groups)
    groups, per_group, per_switch = (
        table.read(key, _count) for key in ("groups", "switches_per_group", "nodes_per_switch")
    )
    check_node_count(groups * per_group * per_switch)
    return [[per_switch] * per_group for _ in range(groups)]


def _ragged_groups(rows: list[object]) -> list[list[_Switch]]:
    groups: list[list[_Switch]] = []
    total = 0
    for row in rows or [None]:
        if not isinstance(row, list) or not row:
            raise TunerError(
                'list each group\'s switches, like [[4, 3], [2]] or [["n[0-3]", "n4"]]'
            )
        groups.append([])
        for value in row:
            switch = _names(value) if isinstance(value, str) else _count(value)
            total += switch if isinstance(switch, int) else len(switch)
            check_node_count(total)
            groups[-1].append(switch)
    return groups


def _count(value: object) -> int:
    if type(value) is not int or value < 1:
        raise TunerError("expected a whole number above 0, without quotes")
    return value


def _names(value: object) -> list[str]:
    if not isinstance(value, str) or not (names := hostlist.expand(value)):
        raise TunerError('expected a host list, like "n[0-15]"')
    return names


def _notes(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(note, str) for note in value):
        raise TunerError('expected a list of texts, like ["Measured in May."]')
    return tuple(value)


def _quote(text: str) -> str:
    """The text as a TOML string, which is a JSON string except that a bare DEL is forbidden."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
