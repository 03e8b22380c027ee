"""Sets of calls, as the conditions on a path through a tree leave them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from algorithms.mpich.terms import Version
from tuning_json.mpich.calls import (
    ALL_COLLECTIVES,
    NO_LIMIT,
    CommKind,
    Fact,
    Operation,
    half_ppn_span,
)
from tuning_json.mpich.conditions import Condition, Values

Test = tuple[Condition, bool]

_EITHER = frozenset({True, False})
EVERY_VALUE: Mapping[Fact, Values] = {
    Fact.COLLECTIVE: frozenset(ALL_COLLECTIVES),
    Fact.OPERATION: frozenset(Operation),
    Fact.COMM: frozenset(CommKind),
    Fact.HALF_PPN: range(2, NO_LIMIT),
    Fact.RANKS: range(1, NO_LIMIT),
    Fact.POW2: _EITHER,
    Fact.THREADED: _EITHER,
    Fact.IN_PLACE: _EITHER,
    Fact.REGULAR: _EITHER,
    Fact.BYTES: range(NO_LIMIT),
    Fact.TOTAL_BYTES: range(NO_LIMIT),
    Fact.COUNT: range(NO_LIMIT),
    Fact.SHORT: _EITHER,
}
_RANKS_OF = dict.fromkeys(CommKind, range(2, NO_LIMIT)) | {
    CommKind.SELF: range(1, 2),
    CommKind.LEADERS: range(1, NO_LIMIT),
    CommKind.INTER: range(1, NO_LIMIT),
    CommKind.BLOCKS: range(3, NO_LIMIT),
    CommKind.SCATTERED: range(3, NO_LIMIT),
}


@dataclass(frozen=True)
class Region:
    """The calls that pass some tests. It may also hold a few calls that cannot occur."""

    version: Version
    values: Mapping[Fact, Values]

    @classmethod
    def of(cls, collective: str, version: Version) -> "Region":
        return cls(version, {**EVERY_VALUE, Fact.COLLECTIVE: frozenset({collective})})

    def span(self, fact: Fact) -> range:
        values = self.values[fact]
        assert isinstance(values, range)
        return values

    def where(self, condition: Condition, holds: bool = True) -> "Region | None":
        """Return the part where a condition holds, or fails. Return None if that has no call."""
        if condition.fact is None:
            return self if holds else None
        before, tested = self.values[condition.fact], condition.values
        after: Values
        if isinstance(before, range):
            assert isinstance(tested, range)
            after = overlap(before, tested if holds else range(tested.stop, NO_LIMIT))
        else:
            after = before.intersection(tested) if holds else before.difference(tested)
            after |= before & condition.either_way
        return self if after == before else self.with_values(condition.fact, after)

    def passing(self, tests: Iterable[Test]) -> "Region | None":
        region: Region | None = self
        for condition, holds in tests:
            region = region and region.where(condition, holds)
        return region

    def with_values(self, fact: Fact, values: Values) -> "Region | None":
        if not values:
            return None
        narrowed = {**self.values, fact: values}
        region = Region(self.version, narrowed)
        if fact in (Fact.COMM, Fact.RANKS, Fact.HALF_PPN):
            comms = (comm for comm in _RANKS_OF if comm in narrowed[Fact.COMM])
            narrowed[Fact.COMM] = frozenset(comm for comm in comms if region._can_be(comm))
        return region if narrowed[Fact.COMM] and region._is_consistent() else None

    def _can_be(self, comm: CommKind) -> bool:
        ranks = overlap(self.span(Fact.RANKS), _RANKS_OF[comm])
        return bool(
            ranks and overlap(self.span(Fact.HALF_PPN), half_ppn_span(comm, ranks, self.version))
        )

    def _is_consistent(self) -> bool:
        ranks, sizes = self.span(Fact.RANKS), self.span(Fact.BYTES)
        totals = range(ranks[0] * sizes[0], ranks[-1] * sizes[-1] + 1)
        has_pow2 = 1 << (ranks[0] - 1).bit_length() in ranks
        has_other = any(size.bit_count() > 1 for size in ranks[:3])
        return bool(overlap(totals, self.span(Fact.TOTAL_BYTES))) and any(
            has_pow2 if pow2 else has_other for pow2 in self.values[Fact.POW2]
        )


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def possible_comms(ranks: range) -> list[CommKind]:
    return [comm for comm, sizes in _RANKS_OF.items() if overlap(ranks, sizes)]


def fewest_ranks(region: Region) -> int:
    comms = region.values[Fact.COMM]
    least = min(sizes.start for comm, sizes in _RANKS_OF.items() if comm in comms)
    return max(least, region.span(Fact.RANKS).start)
