"""Where each rank sits."""

from dataclasses import dataclass

from topology.errors import TunerError
from topology.model import Level, Node

MAX_PPN = 1024
MAX_RANKS = 2_500_000
_TURN = 0.38  # of the nodes; no simple fraction, so that no switch keeps its ranks


@dataclass(frozen=True, order=True)
class Shape:
    """The layout of a job or of a communicator."""

    nodes: int
    ppn: int = 1

    @property
    def ranks(self) -> int:
        return self.nodes * self.ppn

    def __str__(self) -> str:
        return f"{self.nodes}x{self.ppn}"


@dataclass(frozen=True)
class Communicator:
    """Which ranks of a job a call runs on.

    The job is cut into blocks of one shape, each of neighbouring nodes and of neighbouring ranks
    on them. All blocks make the call at once, and the ranks left over stay idle.
    """

    shape: Shape
    job: Shape
    is_elsewhere: bool = False  # it starts at another node, so its switches get other shares

    def __post_init__(self) -> None:
        if self.shape.nodes > self.job.nodes or self.shape.ppn > self.job.ppn:
            raise TunerError(
                f"a communicator of {self.shape} does not fit a job of {self.job}; "
                "give it no more nodes, and no more ranks on each, than the job has"
            )

    @property
    def is_world(self) -> bool:
        return self.shape == self.job and not self.is_elsewhere

    def members(self, rank: int) -> list[int]:
        """Return the job's ranks in this rank's block, in order, or none if it is left over."""
        first = int(_TURN * self.job.nodes) | 1 if self.is_elsewhere else 0
        order = [*range(first, self.job.nodes), *range(first)]
        node, local = order.index(rank // self.job.ppn), rank % self.job.ppn
        node, local = node - node % self.shape.nodes, local - local % self.shape.ppn
        nodes, places = range(node, node + self.shape.nodes), range(local, local + self.shape.ppn)
        if nodes.stop > self.job.nodes or places.stop > self.job.ppn:
            return []
        return [order[node] * self.job.ppn + place for node in nodes for place in places]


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
