"""Turns trees into rounds of messages."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from algorithms.schedules.steps import Pattern, Sweep
from algorithms.trees.tree import Edge, Tree, kary_edges, knomial_2_edges

Children = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Sweeps:
    down: Sweep

    @cached_property
    def up(self) -> Sweep:
        return Sweep(tuple(pattern.reversed for pattern in reversed(self.down.patterns)))


@lru_cache(maxsize=256)
def tree_sweeps(children: Children, root: int) -> Sweeps:
    """Return a tree's rounds. Equal trees give the same object, however they were built."""
    patterns = []
    parents = [root]
    while targets := [child for parent in parents for child in children[parent]]:
        sources = [parent for parent in parents for _ in children[parent]]
        patterns.append(Pattern.whole(np.array(sources), np.array(targets)))
        parents = targets
    return Sweeps(Sweep(tuple(patterns)))


def sweeps_along(size: int, edges: Iterable[Edge], root: int = 0) -> Sweeps:
    return tree_sweeps(Tree.from_edges(size, edges).children, root)


@lru_cache(maxsize=32)
def binomial_sweeps(size: int, nearest_first: bool = False) -> Sweeps:
    """Return a tree from 0. Broadcasts serve the farthest child first, reductions the nearest."""
    edges = list(knomial_2_edges(range(size), 2))
    return sweeps_along(size, reversed(edges) if nearest_first else edges)


@lru_cache(maxsize=32)
def kary_sweeps(size: int, k: int) -> Sweeps:
    return sweeps_along(size, kary_edges(range(size), k))
