"""Holding a folder to one environment, so that unlike samples are never mixed."""

from pathlib import Path

from topology import hostlist
from topology.errors import TunerError
from topology.model import Node
from topology.units import format_size
from tuner.storage.records import Setup


def check_same(stored: Setup, wanted: Setup, folder: Path) -> None:
    before, now = _facts(stored), _facts(wanted)
    differences = [
        f"{label} was {before.get(label, 'not set')}, now {now.get(label, 'not set')}"
        for label in before | now
        if before.get(label) != now.get(label)
    ]
    if not differences and _pattern(stored.nodes) != _pattern(wanted.nodes):
        hosts = hostlist.compress(node.name for node in stored.nodes)
        differences = [f"the placement on switches was that of {hosts}"]
    if differences:
        raise TunerError(
            f"{folder} holds a different run ({'; '.join(differences)}); choose another --out"
        )


def _facts(setup: Setup) -> dict[str, str]:
    return setup.environment | {
        "source": setup.source,
        "nodes x ppn": ", ".join(map(str, setup.shapes)),
        "sizes": ", ".join(map(format_size, setup.sizes)),
    }


def _pattern(nodes: tuple[Node, ...]) -> list[tuple[int, int]]:
    """Other hosts that are spread over switches and groups in the same way count as the same."""
    groups = {group: i for i, group in enumerate(dict.fromkeys(node.group for node in nodes))}
    switches = {switch: i for i, switch in enumerate(dict.fromkeys(node.switch for node in nodes))}
    return [(groups[node.group], switches[node.switch]) for node in nodes]
