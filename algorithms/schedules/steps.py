"""Defines the steps of a schedule: rounds, pipelines, rings and rotations of messages.

Steps are small, and equal where their messages are, so a schedule can key a cache. Only
`batches` spells the messages out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.mpich.terms import element_bytes

Ints = NDArray[np.int64]
Message = tuple[int, int, int, int]  # source, target, offset in bytes, size in bytes


class Wait(Enum):
    """How a rank waits for its sends, or for its receives, of one round."""

    IN_TURN = "for each before it posts the next"
    TOGETHER = "for all, having posted all"
    DETACHED = "for sends only at the very end; receives were posted at the very start"


@dataclass(frozen=True)
class Manner:
    sends: Wait = Wait.TOGETHER
    receives: Wait = Wait.TOGETHER
    reduces: bool = False  # else what arrives replaces what was there


REDUCING = Manner(reduces=True)
BLOCKING = Manner(sends=Wait.IN_TURN)


class Messages(NamedTuple):
    """Lists a round's messages. Each rank sends, then receives, and goes on without the others."""

    messages: list[Message]
    manner: Manner


@dataclass(frozen=True)
class RankGroup:
    """Communicators of one size that all take the same step, as the nodes' insides do."""

    size: int
    stride: int = 1
    firsts: range = range(1)  # each one's lowest world rank
    origin: int = 0  # the member that the step calls 0

    def world_ranks(self, members: Ints) -> Ints:
        within = (members + self.origin) % self.size * self.stride
        if len(self.firsts) == 1:
            return within + self.firsts[0]
        return np.add.outer(np.array(self.firsts, dtype=np.int64), within).ravel()

    def for_each(self, values: Ints) -> Ints:
        return values if len(self.firsts) == 1 else np.tile(values, len(self.firsts))

    def spell(self, sources: Ints, targets: Ints, starts: Ints, sizes: Ints) -> list[Message]:
        ends = self.world_ranks(sources).tolist(), self.world_ranks(targets).tolist()
        spans = self.for_each(starts).tolist(), self.for_each(sizes).tolist()
        return list(zip(*ends, *spans, strict=True))


@dataclass(frozen=True)
class Split:
    """A buffer cut into blocks. The last takes what is left, and those past the end are empty."""

    total_bytes: int
    blocks: int = 1
    each_bytes: int = 0
    longer: int = 0  # so many leading blocks hold one more element

    @classmethod
    def rounded_up(cls, total_bytes: int, blocks: int, unit_bytes: int) -> "Split":
        return cls(total_bytes, blocks, -(-total_bytes // (blocks * unit_bytes)) * unit_bytes)

    @classmethod
    def rounded_down(cls, total_bytes: int, blocks: int) -> "Split":
        unit = element_bytes(total_bytes)
        return cls(total_bytes, blocks, total_bytes // unit // blocks * unit)

    @classmethod
    def evenly(cls, total_bytes: int, blocks: int) -> "Split":
        unit = element_bytes(total_bytes)
        each, longer = divmod(total_bytes // unit, blocks)
        return cls(total_bytes, blocks, each * unit, longer)

    def bounds(self) -> Ints:
        index, unit = np.arange(self.blocks + 1), element_bytes(self.total_bytes)
        bounds: Ints = index * self.each_bytes + np.minimum(index, self.longer) * unit
        bounds[-1] = self.total_bytes
        return np.minimum(bounds, self.total_bytes, out=bounds)


@dataclass(frozen=True, eq=False)
class Pattern:
    """Who sends to whom in one round, whatever the size. Builders cache these to share them."""

    sources: Ints
    targets: Ints
    first_blocks: Ints
    width: int | Ints = 1  # blocks in each message

    @classmethod
    def whole(cls, sources: Ints, targets: Ints) -> "Pattern":
        return cls(sources, targets, np.zeros_like(sources))

    @classmethod
    def shifted(cls, size: int, distances: Ints, widths: int | Ints = 1) -> "Pattern":
        """Return a round in which each member sends packed blocks to those at these distances."""
        sources = np.repeat(np.arange(size), len(distances))
        targets = (sources + np.tile(distances, size)) % size
        each = np.tile(np.broadcast_to(widths, distances.shape), size)
        return cls(sources, targets, np.zeros_like(sources), each)

    @cached_property
    def reversed(self) -> "Pattern":
        return Pattern(self.targets, self.sources, self.first_blocks, self.width)


@lru_cache(maxsize=64)
def one_message(source: int, target: int) -> Pattern:
    return Pattern.whole(np.array([source]), np.array([target]))


@dataclass(frozen=True)
class Round:
    comm: RankGroup
    pattern: Pattern
    split: Split
    manner: Manner = Manner()
    skips_empty: bool = False

    @property
    def message_count(self) -> int:
        return len(self.pattern.sources) * len(self.comm.firsts)

    def spans(self) -> tuple[Ints, Ints]:
        """Return each message's offset and size, within one of the communicators."""
        bounds, first = self.split.bounds(), self.pattern.first_blocks
        starts = bounds[first]
        return starts, bounds.take(first + self.pattern.width, mode="clip") - starts

    def batches(self) -> Iterator[Messages]:
        messages = self.comm.spell(self.pattern.sources, self.pattern.targets, *self.spans())
        yield Messages([m for m in messages if m[3]] if self.skips_empty else messages, self.manner)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A tree's edges in one direction, a round for each depth."""

    patterns: tuple[Pattern, ...]

    @cached_property
    def edge_count(self) -> int:
        return sum(len(pattern.sources) for pattern in self.patterns)


@dataclass(frozen=True)
class Pipeline:
    """Each chunk in turn passes through the sweeps. The first chunk is the short one."""

    comm: RankGroup
    sweeps: tuple[tuple[Sweep, Manner], ...]
    total_bytes: int
    chunk_bytes: int

    @property
    def chunks(self) -> int:
        return -(-self.total_bytes // self.chunk_bytes)

    @property
    def first_chunk_bytes(self) -> int:
        return self.total_bytes - (self.chunks - 1) * self.chunk_bytes

    @property
    def message_count(self) -> int:
        return self.chunks * len(self.comm.firsts) * sum(s.edge_count for s, _ in self.sweeps)

    def batches(self) -> Iterator[Messages]:
        world = self.comm.world_ranks
        rounds = [
            (list(zip(world(p.sources).tolist(), world(p.targets).tolist(), strict=True)), manner)
            for sweep, manner in self.sweeps
            for p in sweep.patterns
        ]
        start = 0
        for end in range(self.first_chunk_bytes, self.total_bytes + 1, self.chunk_bytes):
            for pairs, manner in rounds:
                yield Messages([(a, b, start, end - start) for a, b in pairs], manner)
            start = end


@dataclass(frozen=True)
class Ring:
    """Each member passes all blocks but one to the next member, in falling order."""

    comm: RankGroup
    split: Split
    shift: int = 0  # member m starts with block m + shift
    reduces: bool = False
    piece_bytes: int | None = None  # if given, blocks go in such pieces and empty ones not at all

    def pieces(self) -> tuple[Ints, Ints, Ints]:
        """Return each block's piece count, and the pieces' offsets and sizes, last block first."""
        bounds = self.split.bounds()
        starts, ends = bounds[-2::-1], bounds[:0:-1]
        piece = self.piece_bytes or self.split.total_bytes
        counts = np.maximum(1, -(-(ends - starts) // piece))
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        offsets = np.repeat(starts, counts) + within * piece
        return counts, offsets, np.minimum(piece, np.repeat(ends, counts) - offsets)

    @cached_property
    def message_count(self) -> int:
        return len(self.pieces()[1]) * (self.comm.size - 1) * len(self.comm.firsts)

    def batches(self) -> Iterator[Messages]:
        counts, offsets, sizes = self.pieces()
        members = np.arange(self.comm.size)
        own = (-1 - members - self.shift) % self.comm.size
        first, turns = (counts.cumsum() - counts)[own], len(sizes) - counts[own - 1]
        for turn in range(turns.max()):
            piece = (first + turn) % len(sizes)
            sends = (turn < turns) & ((sizes[piece] > 0) | (self.piece_bytes is None))
            sources, piece = members[sends], piece[sends]
            messages = self.comm.spell(sources, sources + 1, offsets[piece], sizes[piece])
            yield Messages(messages, Manner(reduces=self.reduces))


@dataclass(frozen=True)
class Rotation:
    """Each member sends one block to every other, by rising distance, a window in each round."""

    comm: RankGroup
    block_bytes: int
    window: int = 1  # the first includes the member itself
    downwards: bool = False
    in_pairs: bool = False  # a partner is found by exclusive or, not by adding
    manner: Manner = Manner()

    @property
    def message_count(self) -> int:
        return self.comm.size * (self.comm.size - 1) * len(self.comm.firsts)

    @property
    def windows(self) -> range:
        """The distance at which each window starts."""
        return range(1 if self.window == 1 else 0, self.comm.size, self.window)

    def round(self, start: int) -> Round:
        distances = range(max(1, start), min(start + self.window, self.comm.size))
        pattern = _rotated(self.comm.size, distances, self.downwards, self.in_pairs)
        return Round(self.comm, pattern, Split(self.block_bytes), self.manner)

    def batches(self) -> Iterator[Messages]:
        for start in self.windows:
            yield from self.round(start).batches()


@lru_cache(maxsize=256)
def _rotated(size: int, distances: range, downwards: bool, in_pairs: bool) -> Pattern:
    sources, steps = np.repeat(np.arange(size), len(distances)), np.tile(distances, size)
    if in_pairs:
        return Pattern.whole(sources, sources ^ steps)
    return Pattern.whole(sources, (sources - steps if downwards else sources + steps) % size)


Step = Round | Pipeline | Ring | Rotation
Schedule = tuple[Step, ...]
