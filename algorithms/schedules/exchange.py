"""Builds recursive exchanges. In each phase, ranks that differ in one base-k digit trade data.

Only a power of k can take part, so the others first hand their data to one that does.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache

import numpy as np

from algorithms.schedules.steps import Ints, Pattern


class Fold(Enum):
    """Whom the ranks beyond a power of k hand their data to."""

    TO_NEXT = "leading runs of k ranks, each to its last"
    TO_PREVIOUS = "leading pairs, each to its first"
    WRAPPED = "trailing ranks, to their remainder by the power"


@dataclass(frozen=True, eq=False)
class Exchange:
    """The ranks that take part, numbered 0 to power - 1. `ranks` gives their real numbers."""

    k: int
    phases: int
    ranks: Ints
    fold_in: Pattern

    @property
    def power(self) -> int:
        return len(self.ranks)

    @cached_property
    def whole(self) -> tuple[Pattern, ...]:
        """The round of each phase, where partners trade whole buffers."""
        pairs = (self.pairs(phase) for phase in range(self.phases))
        return tuple(Pattern.whole(self.ranks[a], self.ranks[b]) for a, b in pairs)

    @cached_property
    def scattering(self) -> tuple[Pattern, ...]:
        """The rounds in which each rank sends one partner after another the share that it keeps.

        Each meets its partners in rising order, so two meet in the turn of their digits' sum.
        """
        patterns = []
        for phase in range(self.phases):
            sources, targets = self.pairs(phase)
            turns = self._digit(sources, phase) + self._digit(targets, phase)
            for turn in range(1, 2 * self.k - 2):
                a, b = sources[turns == turn], targets[turns == turn]
                patterns.append(Pattern(self.ranks[a], self.ranks[b], *self.share(b, phase)))
        return tuple(patterns)

    @cached_property
    def gathering(self) -> tuple[Pattern, ...]:
        """The rounds of the way back, in which each rank sends its share to all its partners."""
        pairs = ((phase, *self.pairs(phase)) for phase in reversed(range(self.phases)))
        return tuple(Pattern(self.ranks[a], self.ranks[b], *self.share(a, p)) for p, a, b in pairs)

    def share(self, members: Ints, phase: int) -> tuple[Ints, int]:
        """Return each member's first block after a phase of scattering, and how many it keeps."""
        first, width = np.zeros_like(members), self.power
        for place in range(phase + 1):
            width //= self.k
            first += self._digit(members, place) * width
        return first, width

    def run(self, members: Ints, phases: int) -> tuple[Ints, Ints]:
        """Return the first rank that each member stands for after these phases, and how many."""
        width = self.k**phases
        bounds = np.concatenate([[0], self.ranks + 1])
        first = members // width * width
        return bounds[first], bounds[first + width] - bounds[first]

    def mirrored(self, members: Ints) -> Ints:
        """Return the members' numbers with their base-k digits in reverse order."""
        return self.share(members, self.phases - 1)[0]

    def _digit(self, members: Ints, place: int) -> Ints:
        weight: int = self.k**place
        return members // weight % self.k

    def pairs(self, phase: int) -> tuple[Ints, Ints]:
        sources, digits = np.divmod(np.arange(self.power * self.k), self.k)
        targets = sources + (digits - self._digit(sources, phase)) * self.k**phase
        return sources[sources != targets], targets[sources != targets]


@lru_cache(maxsize=64)
def exchange_among(size: int, k: int, fold: Fold) -> Exchange:
    phases = 0
    while k ** (phases + 1) <= size:
        phases += 1
    members = np.arange(k**phases)
    spare = size - len(members)
    if fold is Fold.WRAPPED:
        idle = np.arange(len(members), size)
        return Exchange(k, phases, members, Pattern.whole(idle, idle % len(members)))
    keeper = k - 1 if fold is Fold.TO_NEXT else 0
    ranks = np.where(members < spare // (k - 1), members * k + keeper, members + spare)
    idle = np.setdiff1d(np.arange(size), ranks)[::-1]
    takers = ranks[np.searchsorted(ranks, idle)] if fold is Fold.TO_NEXT else idle - 1
    return Exchange(k, phases, ranks, Pattern.whole(idle, takers))


@lru_cache(maxsize=32)
def doubling_patterns(size: int) -> tuple[Pattern, ...]:
    """Return the rounds of recursive doubling for any rank count, from one block a rank."""
    patterns = []
    ranks = np.arange(size)
    for bit in range((size - 1).bit_length()):
        width = 1 << bit
        paired = ranks[ranks ^ width < size]
        patterns.append(Pattern(paired, paired ^ width, paired & -width, width))
        # In a last, partial group, those that had a partner pass its data on to those without.
        group = size & -2 * width
        served = size - group - width
        lower = np.arange(width)
        for distance in (1 << b for b in reversed(range(bit))):
            place = lower % (2 * distance)
            sources = group + lower[(place < min(served, distance)) & (place + distance >= served)]
            if len(sources):
                upper = np.full_like(sources, group + width)
                patterns.append(Pattern(sources, sources + distance, upper, width))
    return tuple(patterns)
