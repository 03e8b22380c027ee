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
        """The one at which its rules are verified."""
        return Shape(_middle(self.nodes), _middle(self.ppns))

    @property
    def corners(self) -> tuple[Shape, Shape]:
        return Shape(self.nodes[0], self.ppns[0]), Shape(self.nodes[-1], self.ppns[-1])


def node_counts_to_search(least: int, most: int) -> list[int]:
    """The ends, and the middle of each octave between. Most counts are no power of two."""
    middles = (round(2 ** (octave + 0.5)) for octave in range(1, most.bit_length()))
    return sorted({least, most, *(n for n in middles if 1.2 * least < n < most / 1.2)})


def ppns_to_search(least: int, most: int) -> list[int]:
    """The ends, and the powers of two between, which is how nodes are usually filled."""
    return sorted({least, most, *(1 << b for b in range(most.bit_length()) if 1 << b > least)})


def regions_between(searched: Collection[Shape]) -> list[Region]:
    regions = []
    node_spans = _spans({shape.nodes for shape in searched})
    for (ppns, ppn_ends), (nodes, node_ends) in product(
        _spans({shape.ppn for shape in searched}), node_spans
    ):
        around = [Shape(*pair) for pair in product(node_ends, ppn_ends)]
        if len(around) > 1 and all(shape in searched or shape.ranks == 1 for shape in around):
            # One node, or one rank on each, has other algorithms than several.
            alike = (s for s in around if (s.nodes > 1, s.ppn > 1) == (nodes[0] > 1, ppns[0] > 1))
            regions.append(Region(nodes, ppns, tuple(alike)))
    return regions


def _spans(counts: Collection[int]) -> list[tuple[range, tuple[int, ...]]]:
    """Each searched count and each stretch between two, with the searched counts at its ends."""
    spans: list[tuple[range, tuple[int, ...]]] = [(range(n, n + 1), (n,)) for n in counts]
    for ends in pairwise(sorted(counts)):
        spans += [(span, ends) for span in _cut_at_powers_of_two(ends[0] + 1, ends[1])]
    return sorted(spans, key=lambda span: span[0].start)


def _cut_at_powers_of_two(start: int, stop: int) -> Iterator[range]:
    """A power of two stands alone, since libraries run other algorithms there."""
    while start < stop:
        end = start + 1 if start.bit_count() == 1 else min(stop, 1 << start.bit_length())
        yield range(start, end)
        start = end


def _middle(span: range) -> int:
    return math.isqrt(span[0] * span[-1])
