"""What a rules file holds, and which of its rules a call gets."""

from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import TUNED

GLOBAL = "global_communicator"
LEVELS = ("intra_node", "inter_node", GLOBAL)  # HAN's, in the order of their ids


class Component(StrEnum):
    TUNED = "tuned"
    HAN = "han"


@dataclass(frozen=True)
class TunedChoice:
    number: int = 0  # the algorithm's id; 0 keeps the built-in choice
    fanout: int = 0
    segsize: int = 0
    requests: int | None = None  # only in version 2

    def candidate(self, collective: str) -> Candidate:
        """Return this choice as a candidate, without the fields that the algorithm ignores."""
        tuned = TUNED.get(collective)
        if not self.number:
            return Candidate(collective)
        if not tuned or self.number > len(tuned.algorithms):
            return Candidate(collective, f"unknown algorithm {self.number}")
        candidate = tuned.candidate(self.number, self.fanout, self.segsize)
        return candidate.with_params(requests=self.requests) if self.requests else candidate

    def __str__(self) -> str:
        requests = f" {self.requests}" if self.requests else ""
        return f"{self.number} {self.fanout} {self.segsize}{requests}"


@dataclass(frozen=True)
class HanChoice:
    component: str = Component.HAN
    algorithm: str | None = None

    def candidate(self, collective: str) -> Candidate:
        return Candidate(collective, "_".join(filter(None, (self.component, self.algorithm))))

    def __str__(self) -> str:
        return " @".join(filter(None, (self.component, self.algorithm)))


Choice = TunedChoice | HanChoice


@dataclass(frozen=True)
class Entry:
    from_bytes: int
    choice: Choice
    line: int = field(default=0, compare=False, repr=False)


@dataclass(frozen=True)
class Block:
    """The rules for communicators from one size on."""

    from_ranks: int
    entries: tuple[Entry, ...]
    line: int = field(default=0, compare=False, repr=False)


@dataclass(frozen=True)
class Section:
    collective: str
    blocks: tuple[Block, ...]
    level: str = GLOBAL
    line: int = field(default=0, compare=False, repr=False)


@dataclass(frozen=True)
class RulesFile:
    component: Component
    sections: tuple[Section, ...] = ()

    @property
    def candidates(self) -> set[Candidate]:
        return {
            entry.choice.candidate(section.collective)
            for section in self.sections
            for block in section.blocks
            for entry in block.entries
        }

    def section(self, collective: str, level: str = GLOBAL) -> Section | None:
        """Return a collective's section. Of several, the last counts."""
        alike = (s for s in reversed(self.sections) if s.collective == collective)
        return next((section for section in alike if section.level == level), None)

    def block(self, collective: str, ranks: int, level: str = GLOBAL) -> Block | None:
        """Return the block for this many ranks.

        Tuned stops at the first that is too large, and its first block covers all smaller counts.
        """
        section = self.section(collective, level)
        blocks = section.blocks if section else ()
        if self.component is Component.HAN:
            return next((block for block in reversed(blocks) if block.from_ranks <= ranks), None)
        reached = [*blocks[:1], *takewhile(lambda block: block.from_ranks <= ranks, blocks)]
        return reached[-1] if reached else None

    def entry_in(self, block: Block | None, matched_bytes: int) -> Entry | None:
        entries = block.entries if block else ()
        if self.component is Component.TUNED:
            entries = tuple(takewhile(lambda entry: entry.from_bytes <= matched_bytes, entries))
        return next((e for e in reversed(entries) if e.from_bytes <= matched_bytes), None)

    def matched_bytes(self, collective: str, ranks: int, size_bytes: int) -> int:
        """Return the size that rules are matched against, for a call with blocks of this size."""
        if self.component is Component.HAN or collective not in TUNED:
            return size_bytes
        return TUNED[collective].matched_bytes(size_bytes, ranks)

    def entry(self, collective: str, ranks: int, size_bytes: int) -> Entry | None:
        block = self.block(collective, ranks)
        return self.entry_in(block, self.matched_bytes(collective, ranks, size_bytes))

    def untouched(self, level: str = GLOBAL) -> Choice:
        """Return the choice that changes nothing."""
        if self.component is Component.TUNED:
            return TunedChoice()
        return HanChoice(Component.HAN if level == GLOBAL else Component.TUNED)
