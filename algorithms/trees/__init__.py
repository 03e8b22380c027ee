"""MPICH's six tree types, rank for rank and in child order."""

from algorithms.trees.build import build_tree, essential_key, fallback_reason, plainest_key
from algorithms.trees.key import TreeKey, WaveLatencies, tree_key
from algorithms.trees.tree import Tree

__all__ = [
    "Tree",
    "TreeKey",
    "WaveLatencies",
    "build_tree",
    "essential_key",
    "fallback_reason",
    "plainest_key",
    "tree_key",
]
