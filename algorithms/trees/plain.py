"""The trees that ignore the topology. Each joins `members`, of which the first is the root."""

from collections.abc import Iterator, Sequence

from algorithms.trees.tree import Edge


def rotated(members: Sequence[int], start: int) -> list[int]:
    return [*members[start:], *members[:start]]


def kary_edges(members: Sequence[int], k: int, root_k: int | None = None) -> Iterator[Edge]:
    """The root has `root_k` children, where that is less than k."""
    unused = k - (root_k or k)
    for position in range(1, len(members)):
        yield members[(position + unused - 1) // k], members[position]


def _top_span(count: int, k: int) -> int:
    """The size of the root's largest full subtree: the largest power of k below the count."""
    span = 1
    while span * k < count:
        span *= k
    return span


def knomial_1_edges(members: Sequence[int], k: int) -> Iterator[Edge]:
    """Numbered depth first, with the largest subtrees first."""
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
    """A parent is its child with the lowest non-zero digit cleared. The farthest is sent first."""
    for child in reversed(range(1, len(members))):
        unit = k
        while child % unit == 0:
            unit *= k
        yield members[child - child % unit], members[child]
