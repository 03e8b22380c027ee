"""Gives each timed call the allocator that it would meet in a plain C program. No MPI.

glibc keeps freed memory up to twice the largest block that was ever freed. So an algorithm with two
temporary buffers has their pages mapped anew in each call, which can take most of its time. Once
any larger call has run, as it soon has in a search, that cost would stay hidden.
"""

import ctypes
from ctypes import c_int, c_void_p
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LEAST_BYTES = 256 << 10  # about what starting MPI frees
_MOST_BYTES = 32 << 20  # up to which glibc adapts
_SLACK_BYTES = 8 << 10  # for a block's header, and its rounding to pages

_libc = ctypes.CDLL(None)


class _Usage(ctypes.Structure):
    _fields_ = (("before", c_int * 3), ("mapped_blocks", c_int), ("after", c_int * 6))


def forget_larger_blocks(buffer_bytes: int) -> None:
    """Set the thresholds as if the process had freed nothing larger than this."""
    if _adapts():
        largest = min(max(buffer_bytes + _SLACK_BYTES, _LEAST_BYTES), _MOST_BYTES)
        _libc.mallopt(_M_MMAP_THRESHOLD, largest)
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 * largest)


@cache
def _adapts() -> bool:
    """Tell whether glibc sets them. If a site or the MPI library does, so it will in a program."""
    if not hasattr(_libc, "mallinfo"):
        return False
    _libc.mallinfo.restype, _libc.malloc.restype = _Usage, c_void_p

    def maps_a_large_block() -> bool:
        before = _libc.mallinfo().mapped_blocks
        block = _libc.malloc(_MOST_BYTES - _SLACK_BYTES)
        is_mapped: bool = _libc.mallinfo().mapped_blocks > before
        _libc.free(c_void_p(block))
        return is_mapped

    return maps_a_large_block() and not maps_a_large_block()
