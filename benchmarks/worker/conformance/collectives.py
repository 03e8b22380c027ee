"""Each collective: how to call it, and what every rank must hold afterwards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.worker.conformance.buffers import Buffer
from benchmarks.worker.conformance.data import PERIOD, Data, Value, reduction

_JUNK = 0x5B


@dataclass
class Call:
    """One rank's arguments. The handles are mpi4py's."""

    comm: Any
    datatype: Any
    op: Any
    in_place: Any  # MPI_IN_PLACE, or None for separate buffers
    data: Data
    count: int
    root: int
    _expected: list[tuple[Buffer, list[Value]]] = field(default_factory=list)

    @property
    def own(self) -> list[Value]:
        return self.data.contribution(self.comm.rank)

    @property
    def reduced(self) -> list[Value]:
        return reduction(self.data, self.comm.size)

    def buffer(self, before: list[Value] | None, after: list[Value]) -> list[Any]:
        """An argument that starts with these values, or junk, and must end with those."""
        element = self.data.element_on(self.comm.rank)
        junk = [(_JUNK,) * len(element.fields)] * PERIOD
        # Gaps differ between buffers and ranks, so that a copied one shows.
        gap = (2 * self.comm.rank + len(self._expected)) % 255 + 1
        buffer = Buffer(element, self.count, before or junk, gap)
        self._expected.append((buffer, after))
        return [buffer.memory, self.count, self.datatype]

    def reduction_buffers(self, receives: bool) -> tuple[Any, Any]:
        own = self.own
        if receives and self.in_place is not None:
            return self.in_place, self.buffer(own, self.reduced)
        return self.buffer(own, own), self.buffer(None, self.reduced) if receives else None

    @property
    def is_root(self) -> bool:
        return bool(self.comm.rank == self.root)

    def is_right(self) -> bool:
        return all(buffer.holds(values) for buffer, values in self._expected)


def _allreduce(call: Call) -> None:
    call.comm.Allreduce(*call.reduction_buffers(receives=True), call.op)


def _reduce(call: Call) -> None:
    call.comm.Reduce(*call.reduction_buffers(call.is_root), call.op, call.root)


def _ireduce(call: Call) -> None:
    call.comm.Ireduce(*call.reduction_buffers(call.is_root), call.op, call.root).Wait()


def _bcast(call: Call) -> None:
    sent = call.data.contribution(call.root)
    call.comm.Bcast(call.buffer(sent if call.is_root else None, sent), call.root)


@dataclass(frozen=True)
class Collective:
    make: Callable[[Call], None]
    reduces: bool
    has_root: bool
    has_in_place: bool


COLLECTIVES = {
    "allreduce": Collective(_allreduce, reduces=True, has_root=False, has_in_place=True),
    "reduce": Collective(_reduce, reduces=True, has_root=True, has_in_place=True),
    "ireduce": Collective(_ireduce, reduces=True, has_root=True, has_in_place=True),
    "bcast": Collective(_bcast, reduces=False, has_root=True, has_in_place=False),
}
