"""Trees as rounds of messages."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from algorithms.schedules.steps import Pattern, Sweep

Children = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Sweeps:
    down: Sweep

    @cached_property
    def up(self) -> Sweep:
        return Sweep(tuple(pattern.reversed for pattern in reversed(self.down.patterns)))


@lru_cache(maxsize=256)
def tree_sweeps(children: Children, root: int) -> Sweeps:
    """A tree's rounds. Equal trees give the same object, however they were built."""
    patterns = []
    parents = [root]
    while targets := [child for parent in parents for child in children[parent]]:
        sources = [parent for parent in parents for _ in children[parent]]
        patterns.append(Pattern.whole(np.array(sources), np.array(targets)))
        parents = targets
    return Sweeps(Sweep(tuple(patterns)))


@lru_cache(maxsize=32)
def binomial_sweeps(size: int, nearest_first: bool = False) -> Sweeps:
    """Rooted at 0. A broadcast serves the farthest child first, a reduction the nearest."""

    def children(rank: int) -> tuple[int, ...]:
        bits = ((rank & -rank) - 1 if rank else size - 1).bit_length()
        found = tuple(rank + (1 << bit) for bit in range(bits) if rank + (1 << bit) < size)
        return found if nearest_first else found[::-1]

    return tree_sweeps(tuple(map(children, range(size))), 0)


@lru_cache(maxsize=32)
def kary_sweeps(size: int, k: int) -> Sweeps:
    """Rooted at 0."""
    ranks = range(size)
    return tree_sweeps(tuple(tuple(ranks[r * k + 1 : r * k + k + 1]) for r in ranks), 0)
