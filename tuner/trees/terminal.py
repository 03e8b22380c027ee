"""Describe a tree and its rules for `tuner trees`, in plain text or as JSON values."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from algorithms.mpich.terms import INT_MAX
from algorithms.trees import Tree, TreeKey
from topology.layout import has_names
from topology.model import Level
from topology.units import counted, format_size, format_time
from tuner.trees.layout import EDGE_NAMES, Drawing, PlacedTree, Spot
from tuning_json.table import Rule

_CROSSES: dict[Level | None, str] = {Level.GROUP: "switch", Level.GLOBAL: "GROUP"}
_DEEPEST_INDENT = 7  # deeper ranks give their depth as a number, so that a chain fits the page


def edge_counts(placed: PlacedTree) -> str:
    counts = [f"{n:,} {EDGE_NAMES[level]}" for level, n in placed.edges_per_level.items() if n]
    return f"edges: {', '.join(counts) or 'none'}"


def summary(placed: PlacedTree) -> list[str]:
    tree, nodes = placed.tree, placed.placement.nodes
    switches = counted(len({(node.group, node.switch) for node in nodes}), "switch")
    groups = counted(len({node.group for node in nodes}), "group")
    lines = [
        f"{counted(tree.ranks, 'rank')} on {switches} in {groups}; "
        f"depth {tree.depth}, widest fan-out {tree.widest_fan_out}",
        edge_counts(placed),
    ]
    if placed.arrival_us:
        last = format_time(max(placed.arrival_us))
        lines.append(f"a small message is predicted to reach every rank in {last}")
    return lines


def outline(drawing: Drawing) -> tuple[list[str], list[list[str]], str]:
    """Return a table's header, rows and alignment. A rank's children follow it in send order."""
    named = has_names(spot.node for spot in drawing.spots)
    rows = [
        _cells(drawing.spots[i], stem, drawing.folded, named) for i, stem in _stems(drawing.tree)
    ]
    align = "".join("<" if name in ("node", "crosses") else ">" for name in rows[0])
    return list(rows[0]), [list(row.values()) for row in rows], "<" + align[1:]


def _cells(spot: Spot, stem: str, folded: bool, named: bool) -> dict[str, str]:
    group, switch = str(spot.node.group), str(spot.node.switch)
    if folded:
        cells = {"switch": stem + switch, "group": group, "ranks": str(spot.ranks)}
        cells["edges in"] = str(spot.edges_in)
    else:
        cells = {"rank": f"{stem}{spot.rank}"} | ({"node": spot.node.name} if named else {})
        cells |= {"group": group, "switch": switch}
    return cells | {"crosses": _CROSSES.get(spot.level, ""), "predicted": spot.arrival}


def _stems(tree: Tree) -> Iterator[tuple[int, str]]:
    pending = [(tree.root, 0, "", "")]
    while pending:
        index, depth, stem, indent = pending.pop()
        yield index, stem
        for from_last, child in enumerate(reversed(tree.children[index])):
            branch, below = ("|-", "| ") if from_last else ("`-", "  ")
            if depth < _DEEPEST_INDENT:
                pending.append((child, depth + 1, f"{indent}{branch}", indent + below))
            else:
                pending.append((child, depth + 1, f"{indent}({depth + 1}) ", indent))


def tree_facts(key: TreeKey | None, placed: PlacedTree) -> dict[str, Any]:
    tree, shape = placed.tree, placed.placement.shape
    return {
        "key": key and asdict(key) | {"latencies": key.latencies and key.latencies._asdict()},
        "nodes": shape.nodes,
        "ppn": shape.ppn,
        "leaders_only": tree.ranks < shape.ranks,
        "depth": tree.depth,
        "widest_fan_out": tree.widest_fan_out,
        "edges_per_level": {level.name.lower(): n for level, n in placed.edges_per_level.items()},
    }


def rule_facts(rule: Rule) -> dict[str, Any]:
    candidate = rule.candidate
    return {
        "collective": rule.collective,
        "algorithm": candidate.algorithm,
        "params": dict(candidate.params),
        "min_bytes": rule.min_bytes,
        "max_bytes": rule.max_bytes,
    }


def describe_rule(rule: Rule) -> str:
    end = "and up" if rule.max_bytes >= INT_MAX else f"to {format_size(rule.max_bytes)}"
    return f"{rule.collective} {rule.candidate.algorithm}, {format_size(rule.min_bytes)} {end}"
