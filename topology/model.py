"""A cluster as MPICH sees it: nodes on switches in groups, and what each level costs."""

from dataclasses import dataclass
from enum import IntEnum

MAX_NODES = 200_000


class Level(IntEnum):
    """How far apart two ranks are."""

    NODE = 0  # on one node
    SWITCH = 1  # on one switch
    GROUP = 2  # in one group, on different switches
    GLOBAL = 3  # in different groups


@dataclass(frozen=True)
class Link:
    """One level's cost.

    The latency is one way, end to end, between ranks that far apart. The bandwidth is that of the
    link the level adds, in each direction, shared by all that cross it: a node's memory (NODE), a
    node's uplink (SWITCH), a switch's uplink (GROUP) or a group's uplink (GLOBAL).
    """

    latency_us: float
    bandwidth_bytes_per_us: float


@dataclass(frozen=True)
class ProtocolStep:
    """Messages between nodes above this size take this many more one-way latencies."""

    above_bytes: int
    extra_latencies: float


@dataclass(frozen=True)
class Network:
    links: tuple[Link, ...]  # indexed by Level
    send_overhead_us: float
    protocol_steps: tuple[ProtocolStep, ...] = ()
    reduce_bytes_per_us: float = 10_000.0
    # A larger send between nodes ends only when its receipt has come back, as over TCP.
    acknowledged_above_bytes: int | None = None


@dataclass(frozen=True)
class Node:
    name: str
    group: int
    switch: int  # unique across groups

    def level_to(self, other: "Node") -> Level:
        if self.name == other.name:
            return Level.NODE
        if self.group != other.group:  # first, since a coordinates file may repeat switch numbers
            return Level.GLOBAL
        return Level.SWITCH if self.switch == other.switch else Level.GROUP


@dataclass(frozen=True)
class Topology:
    nodes: tuple[Node, ...]
    network: Network | None = None  # None where the source gives no latencies, as Slurm's do not
    notes: tuple[str, ...] = ()  # for the user: how the source was read or folded

    @property
    def switch_count(self) -> int:
        return len({node.switch for node in self.nodes})

    @property
    def group_count(self) -> int:
        return len({node.group for node in self.nodes})
