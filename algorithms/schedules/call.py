"""One collective call on one kind of communicator, and the steps that many algorithms share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate
from algorithms.mpich.catalog import ELEMENT_BYTES
from algorithms.schedules.steps import Comm, Manner, Pattern, Pipeline, Round, Split, Step, Sweep
from algorithms.schedules.sweeps import Sweeps


@dataclass(frozen=True)
class Call:
    candidate: Candidate
    comm: Comm
    size_bytes: int
    root: int  # a member of the communicator
    sweeps_of: Callable[[Candidate, Comm, int], Sweeps]  # a candidate's tree, from a root

    @property
    def from_root(self) -> Comm:
        """The communicator, numbered from the root."""
        return replace(self.comm, origin=self.root)

    @property
    def power_of_two(self) -> int:
        return 1 << self.comm.size.bit_length() - 1

    @property
    def can_halve(self) -> bool:
        return self.size_bytes // ELEMENT_BYTES >= self.power_of_two

    def tree(self) -> Sweeps:
        return self.sweeps_of(self.candidate, self.comm, self.root)

    def whole(self, pattern: Pattern, manner: Manner) -> Round:
        """A round in which every message is the whole buffer."""
        return Round(self.comm, pattern, Split(self.size_bytes), manner)

    def pipeline(self, comm: Comm, chunk_bytes: int, *sweeps: tuple[Sweep, Manner]) -> Pipeline:
        """A chunk size below one element means no chunks."""
        unit = 1 if self.candidate.collective == "bcast" else ELEMENT_BYTES
        chunk = chunk_bytes // unit * unit
        size = self.size_bytes
        return Pipeline(comm, sweeps, size, chunk if 0 < chunk < size else size)


Algorithm = Callable[[Call], Iterator[Step]]
