"""Folding a tree of switches, of any depth, into MPICH's two levels: group and switch."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from topology import hostlist
from topology.errors import TunerError
from topology.files import errors_at
from topology.layout import check_node_count, nest, nodes_of
from topology.model import Topology

MAX_LEVELS = 16
MAX_SWITCHES = 50_000
MAX_LISTED_NAMES = 600_000


@dataclass(frozen=True)
class Switch:
    """A switch, block, ring or torus, as one of Slurm's files describes it."""

    name: str
    line: int
    nodes: str = ""  # a host list
    children: str = ""  # a host list


def fold_tree(switches: Sequence[Switch]) -> Topology:
    """Return a tree's topology: a leaf is a switch, and leaves with one parent form a group."""
    nodes, children = _expand(switches)
    for switch in switches:
        for child in children[switch.name]:
            if child not in children:
                raise TunerError(
                    f"line {switch.line}: switch '{child}' is not defined; add it, or correct "
                    f"the name (there are {hostlist.abridge(children)})"
                )
    heights = _heights(children)
    leaves, notes = _attach(nodes, heights)
    group_of = _groups(leaves, children, heights)
    layout = nest((group_of[leaf], leaf, name) for leaf in leaves for name in leaves[leaf])
    levels = max(heights.values()) + 1
    if levels > 2:
        notes.append(
            f"Folded {levels} levels of switches into MPICH's two: each leaf is a switch, leaves "
            "that meet at their lowest shared switch form a group, and all paths above that count "
            "as 'across groups'."
        )
    elif levels == 2:
        notes.append("Each leaf is a switch, and leaves that share a parent form a group.")
    elif len(layout) > 1:
        notes.append("No switch joins the leaves, so each is a group of its own.")
    return Topology(nodes_of(layout), notes=tuple(notes))


def fold_blocks(
    blocks: Sequence[Switch], sizes: Sequence[int] = (), kind: str = "block"
) -> Topology:
    """Return the blocks' topology: each is a switch, and the next block size sets the groups."""
    nodes, _ = _expand(blocks)
    leaves, notes = _attach(nodes, dict.fromkeys(nodes, 0))
    ordered = sorted(set(sizes))
    if any(size < 1 or size % ordered[0] for size in ordered):
        raise TunerError("each block size must be a multiple of the smallest, which is above 0")
    per_group = ordered[1] // ordered[0] if len(ordered) > 1 else len(blocks)
    layout = nest(
        (index // per_group, index, name)
        for index, block in enumerate(blocks)
        for name in leaves.get(block.name, ())
    )
    grouping = f"every {per_group} in a row form a" if len(layout) > 1 else "all form one"
    notes.append(f"Each {kind} counts as a switch, and {grouping} group.")
    return Topology(nodes_of(layout), notes=tuple(notes))


def check_switch_count(count: int) -> None:
    if count > MAX_SWITCHES:
        raise TunerError(f"more switches than the limit of {MAX_SWITCHES:,}")


def _expand(switches: Sequence[Switch]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the nodes and the children of each switch."""
    check_switch_count(len(switches))
    nodes: dict[str, list[str]] = {}
    children: dict[str, list[str]] = {}
    listed = 0
    for switch in switches:
        with errors_at(f"line {switch.line}"):
            if switch.name in nodes:
                raise TunerError(f"'{switch.name:.80}' is defined twice; keep one")
            nodes[switch.name] = hostlist.expand(switch.nodes)
            children[switch.name] = hostlist.expand(switch.children)
            listed += len(nodes[switch.name]) + len(children[switch.name])
            if listed > MAX_LISTED_NAMES:
                raise TunerError(f"the lists go past the limit of {MAX_LISTED_NAMES:,} names")
    return nodes, children


def _heights(children: Mapping[str, Sequence[str]]) -> dict[str, int]:
    heights: dict[str, int] = {}
    try:
        for name in TopologicalSorter(children).static_order():
            heights[name] = max((heights[child] + 1 for child in children[name]), default=0)
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = cycle if len(cycle) <= 12 else [*cycle[:10], "...", cycle[-1]]
        raise TunerError(
            f"the switches form a cycle: {' -> '.join(shown)}; list each switch only under "
            "those above it, or measure the network with tuner topology probe --infer"
        ) from error
    if max(heights.values(), default=0) >= MAX_LEVELS:
        raise TunerError(f"more levels of switches than the limit of {MAX_LEVELS}")
    return heights


def _attach(
    nodes: Mapping[str, Sequence[str]], heights: Mapping[str, int]
) -> tuple[dict[str, list[str]], list[str]]:
    """Return each switch's nodes, and notes.

    Of the switches that list a node, the lowest gets it, then the smallest, then the first.
    """
    home: dict[str, str] = {}
    on_several: dict[str, None] = {}
    for switch in sorted(nodes, key=lambda name: (heights[name], len(nodes[name]))):
        for node in nodes[switch]:
            if home.setdefault(node, switch) != switch and not heights[switch]:
                on_several[node] = None
        check_node_count(len(home))
    if not home:
        raise TunerError("it names no nodes; list them, or run tuner topology probe")
    own = {s: [node for node in dict.fromkeys(nodes[s]) if home[node] == s] for s in nodes}
    notes = []
    if on_several:
        notes.append(
            f"On more than one switch: {hostlist.abridge(on_several)}. Each such node counts on "
            "the smallest of them, or the first of equal ones."
        )
    return {switch: names for switch, names in own.items() if names}, notes


def _groups(
    leaves: Collection[str], children: Mapping[str, Sequence[str]], heights: Mapping[str, int]
) -> dict[str, str]:
    """Return a name for each leaf's group. Levels that join no two leaves are passed over."""
    parents: dict[str, list[str]] = defaultdict(list)
    for parent in sorted(children, key=heights.__getitem__):
        for child in children[parent]:
            if not parents[child] or heights[parents[child][0]] == heights[parent]:
                parents[child].append(parent)

    def climb(switches: Mapping[str, str]) -> dict[str, str]:
        # A spine with nodes of its own shares their group with its children.
        above = {
            leaf: [name] if name == leaf and heights[name] else parents[name] or [name]
            for leaf, name in switches.items()
        }
        joined = _connected_components(above.values())
        return {leaf: joined[names[0]] for leaf, names in above.items()}

    groups = higher = climb({leaf: leaf for leaf in leaves})
    for _ in range(max(heights.values()) - 1):
        if len(set(higher.values())) == len(leaves):
            higher = climb(higher)
    return higher if len(set(higher.values())) > 1 else groups


def _connected_components(overlapping: Iterable[Sequence[str]]) -> dict[str, str]:
    """Give one name to all the spines that are linked through shared leaves."""
    neighbours: dict[str, list[str]] = defaultdict(list)
    for first, *others in overlapping:
        neighbours[first] += others
        for other in others:
            neighbours[other].append(first)
    joined: dict[str, str] = {}
    for start in neighbours:
        pending = [start]
        while pending:
            if (name := pending.pop()) not in joined:
                joined[name] = start
                pending += neighbours[name]
    return joined
