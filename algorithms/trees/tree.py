"""Who sends to whom."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Edge = tuple[int, int]  # parent, child


@dataclass(frozen=True)
class Tree:
    parent: tuple[int, ...]  # by rank; -1 at the root
    children: tuple[tuple[int, ...], ...]  # by rank, in send order

    @classmethod
    def from_edges(cls, ranks: int, edges: Iterable[Edge]) -> "Tree":
        """Each parent's edges come in its send order."""
        parent = [-1] * ranks
        children: dict[int, list[int]] = defaultdict(list)
        for sender, child in edges:
            parent[child] = sender
            children[sender].append(child)
        by_rank: list[tuple[int, ...]] = [()] * ranks
        for sender, some in children.items():
            by_rank[sender] = tuple(some)
        return cls(tuple(parent), tuple(by_rank))

    @property
    def ranks(self) -> int:
        return len(self.parent)

    @property
    def root(self) -> int:
        return self.parent.index(-1)

    def edges(self) -> Iterator[Edge]:
        """Breadth first, so that a rank appears as a child before it does as a parent."""
        reached = [self.root]
        for sender in reached:
            reached += self.children[sender]
            for child in self.children[sender]:
                yield sender, child

    @property
    def is_sound(self) -> bool:
        """Whether parents and children agree, and the root reaches every rank once."""
        by_parent = [(sender, child) for child, sender in enumerate(self.parent) if sender != -1]
        by_child = [(sender, child) for sender, some in enumerate(self.children) for child in some]
        return (
            len(by_parent) == self.ranks - 1
            and sorted(by_parent) == sorted(by_child)
            and sum(1 for _ in self.edges()) == self.ranks - 1
        )

    @property
    def depth(self) -> int:
        hops = [0] * self.ranks
        for sender, child in self.edges():
            hops[child] = hops[sender] + 1
        return max(hops)

    @property
    def widest_fan_out(self) -> int:
        return max(map(len, self.children))
