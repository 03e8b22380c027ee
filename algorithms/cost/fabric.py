"""Numbers a placement's links, and says what a message pays to cross them."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from algorithms.schedules.steps import Ints
from topology.model import Level, Network
from topology.placement import Placement

Floats = NDArray[np.float64]


class Fabric:
    def __init__(self, network: Network, placement: Placement) -> None:
        self.network = network
        self.ranks, self.ppn = placement.ranks, placement.ppn
        self.latency_us = np.array([link.latency_us for link in network.links], dtype=float)
        # No call takes longer than the whole journey; the overhead is measured between nodes.
        self.overhead_us = np.minimum(network.send_overhead_us, self.latency_us)
        nodes = placement.nodes
        labels = range(len(nodes)), [n.switch for n in nodes], [n.group for n in nodes]
        node, switch, group = (
            np.repeat(np.unique(label, return_inverse=True)[1], placement.ppn) for label in labels
        )
        self._homes = node, switch, group
        # By level and rank, the link that leads out and the one that leads in; memory is both.
        self._out: list[Ints] = []
        self._in: list[Ints] = []
        costs: list[float] = []
        for level, home in zip(Level, (node, *self._homes), strict=True):
            units, directions = int(home.max()) + 1, 1 if level is Level.NODE else 2
            self._out.append(home + len(costs))
            self._in.append(home + len(costs) + (directions - 1) * units)
            costs += [1 / network.links[level].bandwidth_bytes_per_us] * units * directions
        self.us_per_byte = np.array(costs)

    def levels(self, sources: Ints, targets: Ints) -> Ints:
        node, switch, group = (home[sources] != home[targets] for home in self._homes)
        levels: Ints = node.astype(np.int64) + switch + (switch & group)
        return levels

    def hops(self, sources: Ints, targets: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yield, for each kind of link, the messages that cross one and which each takes."""
        levels = self.levels(sources, targets)
        for level in Level:
            crossing = np.flatnonzero(levels >= level if level else levels == level)
            if len(crossing):
                yield crossing, self._out[level][sources[crossing]]
                if level:
                    yield crossing, self._in[level][targets[crossing]]

    def path(self, source: int, target: int) -> tuple[Level, list[int]]:
        """Return one message's level and its links, with the sender's own link first."""
        node, switch, group = (home.item(source) != home.item(target) for home in self._homes)
        level = node + switch + (switch and group)
        ends = (self._out, source), (self._in, target)
        links = [way[up].item(rank) for up in range(1, level + 1) for way, rank in ends]
        return Level(level), links or [self._out[Level.NODE].item(source)]

    @property
    def acknowledged_above_bytes(self) -> float:
        threshold = self.network.acknowledged_above_bytes
        return math.inf if threshold is None else threshold

    def protocol(self, size_bytes: int) -> tuple[float, bool]:
        """Return a handshake's latencies between nodes, and whether the sender awaits a receipt."""
        steps = self.network.protocol_steps
        handshake = sum(step.extra_latencies for step in steps if size_bytes > step.above_bytes)
        return handshake, size_bytes > self.acknowledged_above_bytes
