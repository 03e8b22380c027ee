"""The collectives that we tune, one to a file. Every rank imports this, so it imports little."""

from algorithms.collectives.allgather import ALLGATHER, ALLGATHERV
from algorithms.collectives.allreduce import ALLREDUCE, IALLREDUCE
from algorithms.collectives.alltoall import ALLTOALL
from algorithms.collectives.barrier import BARRIER
from algorithms.collectives.base import Block, Collective
from algorithms.collectives.bcast import BCAST, IBCAST
from algorithms.collectives.reduce import IREDUCE, REDUCE
from algorithms.collectives.reduce_scatter import REDUCE_SCATTER, REDUCE_SCATTER_BLOCK
from topology.errors import TunerError, suggest

__all__ = ["COLLECTIVES", "REFUSED", "Block", "Collective", "collective", "sizes_for"]

COLLECTIVES = {
    each.name: each
    for each in (
        ALLREDUCE,
        BCAST,
        REDUCE,
        IREDUCE,
        ALLGATHER,
        ALLGATHERV,
        ALLTOALL,
        REDUCE_SCATTER,
        REDUCE_SCATTER_BLOCK,
        BARRIER,
        IALLREDUCE,
        IBCAST,
    )
}


# Why others are not tuned.
_NO_COMMON_SIZE = "its ranks need not agree on a call's size, so rules by size can hang it"
_ONE_ALGORITHM = "MPICH has only one algorithm for it"
REFUSED = {
    **dict.fromkeys(("gather", "scatter", "alltoallv", "alltoallw"), _NO_COMMON_SIZE),
    **dict.fromkeys(("igather", "iscatter", "ialltoallv", "ialltoallw"), _NO_COMMON_SIZE),
    **dict.fromkeys(("gatherv", "scatterv", "exscan"), _ONE_ALGORITHM),
    "scan": "no key of a tuning file gives its size",
}


def collective(name: str) -> Collective:
    if name not in COLLECTIVES:
        raise TunerError(f"no collective '{name}'; {suggest(name, COLLECTIVES)}")
    return COLLECTIVES[name]


def sizes_for(
    name: str, sizes: tuple[int, ...], ranks: int, most_buffer_bytes: int | None
) -> tuple[int, ...]:
    """The sizes, cut off at the largest power of two whose buffers fit. With no size, only 0."""
    called = COLLECTIVES.get(name)
    if called and not called.size_key:
        return (0,)
    if not called or not most_buffer_bytes:
        return sizes
    fitting = max(1, most_buffer_bytes // called.buffer_bytes(1, ranks))
    largest = max(sizes[0], 1 << fitting.bit_length() - 1)
    return tuple(sorted({min(size_bytes, largest) for size_bytes in sizes}))
