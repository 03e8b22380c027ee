"""What a rank times: a collective with a known right answer, or plain messages."""

import ctypes
import mmap
import time
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from mpi4py import MPI

from algorithms.collectives import Collective
from algorithms.mpich.terms import DOUBLE_BYTES, ELEMENT_BYTES, element_bytes
from benchmarks.worker.loop import TimedCall

_PERIOD = 257  # a prime, so that a chunk in the wrong place shows
_DATA = 9
_MIN_PINGS, _MAX_PINGS, _PING_PATIENCE_S = 3, 30, 0.02

_ELEMENTS = {ELEMENT_BYTES: MPI.UNSIGNED, DOUBLE_BYTES: MPI.DOUBLE}  # by size
_HAS_LARGE_COUNTS = MPI.Get_version() >= (4, 0)  # Open MPI 5 has none
_COUNT = "q" if _HAS_LARGE_COUNTS else "i"
_PERIOD_BYTES = _PERIOD * DOUBLE_BYTES
_PIECE_BYTES = 16 * _PERIOD_BYTES  # compared at once, so that no whole right answer is kept


class Group(NamedTuple):
    """The communicator on which a rank times collectives."""

    comm: MPI.Comm
    members: Sequence[int]  # their ranks in the world


def _weight(rank: int) -> int:
    return rank % 31 + 1


@lru_cache(maxsize=64)
def _pattern(weight: int, width: int) -> bytes:
    """Make a pattern, one period longer than a piece, of numbers that add up exactly.

    The sum of two patterns is that of their weights' sum.
    """
    values = ((i + 1) * weight for i in range(_PERIOD))
    period = array(_ELEMENTS[width].typechar, values).tobytes()
    return period * ((_PIECE_BYTES + _PERIOD_BYTES) // len(period))


def _filled(weight: int, size_bytes: int, width: int = DOUBLE_BYTES) -> MPI.buffer:
    """Fill fresh pages with a pattern, since the heap's varying alignment sways a copy's time."""
    piece = _pattern(weight, width)
    pages = mmap.mmap(-1, len(piece) * (size_bytes // len(piece) + 1), mmap.MAP_PRIVATE)
    while pages.tell() < len(pages):
        pages.write(piece)
    return MPI.buffer(pages)


class Buffers:
    """A rank's input and result, and the calls that use them."""

    def __init__(self, world: MPI.Intracomm, capacity_bytes: int) -> None:
        self.comm = world
        self._own = _filled(_weight(world.rank), capacity_bytes)
        self._integers = _filled(_weight(world.rank), 0, ELEMENT_BYTES)  # grown on demand
        self._result = _filled(0, capacity_bytes)

    def collective(
        self, called: Collective, comm: MPI.Comm, size_bytes: int, root: int
    ) -> TimedCall:
        element = _ELEMENTS[element_bytes(size_bytes)]
        count, ranks = size_bytes // element.size, comm.size
        own = self._input(element.size, size_bytes * called.input_blocks(ranks))
        shared = own if comm.rank == root else self._result
        buffers = {"send": own, "receive": self._result, "buffer": shared}
        counts = called.block_counts(count, comm.rank, ranks, root)
        offsets = [count * rank for rank in range(ranks)]
        vectors = {
            name: array(_COUNT, offsets if name == "offsets" else counts)
            for name in {"counts", "offsets", "shares"}.intersection(called.parameters)
        }
        words = {name: MPI.buffer(each).address for name, each in (buffers | vectors).items()}
        words |= {"count": count, "type": element.handle, "op": MPI.SUM.handle, "root": root}
        layout = (vectors["counts"], vectors["offsets"]) if called.can_skew else count
        objects = {name: [buffer, layout, element] for name, buffer in buffers.items()}
        objects["send"][1] = count * ranks if "shares" in vectors else layout  # as mpi4py has it
        return TimedCall(
            called.bind(comm, **objects, shares=vectors.get("shares"), op=MPI.SUM, root=root),
            called.function(_HAS_LARGE_COUNTS),
            [*(words[name] for name in called.parameters), comm.handle],
            not called.is_blocking,
            vectors,
        )

    def _input(self, width: int, size_bytes: int) -> MPI.buffer:
        if width == ELEMENT_BYTES and len(self._integers) < size_bytes:
            self._integers = _filled(_weight(self.comm.rank), size_bytes, width)
        return self._integers if width == ELEMENT_BYTES else self._own

    def is_right(self, called: Collective, group: Group, size_bytes: int, root: int) -> bool:
        place, width = (group.comm.rank, group.comm.size, root), element_bytes(size_bytes)
        counts = called.block_counts(size_bytes // width, *place)
        for index, block in enumerate(called.result(*place)):
            senders = group.members if block.rank is None else [group.members[block.rank]]
            pattern = _pattern(sum(map(_weight, senders)), width)
            found = self._result[index * size_bytes :][: counts[index] * width]
            phase = block.position * size_bytes % _PERIOD_BYTES
            for start in range(0, len(found), _PIECE_BYTES):
                if not pattern.startswith(found[start : start + _PIECE_BYTES].tobytes(), phase):
                    return False
        return True

    def clear(self, size_bytes: int) -> None:
        ctypes.memset(self._result.address, 0, size_bytes)

    def burst(self, messages: Sequence[Sequence[int]], size_bytes: int) -> TimedCall:
        comm, data = self.comm, self._own[:size_bytes]
        inboxes = [
            (bytearray(data.tobytes()), sender) for sender, to in messages if to == comm.rank
        ]
        targets = [to for sender, to in messages if sender == comm.rank]

        def exchange() -> None:
            requests = [comm.Irecv(inbox, sender, _DATA) for inbox, sender in inboxes]
            MPI.Request.Waitall(requests + [comm.Isend(data, to, _DATA) for to in targets])

        return TimedCall(exchange)

    def ping_s(self, peer: int, size_bytes: int) -> float:
        """Time half the best round trip. The peer must call `echo`."""
        data, inbox = self._own[:size_bytes], self._result[:size_bytes]
        trips: list[float] = []
        while len(trips) < _MIN_PINGS or (
            len(trips) < _MAX_PINGS and len(trips) * min(trips) < _PING_PATIENCE_S
        ):
            start = time.perf_counter()
            self.comm.Send(data, peer, _DATA)
            self.comm.Recv(inbox, peer, _DATA)
            trips.append(time.perf_counter() - start)
        self.comm.Send(b"", peer, _DATA + 1)
        return min(trips) / 2

    def echo(self, peer: int, size_bytes: int) -> None:
        inbox, status = self._result[:size_bytes], MPI.Status()
        while True:
            self.comm.Recv(inbox, peer, MPI.ANY_TAG, status)
            if status.tag != _DATA:
                return
            self.comm.Send(inbox, peer, _DATA)
