"""Nodes as nested lists of names: groups, then switches, then nodes. Every reader ends here."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from topology.errors import TunerError
from topology.model import MAX_NODES, Node

Layout = Sequence[Sequence[Sequence[str]]]
_Key = TypeVar("_Key", bound=Hashable)

_UNNAMED = "unnamed-"


def unnamed(index: int) -> str:
    """Return the name for a node whose source gives none."""
    return f"{_UNNAMED}{index}"


def has_names(nodes: Iterable[Node]) -> bool:
    return not all(node.name.startswith(_UNNAMED) for node in nodes)


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise TunerError(f"more nodes than the limit of {MAX_NODES:,}; describe one partition")


def nodes_of(layout: Layout, order: Sequence[str] | None = None) -> tuple[Node, ...]:
    """Return a layout's nodes, in `order` if given. Groups and switches are numbered in turn."""
    switches = ((group, names) for group, members in enumerate(layout) for names in members)
    nodes = [
        Node(name, group, switch)
        for switch, (group, names) in enumerate(switches)
        for name in names
    ]
    if order is None:
        return tuple(nodes)
    by_name = {node.name: node for node in nodes}
    return tuple(by_name[name] for name in order)


def layout_of(nodes: Iterable[Node]) -> list[list[list[str]]]:
    """Return the nodes' layout, in the order of the group and switch numbers."""
    in_order = sorted(nodes, key=lambda node: (node.group, node.switch))
    return nest((node.group, node.switch, node.name) for node in in_order)


def nest(places: Iterable[tuple[_Key, _Key, str]]) -> list[list[list[str]]]:
    """Build a layout from (group, switch, node name) triples, in order of first appearance."""
    groups: dict[_Key, dict[_Key, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group, switch, name in places:
        groups[group][switch].append(name)
    return [list(switches.values()) for switches in groups.values()]
