"""One collective call on one kind of communicator, and the steps that many algorithms share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.mpich.terms import element_bytes
from algorithms.schedules.steps import (
    Manner,
    Pattern,
    Pipeline,
    RankGroup,
    Round,
    Split,
    Step,
    Sweep,
)
from algorithms.schedules.sweeps import Sweeps


@dataclass(frozen=True)
class Invocation:
    candidate: Candidate
    comm: RankGroup
    ppn: int  # members to a node; 1 once a composition has split them
    size_bytes: int
    root: int  # a member of the communicator
    sweeps_of: Callable[[Candidate, RankGroup, int], Sweeps]  # a candidate's tree, from a root

    @property
    def reduces(self) -> bool:
        return collective(self.candidate.collective).reduces

    @property
    def from_root(self) -> RankGroup:
        """The communicator, numbered from the root."""
        return replace(self.comm, origin=self.root)

    @property
    def power_of_two(self) -> int:
        return 1 << self.comm.size.bit_length() - 1

    @property
    def element_bytes(self) -> int:
        return element_bytes(self.size_bytes)

    @property
    def count(self) -> int:
        return self.size_bytes // self.element_bytes

    @property
    def can_halve(self) -> bool:
        return self.count >= self.power_of_two

    @property
    def blocks(self) -> Split:
        """A buffer with a block for each member."""
        return Split(self.size_bytes * self.comm.size, self.comm.size, self.size_bytes)

    def tree(self) -> Sweeps:
        return self.sweeps_of(self.candidate, self.comm, self.root)

    def whole(self, pattern: Pattern, manner: Manner) -> Round:
        """A round in which every message is the whole buffer."""
        return Round(self.comm, pattern, Split(self.size_bytes), manner)

    def pipeline(
        self, comm: RankGroup, chunk_bytes: int, *sweeps: tuple[Sweep, Manner]
    ) -> Pipeline:
        """The buffer through these sweeps in chunks, or whole if they are below one element."""
        unit = self.element_bytes if self.reduces else 1
        chunk = chunk_bytes // unit * unit
        size = self.size_bytes
        return Pipeline(comm, sweeps, size, chunk if 0 < chunk < size else size)


Algorithm = Callable[[Invocation], Iterator[Step]]
