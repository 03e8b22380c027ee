"""Which layouts of a range are searched, and the regions between them that are interpolated."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise, product

from topology.placement import Shape


@dataclass(frozen=True)
class Region:
    """Layouts that are not searched, and share their rules."""

    nodes: range
    ppns: range
    neighbours: tuple[Shape, ...]  # the searched layouts around it

    @property
    def check(self) -> Shape:
        """The layout at which the region's rules are verified."""
        return Shape(_middle(self.nodes), _middle(self.ppns))

    @property
    def corners(self) -> tuple[Shape, Shape]:
        return Shape(self.nodes[0], self.ppns[0]), Shape(self.nodes[-1], self.ppns[-1])


def node_counts_to_search(least: int, most: int) -> list[int]:
    """Return both ends, and a count midway between each two powers of two in the range.

    The powers themselves are passed over, because most jobs have another node count.
    """
    middles = (round(2 ** (octave + 0.5)) for octave in range(1, most.bit_length()))
    return sorted({least, most, *(n for n in middles if 1.2 * least < n < most / 1.2)})


def ppns_to_search(least: int, most: int) -> list[int]:
    """Return both ends and the powers of two between, which is how nodes are usually filled."""
    return sorted({least, most, *(1 << b for b in range(most.bit_length()) if 1 << b > least)})


def regions_between(searched: Collection[Shape]) -> list[Region]:
    """Return the regions between searched layouts. Searching more layouts never covers fewer."""
    node_counts, ppn_counts = {s.nodes for s in searched}, {s.ppn for s in searched}
    known = {Shape(1, 1), *searched}  # one rank has nothing to search
    regions = []
    for ppns, nodes in product(_spans(ppn_counts), _spans(node_counts)):
        if Shape(nodes[0], ppns[0]) in known:
            continue
        for ppn_ends, node_ends in product(_ends(ppns, ppn_counts), _ends(nodes, node_counts)):
            around = dict.fromkeys(Shape(*pair) for pair in product(node_ends, ppn_ends))
            if known.issuperset(around):
                # One node, or one rank on each, has other algorithms than several.
                kind = (nodes[0] > 1, ppns[0] > 1)
                alike = tuple(s for s in around if (s.nodes > 1, s.ppn > 1) == kind)
                regions.append(Region(nodes, ppns, alike))
                break
    return regions


def _spans(counts: Collection[int]) -> list[range]:
    """Return each searched count, and each stretch between two."""
    spans = [range(count, count + 1) for count in counts]
    for fewer, more in pairwise(sorted(counts)):
        spans += _cut_at_powers_of_two(fewer + 1, more)
    return sorted(spans, key=lambda span: span.start)


def _ends(span: range, counts: Collection[int]) -> list[tuple[int, int]]:
    """Return the pairs of searched counts that enclose a span, the closest first."""
    pairs = product((n for n in counts if n <= span[0]), (n for n in counts if n >= span[-1]))
    return sorted(pairs, key=lambda ends: (ends[1] / ends[0], ends))


def _cut_at_powers_of_two(start: int, stop: int) -> Iterator[range]:
    """Yield a range in parts. A power of two stands alone: libraries run other algorithms there."""
    while start < stop:
        end = start + 1 if start.bit_count() == 1 else min(stop, 1 << start.bit_length())
        yield range(start, end)
        start = end


def _middle(span: range) -> int:
    return math.isqrt(span[0] * span[-1])
