"""The messages of one chunk, exactly as steps.c sends them: a round for each depth and way."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from algorithms.collectives import collective
from algorithms.hierarchical.entries import Mode, Modes
from algorithms.hierarchical.units import Members, Unit
from algorithms.mpich.terms import element_bytes
from algorithms.schedules.steps import (
    Ints,
    Manner,
    Pattern,
    RankGroup,
    Round,
    Schedule,
    Split,
    Wait,
)

# A table of messages has these columns. Each carries the part from START to END, out of WHOLE.
_SOURCE, _TARGET, _START, _END, _WHOLE = range(5)


@dataclass(frozen=True, eq=False)
class Stage:
    """One round, whatever the size."""

    pattern: Pattern
    numerators: Ints  # of the fractions at which it cuts a chunk, ascending
    denominators: Ints
    reduces: bool

    @cached_property
    def shares(self) -> np.ndarray:
        """Of a chunk, in each message."""
        cuts, first = self.numerators / self.denominators, self.pattern.first_blocks
        return np.asarray(cuts[first + self.pattern.width] - cuts[first])


@dataclass(frozen=True, kw_only=True)
class _Shares(Split):
    stage: Stage
    element_bytes: int

    def bounds(self) -> Ints:
        elements = self.total_bytes // self.element_bytes
        return elements * self.stage.numerators // self.stage.denominators * self.element_bytes


class Chunking(NamedTuple):
    chunk_bytes: int  # in a collective of blocks, a slice of each
    total_bytes: int
    element_bytes: int

    @classmethod
    def of(cls, name: str, ranks: int, size_bytes: int, chunk_size: int) -> "Chunking":
        called = collective(name)
        element = element_bytes(size_bytes) if called.reduces else 1
        size = max(1, size_bytes // element) * element
        chunk = max(1, min(chunk_size or size, size) // element) * element
        return cls(called.buffer_bytes(chunk, ranks), called.buffer_bytes(size, ranks), element)

    @property
    def chunks(self) -> int:
        return -(-self.total_bytes // self.chunk_bytes)


def rounds(stages: Sequence[Stage], ranks: int, size_bytes: int, element_bytes: int) -> Schedule:
    """Of one chunk."""
    return tuple(
        Round(
            RankGroup(ranks),
            stage.pattern,
            _Shares(
                size_bytes, len(stage.numerators) - 1, stage=stage, element_bytes=element_bytes
            ),
            Manner(Wait.DETACHED, Wait.DETACHED, stage.reduces),
            skips_empty=True,
        )
        for stage in stages
    )


def stages_of(name: str, members: Members, modes: Modes, radix: int, root: int) -> list[Stage]:
    called = collective(name)
    from_root, to_root = name == "bcast", name == "reduce"
    ups: list[Ints] = []
    downs: list[Ints] = []
    layer = {members.nest(modes, radix, root if called.is_rooted else None): np.zeros(1, np.int64)}
    while layer := {unit: firsts for unit, firsts in layer.items() if unit.children}:
        for tables, way, only_root in ((ups, _up, from_root), (downs, _down, to_root)):
            moved = [
                _at(t, firsts, firsts) for u, firsts in layer.items() for t in way(u, only_root)
            ]
            tables += [np.concatenate(moved)] if moved else []
        below = defaultdict(list)
        for unit, firsts in layer.items():
            for first, child in unit.placed_children:
                below[child].append(firsts + first)
        layer = {unit: np.concatenate(firsts) for unit, firsts in below.items()}
    ways = [(table, called.reduces) for table in ups[::-1] if not called.gathers]
    ways += [(table, False) for table in downs if not called.scatters]
    stages = (_stage(t, members.ranks, reduces, root if from_root else -1) for t, reduces in ways)
    return [stage for stage in stages if len(stage.pattern.sources)]


def _meeting(senders: Ints, receivers: Ints) -> Ints:
    """A message wherever a sender's share overlaps a receiver's."""
    whole = len(senders) * len(receivers)
    cuts = np.union1d(np.arange(0, whole + 1, len(senders)), np.arange(0, whole, len(receivers)))
    starts = cuts[:-1]
    ends = senders[starts // len(receivers)], receivers[starts // len(senders)]
    return np.column_stack([*ends, starts, cuts[1:], np.full_like(starts, whole)])


def _at(table: Ints, sources_from: Ints, targets_from: Ints) -> Ints:
    """The table again for each pair of first members."""
    moved = np.tile(table, (len(sources_from), 1))
    moved[:, _SOURCE] += np.repeat(sources_from, len(table))
    moved[:, _TARGET] += np.repeat(targets_from, len(table))
    return moved


def _with_children(unit: Unit, only_root: bool) -> Iterator[Ints]:
    for index, (first, child) in enumerate(unit.placed_children):
        if not only_root or index == unit.rooted_child:
            yield _meeting(first + child.holders, unit.holders)


def _up(unit: Unit, only_root: bool) -> Iterator[Ints]:
    return _exchange(unit) if unit.mode is Mode.EXCHANGE else _with_children(unit, only_root)


def _down(unit: Unit, only_root: bool) -> Iterator[Ints]:
    if unit.mode is not Mode.EXCHANGE:
        for table in _with_children(unit, only_root):
            yield table[:, [_TARGET, _SOURCE, _START, _END, _WHOLE]]


def _exchange(unit: Unit) -> Iterator[Ints]:
    pairs = defaultdict(list)
    for source_first, source in unit.placed_children:
        for target_first, target in unit.placed_children:
            for copy, (at, keeper) in enumerate(target.keepers):
                giver_at, giver = source.keepers[copy % len(source.keepers)]
                pairs[giver, keeper].append((source_first + giver_at, target_first + at))
    for (giver, keeper), firsts in pairs.items():
        yield _at(_meeting(giver.holders, keeper.holders), *np.array(firsts).T)


def _stage(table: Ints, ranks: Ints, reduces: bool, silent_rank: int) -> Stage:
    """Without the messages to oneself, or to a broadcast's root. Each starts with its next peer."""
    sources, targets = table[:, _SOURCE], table[:, _TARGET]
    table = table[np.argsort((targets - sources) % len(ranks), kind="stable")]
    sources, targets = ranks[table[:, _SOURCE]], ranks[table[:, _TARGET]]
    is_sent = (sources != targets) & (targets != silent_rank)
    table = table[is_sent]
    above = np.concatenate([table[:, _START], table[:, _END], [0, 1]])
    below = np.concatenate([table[:, _WHOLE], table[:, _WHOLE], [1, 1]])
    _, kept, cut = np.unique(above / below, return_index=True, return_inverse=True)
    starts, ends = cut[:-2].reshape(2, -1)
    pattern = Pattern(sources[is_sent], targets[is_sent], starts, ends - starts)
    common = np.gcd(above[kept], below[kept])
    return Stage(pattern, above[kept] // common, below[kept] // common, reduces)
