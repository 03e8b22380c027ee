"""topology_aware and topology_aware_k: k-ary trees over groups, then switches, then ranks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from algorithms.trees.hierarchy import Group
from algorithms.trees.plain import kary_edges, rotated
from algorithms.trees.tree import Edge


def aware_edges(groups: Sequence[Group], k: int) -> Iterator[Edge]:
    """Each level has k children of its own, so a group's leader may have 3k."""
    yield from kary_edges([group.leader for group in groups], k)
    for group in groups:
        yield from kary_edges(_switch_leaders(group), k)
        for ranks in group.switches:
            yield from kary_edges(ranks, k)


def aware_k_edges(groups: Sequence[Group], k: int) -> list[Edge]:
    """The levels share k children between them, which takes a k of 3 or more."""
    if k <= 2:
        return list(aware_edges(groups, k))
    edges = list(kary_edges([group.leader for group in groups], k - 2))
    for group in groups:
        edges += kary_edges(_switch_leaders(group), k - 1, root_k=1)
    taken = Counter(sender for sender, _ in edges)
    for group in groups:
        for ranks in group.switches:
            edges += kary_edges(ranks, k, root_k=k - taken[ranks[0]])
    return edges


def _switch_leaders(group: Group) -> list[int]:
    return rotated([ranks[0] for ranks in group.switches], group.leading)
