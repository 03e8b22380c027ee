"""What a rank times: a collective with a known right answer, or plain messages."""

import ctypes
import mmap
import time
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mpi4py import MPI

from benchmarks.worker.loop import Call

_PERIOD = 257  # a prime, so that a chunk in the wrong place shows
_DATA = 9
_MIN_PINGS, _MAX_PINGS, _PING_PATIENCE_S = 3, 30, 0.02

_ELEMENT = MPI.UNSIGNED
_libc = ctypes.CDLL(None)
_libc.memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


class _Collective(NamedTuple):
    parameters: str  # in C's order, before the communicator; see `Buffers.collective`
    receives: Callable[[bool], bool]  # whether a rank gets the result, given whether it is the root
    is_nonblocking: bool = False


_COLLECTIVES = {
    "allreduce": _Collective("own result count type op", lambda at_root: True),
    "bcast": _Collective("message count type root", lambda at_root: not at_root),
    "reduce": _Collective("own result count type op root", lambda at_root: at_root),
    "ireduce": _Collective("own result count type op root", lambda at_root: at_root, True),
}


def _weight(rank: int) -> int:
    return rank % 31 + 1


def _pattern(weight: int, size_bytes: int) -> MPI.buffer:
    """On pages of its own: the heap's alignment follows the environment, and sways a copy."""
    period = array("I", ((i + 1) * weight % 2**32 for i in range(_PERIOD))).tobytes()
    content = period * (size_bytes // len(period) + 1)
    pages = mmap.mmap(-1, len(content), mmap.MAP_PRIVATE)
    pages.write(content)
    return MPI.buffer(pages)


class Buffers:
    def __init__(self, comm: MPI.Intracomm, capacity_bytes: int) -> None:
        self.comm = comm
        self._own = _pattern(_weight(comm.rank), capacity_bytes)
        self._sum = _pattern(sum(map(_weight, range(comm.size))), capacity_bytes)
        self._result = _pattern(0, capacity_bytes)

    def collective(self, name: str, size_bytes: int, root: int) -> Call:
        comm, collective = self.comm, _COLLECTIVES[name]
        message = self._sum if comm.rank == root else self._result
        buffers = {"own": self._own, "result": self._result, "message": message}
        # mpi4py takes the count and the type with each buffer.
        objects = {key: [buffer[:size_bytes], _ELEMENT] for key, buffer in buffers.items()} | {
            "op": MPI.SUM,
            "root": root,
        }
        words = {key: buffer.address for key, buffer in buffers.items()} | {
            "count": size_bytes // _ELEMENT.size,
            "type": _ELEMENT.handle,
            "op": MPI.SUM.handle,
            "root": root,
        }
        keys, function = collective.parameters.split(), name.capitalize()
        start = partial(getattr(comm, function), *(objects[key] for key in keys if key in objects))
        return Call(
            (lambda: start().Wait()) if collective.is_nonblocking else start,
            f"MPI_{function}_c",
            [*(words[key] for key in keys), comm.handle],
            collective.is_nonblocking,
        )

    def is_right(self, name: str, size_bytes: int, root: int) -> bool:
        receives = _COLLECTIVES[name].receives(self.comm.rank == root)
        return not (receives and _libc.memcmp(self._result.address, self._sum.address, size_bytes))

    def clear(self, size_bytes: int) -> None:
        ctypes.memset(self._result.address, 0, size_bytes)

    def burst(self, messages: Sequence[Sequence[int]], size_bytes: int) -> Call:
        comm, data = self.comm, self._own[:size_bytes]
        inboxes = [
            (bytearray(data.tobytes()), sender) for sender, to in messages if to == comm.rank
        ]
        targets = [to for sender, to in messages if sender == comm.rank]

        def exchange() -> None:
            requests = [comm.Irecv(inbox, sender, _DATA) for inbox, sender in inboxes]
            MPI.Request.Waitall(requests + [comm.Isend(data, to, _DATA) for to in targets])

        return Call(exchange)

    def ping_s(self, peer: int, size_bytes: int) -> float:
        """Half the best round trip. The peer must call `echo`."""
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
