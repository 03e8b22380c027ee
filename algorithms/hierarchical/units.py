"""A placement as nested units, and who holds each unit's data, exactly as hierarchy.c has them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, count, pairwise

import numpy as np
from numpy.typing import NDArray

from algorithms.hierarchical.entries import Mode, Modes
from topology.model import Level
from topology.placement import Placement

Ints = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Unit:
    """A run of members, numbered from its first. Units of one form are one object."""

    size: int = 1
    mode: Mode | None = None
    children: tuple["Unit", ...] = ()
    rooted_child: int | None = None

    @property
    def placed_children(self) -> Iterator[tuple[int, "Unit"]]:
        """Each with its first member."""
        firsts = accumulate((child.size for child in self.children), initial=0)
        return zip(firsts, self.children, strict=False)

    @cached_property
    def form(self) -> Hashable:
        """Equal where two units do the same."""
        return self.mode, *(child.form for child in self.children)

    @cached_property
    def holders(self) -> Ints:
        """The member with each share."""
        held = [first + child.holders for first, child in self.placed_children]
        if not held:
            return np.zeros(1, dtype=np.int64)
        if self.mode is Mode.TREE:
            return held[self.rooted_child or 0]
        rounds = np.concatenate([np.arange(len(members)) for members in held])
        return np.concatenate(held)[np.argsort(rounds, kind="stable")]

    @cached_property
    def keepers(self) -> list[tuple[int, "Unit"]]:
        """The unit with each copy, and its first member."""
        if self.mode is not Mode.EXCHANGE:
            return [(0, self)]
        placed = self.placed_children
        return [(first + at, keeper) for first, child in placed for at, keeper in child.keepers]


class Members:
    """A placement's ranks, sorted by where they sit."""

    def __init__(self, placement: Placement) -> None:
        nodes = [(node.group, node.switch, index) for index, node in enumerate(placement.nodes)]
        places = np.repeat(np.array(sorted(nodes)), placement.ppn, axis=0)
        self.ranks: Ints = places[:, 2] * placement.ppn + np.arange(len(places)) % placement.ppn
        differs = np.logical_or.accumulate(places[1:] != places[:-1], axis=1)
        self._gaps = differs.sum(axis=1).astype(np.uint8).tobytes()  # the level between neighbours

    @property
    def levels_in_use(self) -> list[Level]:
        return [level for level in Level if level in self._gaps]

    def nest(self, modes: Modes, radix: int, root: int | None = None) -> Unit:
        """The unit of all members. `root` is a rank."""

        @cache
        def divide(gaps: bytes, level: int, root: int | None) -> Unit:
            if not gaps:
                return Unit()
            below = max((i for i in range(level) if modes[i] is not Mode.MERGE), default=-1)
            starts = [0, *(i + 1 for i, gap in enumerate(gaps) if gap > below)]
            if len(starts) == 1:
                return divide(gaps, below, root)
            fan = _fan_of(len(starts), radix)
            bounds = [*(starts[-(-i * len(starts) // fan)] for i in range(fan)), len(gaps) + 1]
            roots = [
                root - a if root is not None and a <= root < b else None
                for a, b in pairwise(bounds)
            ]
            children = tuple(
                divide(gaps[a : b - 1], level, within)
                for (a, b), within in zip(pairwise(bounds), roots, strict=True)
            )
            rooted = next((i for i, within in enumerate(roots) if within is not None), None)
            return Unit(len(gaps) + 1, modes[level], children, rooted)

        member = None if root is None else int(np.flatnonzero(self.ranks == root)[0])
        return divide(self._gaps, Level.GLOBAL, member)


def _fan_of(parts: int, radix: int) -> int:
    """The fewest children that need no more tiers than the radix does."""
    tiers = next(tiers for tiers in count() if radix**tiers >= parts)
    return next(fan for fan in count(2) if fan**tiers >= parts)
