"""What `tuner trees` says about a tree, as JSON values."""

from dataclasses import asdict
from typing import Any

from algorithms.mpich.terms import INT_MAX
from algorithms.trees import TreeKey
from topology.units import format_size
from tuner.trees.layout import PlacedTree
from tuning_json.table import Rule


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
