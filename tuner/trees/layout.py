"""Lay a tree over its nodes, to show what each edge crosses and when each rank is reached."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from algorithms.trees import Tree
from topology.layout import has_names
from topology.model import Level, Network, Node
from topology.placement import Placement
from topology.units import counted, format_time

FOLD_ABOVE_RANKS = 64
EDGE_NAMES = {
    Level.NODE: "within a node",
    Level.SWITCH: "within a switch",
    Level.GROUP: "between switches",
    Level.GLOBAL: "between groups",
}
# Edges can be told apart with any colour vision, and by their widths in black and white.
EDGE_STYLES = {
    Level.NODE: ("#999999", 1.0),
    Level.SWITCH: ("#555555", 1.0),
    Level.GROUP: ("#0072b2", 1.6),
    Level.GLOBAL: ("#d55e00", 2.4),
}


@dataclass(frozen=True)
class Spot:
    """Stands for one rank or, in a folded drawing, for all the ranks of one switch."""

    rank: int  # the spot's first rank to be reached
    node: Node
    level: Level | None  # what the edge into it crosses; None at the root
    ranks: int
    edges_in: int
    arrival_us: tuple[float, float] | None  # when its first and last ranks are reached

    @property
    def arrival(self) -> str:
        times = dict.fromkeys(format_time(t) if t else "0" for t in self.arrival_us or ())
        return " to ".join(times)


@dataclass(frozen=True)
class Drawing:
    tree: Tree  # its ranks are indices into the spots
    spots: tuple[Spot, ...]
    folded: bool


@dataclass(frozen=True)
class PlacedTree:
    """Puts a tree on nodes. One with fewer ranks than the placement joins the node leaders."""

    tree: Tree
    placement: Placement
    network: Network | None = None

    def node_of(self, rank: int) -> Node:
        return self.placement.nodes[rank * len(self.placement.nodes) // self.tree.ranks]

    @cached_property
    def levels(self) -> list[Level | None]:
        """The level of the network that the edge into each rank crosses."""
        return [
            None if sender < 0 else self.node_of(sender).level_to(self.node_of(rank))
            for rank, sender in enumerate(self.tree.parent)
        ]

    @cached_property
    def edges_per_level(self) -> dict[Level, int]:
        counts = Counter(self.levels)
        return {level: counts[level] for level in Level}

    @cached_property
    def arrival_us(self) -> list[float] | None:
        """The time at which each rank gets a tiny message, from latencies and send overheads."""
        if not self.network:
            return None
        arrival, sent = [0.0] * self.tree.ranks, [0] * self.tree.ranks
        for sender, child in self.tree.edges():
            link = self.network.links[self.node_of(sender).level_to(self.node_of(child))]
            leaves_us = arrival[sender] + sent[sender] * self.network.send_overhead_us
            arrival[child] = leaves_us + link.latency_us
            sent[sender] += 1
        return arrival

    def drawing(self, fold: bool | None = None) -> Drawing:
        """Return the spots to draw: ranks or, if folded, switches. Large trees fold by default.

        A switch hangs under the one that reaches it first.
        """
        if not (self.tree.ranks > FOLD_ABOVE_RANKS if fold is None else fold):
            spots = tuple(self._spot([rank]) for rank in range(self.tree.ranks))
            return Drawing(self.tree, spots, folded=False)
        in_order = [self.tree.root, *(child for _, child in self.tree.edges())]
        if self.arrival_us:
            in_order.sort(key=self.arrival_us.__getitem__)
        members: dict[tuple[int, int], list[int]] = {}
        for rank in in_order:
            node = self.node_of(rank)
            members.setdefault((node.group, node.switch), []).append(rank)
        spot_of = {rank: index for index, ranks in enumerate(members.values()) for rank in ranks}
        spots = tuple(map(self._spot, members.values()))
        edges = ((spot_of[self.tree.parent[spot.rank]], spot_of[spot.rank]) for spot in spots[1:])
        return Drawing(Tree.from_edges(len(spots), edges), spots, folded=True)

    def _spot(self, ranks: list[int]) -> Spot:
        first, times = ranks[0], self.arrival_us
        edges_in = sum(self.levels[rank] in (Level.GROUP, Level.GLOBAL) for rank in ranks)
        arrival_us = (times[first], times[ranks[-1]]) if times else None
        return Spot(
            first, self.node_of(first), self.levels[first], len(ranks), edges_in, arrival_us
        )


def boxes(drawing: Drawing) -> dict[int, dict[int | None, list[int]]]:
    """Return the spots' indices by group and switch. In a folded drawing, the switch is None."""
    found: dict[int, dict[int | None, list[int]]] = {}
    nodes = [spot.node for spot in drawing.spots]
    for index in sorted(range(len(nodes)), key=lambda i: (nodes[i].group, nodes[i].switch)):
        switch = None if drawing.folded else nodes[index].switch
        found.setdefault(nodes[index].group, {}).setdefault(switch, []).append(index)
    return found


def describe(spot: Spot, folded: bool) -> list[str]:
    if folded:
        lines = [f"switch {spot.node.switch}", counted(spot.ranks, "rank")]
        lines.append(f"{counted(spot.edges_in, 'edge')} in")
    else:
        lines = [f"rank {spot.rank}", *([spot.node.name] if has_names([spot.node]) else [])]
    return lines + ([f"predicted {spot.arrival}"] if spot.arrival else [])
