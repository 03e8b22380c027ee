"""Where each rank sits."""

from dataclasses import dataclass

from topology.model import Level, Node

MAX_PPN = 1024
MAX_RANKS = 2_500_000


@dataclass(frozen=True, order=True)
class Shape:
    """A job's layout."""

    nodes: int
    ppn: int = 1

    @property
    def ranks(self) -> int:
        return self.nodes * self.ppn

    def __str__(self) -> str:
        return f"{self.nodes}x{self.ppn}"


@dataclass(frozen=True)
class Placement:
    """Ranks fill the nodes in order, `ppn` to each."""

    nodes: tuple[Node, ...]
    ppn: int = 1

    @property
    def shape(self) -> Shape:
        return Shape(len(self.nodes), self.ppn)

    @property
    def ranks(self) -> int:
        return len(self.nodes) * self.ppn

    def node_of(self, rank: int) -> Node:
        return self.nodes[rank // self.ppn]

    def level_between(self, rank: int, other_rank: int) -> Level:
        return self.node_of(rank).level_to(self.node_of(other_rank))
