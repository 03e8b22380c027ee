"""Holding a folder to one environment, so that unlike samples are never mixed."""

from pathlib import Path

from topology import hostlist
from topology.errors import TunerError
from topology.model import Node
from tuner.storage.records import Setup


def continued(stored: Setup, wanted: Setup, folder: Path) -> Setup:
    """Refuse a different run. Return `wanted` if this one has grown or moved, else `stored`."""
    before, now = _facts(stored), _facts(wanted)
    differences = [
        f"{label} was {before.get(label, 'not set')}, now {now.get(label, 'not set')}"
        for label in before | now
        if before.get(label) != now.get(label)
    ]
    has_grown = stored.scope != wanted.scope
    has_moved = _pattern(stored.nodes) != _pattern(wanted.nodes)
    if not differences and has_moved and not has_grown and not wanted.source.is_real:
        hosts = hostlist.compress(node.name for node in stored.nodes)
        differences = [f"the placement on switches was that of {hosts}"]
    if differences:
        raise TunerError(
            f"{folder} holds a different run ({'; '.join(differences)}); choose another --out"
        )
    return wanted if has_grown or has_moved else stored


def _facts(setup: Setup) -> dict[str, str]:
    return setup.environment | {"source": setup.source}


def _pattern(nodes: tuple[Node, ...]) -> list[tuple[int, int]]:
    """Return how the nodes are spread over groups and switches, whatever their names."""
    groups = {group: i for i, group in enumerate(dict.fromkeys(node.group for node in nodes))}
    switches = {switch: i for i, switch in enumerate(dict.fromkeys(node.switch for node in nodes))}
    return [(groups[node.group], switches[node.switch]) for node in nodes]
