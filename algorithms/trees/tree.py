"""Defines a tree of ranks, and lists the edges of the trees that ignore the topology.

Each of those joins `members`, of which the first is the root.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Edge = tuple[int, int]  # parent, child


@dataclass(frozen=True)
class Tree:
    parent: tuple[int, ...]  # by rank; -1 at the root
    children: tuple[tuple[int, ...], ...]  # by rank, in send order

    @classmethod
    def from_edges(cls, ranks: int, edges: Iterable[Edge]) -> "Tree":
        """Build a tree from its edges, which must list each parent's children in send order."""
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
        """Yield the edges breadth first, so that a rank appears as a child before its own edges."""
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


def rotated(members: Sequence[int], start: int) -> list[int]:
    return [*members[start:], *members[:start]]


def kary_edges(members: Sequence[int], k: int, root_k: int | None = None) -> Iterator[Edge]:
    """Yield the edges of a k-ary tree. The root has only `root_k` children, if that is given."""
    unused = k - (root_k or k)
    for position in range(1, len(members)):
        yield members[(position + unused - 1) // k], members[position]


def _top_span(count: int, k: int) -> int:
    """Return the size of the root's largest full subtree: the last power of k below the count."""
    span = 1
    while span * k < count:
        span *= k
    return span


def knomial_1_edges(members: Sequence[int], k: int) -> Iterator[Edge]:
    """Yield the edges of a k-nomial tree that is numbered depth first, largest subtrees first."""
    count = len(members)
    pending = [(0, _top_span(count, k))]
    for sender, span in pending:
        first = sender + 1
        while span:
            end = first + (k - 1) * span
            for child in range(first, min(end, count), span):
                yield members[sender], members[child]
                pending.append((child, span // k))
            first, span = end, span // k


def knomial_2_edges(members: Sequence[int], k: int) -> Iterator[Edge]:
    """Yield edges, farthest first. Clearing a rank's lowest non-zero digit gives its parent."""
    for child in reversed(range(1, len(members))):
        unit = k
        while child % unit == 0:
            unit *= k
        yield members[child - child % unit], members[child]
