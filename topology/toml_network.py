"""The `[network]` table of our topology file."""

from dataclasses import replace

from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK
from topology.model import Level, Link, Network, ProtocolStep, Topology
from topology.quantities import exact_rate, exact_time, parse_rate_bytes_per_us, parse_time_us
from topology.toml_table import Table
from topology.units import format_size, parse_size

LEVEL_KEYS = ("same_node", "same_switch", "same_group", "across_groups")  # indexed by Level
_KEYS = (*LEVEL_KEYS, "send_overhead", "reduction_rate", "protocol_steps", "acknowledged_above")


def read_network(file: Table, topology: Topology) -> Topology:
    table = file.table("network", _KEYS)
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


def format_network(network: Network) -> list[str]:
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
    """Whether the file must give this level, because messages between nodes use its link."""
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
