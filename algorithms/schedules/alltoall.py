"""Lists the messages of MPICH's alltoalls."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.mpich.terms import DEFAULT_THROTTLE, THROTTLE
from algorithms.schedules.call import Invocation, flat_schedules
from algorithms.schedules.steps import Pattern, Rotation, Step

# Where MPICH's built-in choice changes.
_SHORT_BYTES, _NB_SHORT_BYTES = 256, 2048
_MEDIUM_BYTES = 32_768
_FEW_RANKS = 8  # its trees say `comm_size<8`, which acts as `<=` there


@lru_cache(maxsize=64)
def _bruck_patterns(size: int, k: int) -> tuple[Pattern, ...]:
    """Return rounds in each of which a block moves on by one base-k digit of its distance."""
    patterns, weight = [], 1
    while weight < size:
        widths = np.bincount(np.arange(size) // weight % k)[1:]
        patterns.append(Pattern.shifted(size, weight * np.arange(1, len(widths) + 1), widths))
        weight *= k
    return tuple(patterns)


def _brucks(call: Invocation, k: int = 2) -> Iterator[Step]:
    return call.in_blocks(_bruck_patterns(call.comm.size, k))


def _scattered(call: Invocation) -> Iterator[Step]:
    throttle = int(dict(call.candidate.params).get(THROTTLE, DEFAULT_THROTTLE))
    window = min(throttle or call.comm.size, call.comm.size)
    yield Rotation(call.comm, call.size_bytes, window, downwards=True)


def _pairwise(call: Invocation) -> Iterator[Step]:
    yield Rotation(call.comm, call.size_bytes, in_pairs=call.comm.size == call.power_of_two)


def _built_in(call: Invocation, short_bytes: int = _SHORT_BYTES) -> Iterator[Step]:
    if call.comm.size > _FEW_RANKS and call.size_bytes <= short_bytes:
        return _brucks(call)
    return _scattered(call) if call.size_bytes <= _MEDIUM_BYTES else _pairwise(call)


SCHEDULES = flat_schedules(
    {
        DEFAULT: _built_in,
        "nb": lambda call: _built_in(call, _NB_SHORT_BYTES),
        "brucks": _brucks,
        "k_brucks": lambda call: _brucks(call, call.candidate.number("k")),
        "pairwise": _pairwise,
        "scattered": _scattered,
        "pairwise_sendrecv_replace": _built_in,  # only for calls in place, which are never timed
    }
)
# These have equal blocks here, as skew changes no algorithm's order of messages.
VECTOR_SCHEDULES = flat_schedules(
    dict.fromkeys((DEFAULT, "nb", "scattered", "pairwise_sendrecv_replace"), _scattered)
)
