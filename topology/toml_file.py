"""Our own topology file, read and written."""

import json
from collections import Counter
from dataclasses import replace
from itertools import islice

from topology import hostlist
from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK
from topology.layout import check_node_count, layout_of, nodes_of, unnamed
from topology.model import Level, Link, Network, Node, ProtocolStep, Topology
from topology.toml_table import Table
from topology.units import (
    exact_rate,
    exact_time,
    format_size,
    parse_rate_bytes_per_us,
    parse_size,
    parse_time_us,
)

VERSION = 1
KEYS = ("version", "groups", "switches_per_group", "nodes_per_switch", "nodes", "notes", "network")
LEVEL_KEYS = ("same_node", "same_switch", "same_group", "across_groups")  # indexed by Level
_NETWORK_KEYS = ("send_overhead", "reduction_rate", "protocol_steps", "acknowledged_above")

_Switch = int | list[str]  # how many nodes, or which


def parse_toml(text: str) -> Topology:
    table = Table.parse(text, KEYS, VERSION)
    notes = table.read("notes", _notes) if "notes" in table else ()
    topology = Topology(_read_nodes(table), notes=notes)
    return _read_network(table, topology) if "network" in table else topology


def format_topology(topology: Topology) -> str:
    """Return TOML that reads back as the same topology, with its numbers starting from 0."""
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
        lines += ["", *_format_network(topology.network)]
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
    """Return the text as a TOML string, which is a JSON string that holds no bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _read_network(file: Table, topology: Topology) -> Topology:
    table = file.table("network", LEVEL_KEYS + _NETWORK_KEYS)
    notes = topology.notes
    links: list[Link] = []
    for level, key in zip(Level, LEVEL_KEYS, strict=True):
        if key in table or _is_needed(level, topology):
            link = table.table(key, ("latency", "bandwidth"))
            links.append(Link(link.read("latency", _latency_us), link.read("bandwidth", _rate)))
        elif links:
            links.append(links[-1])
        else:
            links.append(EXAMPLE_NETWORK.links[Level.NODE])
            notes += (f"No {key} is given: ranks on one node get the example dragonfly's link.",)
    steps = (
        ProtocolStep(step.read("above", _size_bytes), step.read("extra_latencies", _latencies))
        for step in table.tables("protocol_steps", ("above", "extra_latencies"))
    )
    network = Network(tuple(links), table.read("send_overhead", _time_us), tuple(steps))
    if "reduction_rate" in table:
        network = replace(network, reduce_bytes_per_us=table.read("reduction_rate", _rate))
    if "acknowledged_above" in table:
        above_bytes = table.read("acknowledged_above", _size_bytes)
        network = replace(network, acknowledged_above_bytes=above_bytes)
    return replace(topology, network=network, notes=notes)


def _format_network(network: Network) -> list[str]:
    lines = ["[network]"]
    for key, link in zip(LEVEL_KEYS, network.links, strict=True):
        latency, bandwidth = exact_time(link.latency_us), exact_rate(link.bandwidth_bytes_per_us)
        lines.append(f'{key} = {{ latency = "{latency}", bandwidth = "{bandwidth}" }}')
    lines.append(f'send_overhead = "{exact_time(network.send_overhead_us)}"')
    lines.append(f'reduction_rate = "{exact_rate(network.reduce_bytes_per_us)}"')
    if network.acknowledged_above_bytes is not None:
        lines.append(f'acknowledged_above = "{format_size(network.acknowledged_above_bytes)}"')
    if network.protocol_steps:
        lines += ["protocol_steps = [", *map(_format_step, network.protocol_steps), "]"]
    return lines


def _format_step(step: ProtocolStep) -> str:
    above = format_size(step.above_bytes)
    return f'  {{ above = "{above}", extra_latencies = {step.extra_latencies} }},'


def _is_needed(level: Level, topology: Topology) -> bool:
    """Tell whether the file must give this level, because messages between nodes use its link."""
    return {
        Level.NODE: False,
        Level.SWITCH: len(topology.nodes) > 1,  # it also holds every node's uplink
        Level.GROUP: topology.switch_count > topology.group_count,
        Level.GLOBAL: topology.group_count > 1,
    }[level]


def _time_us(value: object) -> float:
    return parse_time_us(str(value))


def _latency_us(value: object) -> float:
    if not (latency_us := _time_us(value)):
        raise TunerError("must be above 0")
    return latency_us


def _rate(value: object) -> float:
    return parse_rate_bytes_per_us(str(value))


def _size_bytes(value: object) -> int:
    return parse_size(str(value)[:80])


def _latencies(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e9:
        raise TunerError("expected a number, 0 or more, without quotes")
    return float(value)
