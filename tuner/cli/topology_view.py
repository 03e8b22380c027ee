"""Print and write topologies for `tuner topology`."""

from dataclasses import asdict
from pathlib import Path

import click

from topology import hostlist
from topology.files import write_whole
from topology.layout import has_names, layout_of
from topology.model import Network, Topology
from topology.toml_file import LEVEL_KEYS, format_topology
from topology.units import counted, format_size, format_time
from tuner.cli.output import note, print_json, print_table

_MOST_ROWS = 64
_NAMES_WIDTH = 56


def show_topology(topology: Topology, as_json: bool) -> None:
    for text in topology.notes:
        note(text)
    layout = layout_of(topology.nodes)
    if as_json:
        network = topology.network
        print_json(
            {
                **_counts(topology),
                "layout": layout,
                "network": network and asdict(network) | {"links": _links(network)},
                "notes": topology.notes,
            }
        )
        return
    click.echo(f"{_summary(topology)}\n")
    switches = [(group, names) for group, members in enumerate(layout) for names in members]
    columns = 4 if has_names(topology.nodes) else 3
    rows = [
        [str(group), str(switch), str(len(names)), hostlist.abridge(names, _NAMES_WIDTH)][:columns]
        for switch, (group, names) in enumerate(switches[:_MOST_ROWS])
    ]
    print_table(["group", "switch", "nodes", "names"][:columns], rows, ">>><"[:columns])
    if len(switches) > _MOST_ROWS:
        click.echo(f"... and {len(switches) - _MOST_ROWS:,} more; --json lists them all")
    click.echo()
    if topology.network:
        _show_network(topology.network)
    else:
        click.echo("No latencies or bandwidths are given; tuner topology probe measures them.")


def write_topology(topology: Topology, path: Path | None) -> None:
    for text in topology.notes:
        note(text)
    if path:
        write_whole(path, format_topology(topology))
        note(f"Wrote {path}: {_summary(topology)}.")
    else:
        click.echo(format_topology(topology), nl=False)


def _counts(topology: Topology) -> dict[str, int]:
    return {
        "nodes": len(topology.nodes),
        "switches": topology.switch_count,
        "groups": topology.group_count,
    }


def _summary(topology: Topology) -> str:
    nodes, switches, groups = _counts(topology).values()
    return f"{counted(nodes, 'node')}, {counted(switches, 'switch')}, {counted(groups, 'group')}"


def _links(network: Network) -> dict[str, dict[str, float]]:
    return dict(zip(LEVEL_KEYS, map(asdict, network.links), strict=True))


def _show_network(network: Network) -> None:
    rows = [
        [key.replace("_", " "), format_time(link.latency_us), _rate(link.bandwidth_bytes_per_us)]
        for key, link in zip(LEVEL_KEYS, network.links, strict=True)
    ]
    print_table(["level", "latency", "bandwidth"], rows, "<>>")
    click.echo(
        f"\nA send takes {format_time(network.send_overhead_us)}; "
        f"a reduction runs at {_rate(network.reduce_bytes_per_us)}."
    )
    for step in network.protocol_steps:
        above = format_size(step.above_bytes)
        click.echo(f"Above {above}, a message takes {step.extra_latencies:.3g} more latencies.")
    if network.acknowledged_above_bytes is not None:
        above = format_size(network.acknowledged_above_bytes)
        click.echo(f"Above {above}, a send waits for its receipt.")


def _rate(bytes_per_us: float) -> str:
    return f"{bytes_per_us / 1000:.4g} GB/s" if bytes_per_us >= 1000 else f"{bytes_per_us:.4g} MB/s"
