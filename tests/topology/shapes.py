from topology.layout import layout_of


def partition(topology):
    """Which names share a switch and a group, whatever their order and numbers."""
    return sorted(sorted(map(sorted, group)) for group in layout_of(topology.nodes))
