import random
from dataclasses import replace

from topology.layout import layout_of


def partition(topology):
    """Which names share a switch and a group, whatever their order and numbers."""
    return sorted(sorted(map(sorted, group)) for group in layout_of(topology.nodes))


def shuffled(topology):
    """Return the same switches, with the nodes' places drawn by lot."""
    draw = random.Random(len(topology.nodes)).random
    places = sorted(topology.nodes, key=lambda _: draw())
    nodes = (
        replace(place, name=node.name) for node, place in zip(topology.nodes, places, strict=True)
    )
    return replace(topology, nodes=tuple(nodes))
