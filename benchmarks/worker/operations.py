"""What a rank times: a collective with a known right answer, or plain messages."""

import ctypes
import time
from array import array
from collections.abc import Callable, Sequence
from functools import partial

from mpi4py import MPI

_PERIOD = 257  # a prime, so that a chunk in the wrong place shows
_DATA = 9
_MIN_PINGS, _MAX_PINGS, _PING_PATIENCE_S = 3, 30, 0.02

Action = Callable[[], object]


def _weight(rank: int) -> int:
    return rank % 31 + 1


def _pattern(weight: int, size_bytes: int) -> bytearray:
    period = bytearray(array("I", ((i + 1) * weight % 2**32 for i in range(_PERIOD))))
    return period * (size_bytes // len(period) + 1)


class Buffers:
    def __init__(self, comm: MPI.Intracomm, capacity_bytes: int) -> None:
        self.comm = comm
        self._own = _pattern(_weight(comm.rank), capacity_bytes)
        self._sum = _pattern(sum(map(_weight, range(comm.size))), capacity_bytes)
        self._result = bytearray(len(self._own))
        self.clear(capacity_bytes)

    def collective(self, name: str, size_bytes: int, root: int) -> Action:
        comm = self.comm
        own, total, result = (
            [memoryview(buffer)[:size_bytes], MPI.UNSIGNED]
            for buffer in (self._own, self._sum, self._result)
        )
        actions: dict[str, Action] = {
            "allreduce": partial(comm.Allreduce, own, result, MPI.SUM),
            "bcast": partial(comm.Bcast, total if comm.rank == root else result, root),
            "reduce": partial(comm.Reduce, own, result, MPI.SUM, root),
            "ireduce": lambda: comm.Ireduce(own, result, MPI.SUM, root).Wait(),
        }
        return actions[name]

    def is_right(self, name: str, size_bytes: int, root: int) -> bool:
        at_root = self.comm.rank == root
        receives = name == "allreduce" or at_root != (name == "bcast")
        return not receives or self._sum.startswith(memoryview(self._result)[:size_bytes])

    def clear(self, size_bytes: int) -> None:
        ctypes.memset((ctypes.c_char * size_bytes).from_buffer(self._result), 0, size_bytes)

    def burst(self, messages: Sequence[Sequence[int]], size_bytes: int) -> Action:
        comm, data = self.comm, memoryview(self._own)[:size_bytes]
        inboxes = [(bytearray(data), sender) for sender, to in messages if to == comm.rank]
        targets = [to for sender, to in messages if sender == comm.rank]

        def exchange() -> None:
            requests = [comm.Irecv(inbox, sender, _DATA) for inbox, sender in inboxes]
            MPI.Request.Waitall(requests + [comm.Isend(data, to, _DATA) for to in targets])

        return exchange

    def ping_s(self, peer: int, size_bytes: int) -> float:
        """Half the best round trip. The peer must call `echo`."""
        data, inbox = memoryview(self._own)[:size_bytes], memoryview(self._result)[:size_bytes]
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
        inbox, status = memoryview(self._result)[:size_bytes], MPI.Status()
        while True:
            self.comm.Recv(inbox, peer, MPI.ANY_TAG, status)
            if status.tag != _DATA:
                return
            self.comm.Send(inbox, peer, _DATA)
