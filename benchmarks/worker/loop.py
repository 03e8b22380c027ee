"""The inner loop: one call at each agreed instant, and nothing else in between."""

import ctypes
import time
from collections.abc import Callable, Sequence
from ctypes import c_double, c_int, c_ssize_t, c_void_p
from typing import NamedTuple

from mpi4py import MPI

_WORDS = 10  # as in loop.c

Times = tuple[list[float], list[float]]  # when each call started and finished, after its instant


class TimedCall(NamedTuple):
    """One call, as mpi4py makes it and as C does."""

    action: Callable[[], object]
    function: str = ""
    words: Sequence[int] = ()
    is_nonblocking: bool = False  # the loop then adds the request to the words
    keeps: object = None  # what the words point to


def python_loop(call: TimedCall, first_s: float, period_s: float, calls: int) -> Times:
    """Make the call at each instant, and spin in between."""
    action, clock = call.action, time.perf_counter
    started_s, finished_s = [], []
    for index in range(calls):
        due_s = first_s + index * period_s
        while (began_s := clock()) < due_s:
            pass
        action()
        finished_s.append(clock() - due_s)
        started_s.append(began_s - due_s)
    return started_s, finished_s


Loop = Callable[[TimedCall, float, float, int], Times]


class CompiledLoop:
    """The loop in C, since the interpreter takes longer than a small call within a node."""

    def __init__(self, path: str) -> None:
        self._time_calls = ctypes.CDLL(path).time_calls
        self._time_calls.restype = None
        self._time_calls.argtypes = [*[c_void_p] * 5, c_double, c_double, c_int, c_void_p, c_void_p]
        self._scopes = (ctypes.CDLL(None), ctypes.CDLL(MPI.__file__))
        self._request, self._status = c_void_p(), MPI.Status()

    def __call__(self, call: TimedCall, first_s: float, period_s: float, calls: int) -> Times:
        request = ctypes.addressof(self._request)
        words = (c_ssize_t * _WORDS)(*call.words, *[request] * call.is_nonblocking)
        wait = self._public("MPI_Wait") if call.is_nonblocking else None
        started_s, finished_s = (c_double * calls)(), (c_double * calls)()
        what = (self._public(call.function), words, wait, request, MPI._addressof(self._status))
        self._time_calls(*what, first_s, period_s, calls, started_s, finished_s)
        return list(started_s), list(finished_s)

    def _public(self, name: str) -> object:
        """Find a function as the dynamic linker would, looking in preloaded libraries first."""
        preloaded, library = self._scopes
        return getattr(preloaded, name, None) or getattr(library, name)
