"""Orders ranks by switch and group as MPICH does, and builds its topology-aware trees on them.

Those are k-ary trees over the groups, then each group's switches, then each switch's ranks.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from algorithms.trees.tree import Edge, kary_edges, rotated

Place = tuple[int, int]  # group, switch


@dataclass(frozen=True)
class Group:
    switches: tuple[list[int], ...]  # each one's ranks, with its leader first
    leading: int  # the index of the switch whose leader leads the group

    @property
    def leader(self) -> int:
        return self.switches[self.leading][0]


def arrange(places: Sequence[Place], root: int, reorder: bool) -> list[Group]:
    """Group the ranks, the root's group first. `reorder` puts larger groups and switches next."""
    found: dict[int, dict[int, list[int]]] = {}
    for rank, (group, switch) in enumerate(places):
        found.setdefault(group, {}).setdefault(switch, []).append(rank)
    root_group, root_switch = places[root]
    neighbours = found[root_group][root_switch]
    found[root_group][root_switch] = rotated(neighbours, neighbours.index(root))

    groups = []
    for group, by_switch in found.items():
        switches = list(by_switch.values())
        leading = list(by_switch).index(root_switch) if group == root_group else None
        if reorder:
            order = _largest_first([len(ranks) for ranks in switches], leading)
            groups.append(Group(tuple(switches[index] for index in order), 0))
        else:
            groups.append(Group(tuple(switches), leading or 0))

    first = list(found).index(root_group)
    sizes = [sum(map(len, group.switches)) for group in groups]
    order = _largest_first(sizes, first) if reorder else rotated(range(len(groups)), first)
    return [groups[index] for index in order]


def _largest_first(sizes: Sequence[int], pinned: int | None) -> list[int]:
    """Order indices by falling size, after `pinned`, with ties as MPICH's sort leaves them.

    That sort is quadratic and not stable: each larger item sends the first of the equal items
    before it to the back of those. Replaying only this takes one pass for each distinct size.
    """
    unsorted = list(range(len(sizes)))
    order = []
    if pinned is not None:
        unsorted[pinned] = 0
        del unsorted[0]
        order.append(pinned)
    for size in sorted(set(sizes), reverse=True):
        equals: deque[int] = deque()
        for index in unsorted:
            if sizes[index] == size:
                equals.append(index)
            elif sizes[index] > size:
                equals.rotate(-1)
        order += equals
    return order


def aware_edges(groups: Sequence[Group], k: int) -> Iterator[Edge]:
    """Yield the edges of topology_aware. Each level adds k children, so a leader may have 3k."""
    yield from kary_edges([group.leader for group in groups], k)
    for group in groups:
        yield from kary_edges(_switch_leaders(group), k)
        for ranks in group.switches:
            yield from kary_edges(ranks, k)


def aware_k_edges(groups: Sequence[Group], k: int) -> list[Edge]:
    """Return the edges of topology_aware_k. From a k of 3 on, the levels share k children."""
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
