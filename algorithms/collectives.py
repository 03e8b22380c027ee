"""Describes the collectives that we tune. A size is one block of a rank's buffer, in bytes.

Every rank imports this module, so it imports little.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from topology.errors import TunerError, suggest

SKEWED = 1  # alltoallv has no root, so any but 0 stands for skewed counts
_BUSY_EVERY, _LIGHT_SHARE = 4, 8


class Block(NamedTuple):
    """One block of a rank's input."""

    rank: int | None  # None for all ranks' blocks, reduced in rank order
    position: int = 0


class Collective(NamedTuple):
    name: str
    # In C's order, before the communicator: send, receive, count, type, op, root; `counts` and
    # `offsets` of a buffer's blocks; `shares`, the counts that a reduction scatters; and
    # `buffer`, which is the root's input and the other ranks' result.
    parameters: tuple[str, ...]
    # The right answer: what a rank receives, from its rank, the number of ranks and the root.
    result: Callable[[int, int, int], Sequence[Block]]
    schedules: str  # the import path of its schedules, which load late since they need numpy
    scatters: bool = False  # the input has a block for each rank
    gathers: bool = False  # the result has a block from each rank
    size_key: str | None = "avg_msg_size"  # what an MPICH tuning file tests; None without a size
    is_blocking: bool = True
    hands_over_to: str | None = None  # the collective whose algorithms its `nb` can run
    # A library's rules can find another size on each rank, so a file makes one choice for all.
    is_sized_by_each_rank: bool = False

    @property
    def is_rooted(self) -> bool:
        return "root" in self.parameters

    @property
    def reduces(self) -> bool:
        return "op" in self.parameters

    @property
    def has_in_place(self) -> bool:
        return "send" in self.parameters

    @property
    def can_skew(self) -> bool:
        """Whether each pair of ranks has a count of its own."""
        return self.parameters.count("counts") == 2

    def function(self, has_large_counts: bool) -> str:
        """Return the name of the C function, in its large-count form if it has one."""
        is_large = has_large_counts and "type" in self.parameters
        return f"MPI_{self.name.capitalize()}{'_c' * is_large}"

    def block_counts(self, count: int, rank: int, ranks: int, root: int) -> list[int]:
        """Return the elements in this rank's block for each rank, which are as many either way.

        Under skew, every fourth rank exchanges whole blocks with all. Other pairs exchange an
        eighth of one, or nothing.
        """
        if not (self.can_skew and root):
            return [count] * ranks
        is_busy = [(each - root) % _BUSY_EVERY == 0 for each in range(ranks)]
        light = -(-count // _LIGHT_SHARE)
        return [
            count if is_busy[rank] or is_busy[peer] else light * ((rank + peer) % 2)
            for peer in range(ranks)
        ]

    def bind(self, comm: Any, **arguments: object) -> Callable[[], object]:
        """Return a function that makes the call through mpi4py, and waits for it to finish."""
        given = (arguments[name] for name in self.parameters if name in arguments)
        start = partial(getattr(comm, self.name.capitalize()), *given)
        return start if self.is_blocking else lambda: start().Wait()

    def input_blocks(self, ranks: int) -> int:
        return ranks if self.scatters else 1

    def buffer_bytes(self, size_bytes: int, ranks: int) -> int:
        """Return the size of the larger of a rank's two buffers."""
        return size_bytes * (ranks if self.scatters or self.gathers else 1)

    def key_bytes(self, size_bytes: int, ranks: int) -> int:
        """Return the value that `size_key` has in a call of this size."""
        is_total = self.size_key == "total_msg_size"
        return self.buffer_bytes(size_bytes, ranks) if is_total else size_bytes


ALLREDUCE = Collective(
    "allreduce",
    parameters=("send", "receive", "count", "type", "op"),
    result=lambda rank, ranks, root: [Block(None)],
    schedules="algorithms.schedules.allreduce:SCHEDULES",
)
IALLREDUCE = ALLREDUCE._replace(
    name="iallreduce",
    schedules="algorithms.schedules.allreduce:NONBLOCKING_SCHEDULES",
    is_blocking=False,
)
BCAST = Collective(
    "bcast",
    parameters=("buffer", "count", "type", "root"),
    result=lambda rank, ranks, root: [] if rank == root else [Block(root)],
    schedules="algorithms.schedules.bcast:SCHEDULES",
)
IBCAST = BCAST._replace(
    name="ibcast", schedules="algorithms.schedules.bcast:NONBLOCKING_SCHEDULES", is_blocking=False
)
REDUCE = Collective(
    "reduce",
    parameters=("send", "receive", "count", "type", "op", "root"),
    result=lambda rank, ranks, root: [Block(None)] if rank == root else [],
    schedules="algorithms.schedules.reduce:SCHEDULES",
    hands_over_to="ireduce",  # it has no tree of its own
)
IREDUCE = REDUCE._replace(
    name="ireduce",
    schedules="algorithms.schedules.reduce:NONBLOCKING_SCHEDULES",
    is_blocking=False,
    hands_over_to=None,
)
ALLGATHER = Collective(
    "allgather",
    parameters=("send", "count", "type", "receive", "count", "type"),
    result=lambda rank, ranks, root: [Block(sender) for sender in range(ranks)],
    schedules="algorithms.schedules.allgather:SCHEDULES",
    gathers=True,
    size_key="total_msg_size",
)
ALLGATHERV = ALLGATHER._replace(
    name="allgatherv",
    parameters=("send", "count", "type", "receive", "counts", "offsets", "type"),
)
ALLTOALL = Collective(
    "alltoall",
    parameters=("send", "count", "type", "receive", "count", "type"),
    result=lambda rank, ranks, root: [Block(sender, rank) for sender in range(ranks)],
    schedules="algorithms.schedules.alltoall:SCHEDULES",
    scatters=True,
    gathers=True,
)
ALLTOALLV = ALLTOALL._replace(
    name="alltoallv",
    parameters=("send", "counts", "offsets", "type", "receive", "counts", "offsets", "type"),
    schedules="algorithms.schedules.alltoall:VECTOR_SCHEDULES",
    size_key="total_msg_size",
    is_sized_by_each_rank=True,
)
GATHER = Collective(
    "gather",
    parameters=("send", "count", "type", "receive", "count", "type", "root"),
    result=lambda rank, ranks, root: ALLGATHER.result(rank, ranks, root) if rank == root else [],
    schedules="algorithms.schedules.gather:SCHEDULES",
    gathers=True,
    size_key="total_msg_size",
    is_sized_by_each_rank=True,
)
SCATTER = GATHER._replace(
    name="scatter",
    result=lambda rank, ranks, root: [Block(root, rank)],
    schedules="algorithms.schedules.gather:SCATTER_SCHEDULES",
    scatters=True,
    gathers=False,
)
REDUCE_SCATTER = Collective(
    "reduce_scatter",
    parameters=("send", "receive", "shares", "type", "op"),
    result=lambda rank, ranks, root: [Block(None, rank)],
    schedules="algorithms.schedules.reduce_scatter:SCHEDULES",
    scatters=True,
    size_key="total_msg_size",
)
REDUCE_SCATTER_BLOCK = REDUCE_SCATTER._replace(
    name="reduce_scatter_block",
    parameters=("send", "receive", "count", "type", "op"),
)
BARRIER = Collective(
    "barrier",
    parameters=(),
    result=lambda rank, ranks, root: [],
    schedules="algorithms.schedules.barrier:SCHEDULES",
    size_key=None,
)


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
        ALLTOALLV,
        GATHER,
        SCATTER,
        REDUCE_SCATTER,
        REDUCE_SCATTER_BLOCK,
        BARRIER,
        IALLREDUCE,
        IBCAST,
    )
}


# These are the reasons why the other collectives are not tuned.
_NOTHING_TO_CHOOSE = "MPICH's files can choose only one algorithm for it, and Open MPI's none"
_ONE_ALGORITHM = "MPICH has only one algorithm for it"
REFUSED = {
    **dict.fromkeys(("igather", "iscatter", "alltoallw"), _NOTHING_TO_CHOOSE),
    **dict.fromkeys(("ialltoallv", "ialltoallw"), _NOTHING_TO_CHOOSE),
    **dict.fromkeys(("gatherv", "scatterv", "exscan"), _ONE_ALGORITHM),
    "scan": "no key of a tuning file gives its size",
}


def collective(name: str) -> Collective:
    if name not in COLLECTIVES:
        raise TunerError(f"no collective '{name}'; {suggest(name, COLLECTIVES)}")
    return COLLECTIVES[name]


def takes_one_choice(name: str) -> bool:
    """Tell whether a file's rule for this collective must hold for every size."""
    return name in COLLECTIVES and COLLECTIVES[name].is_sized_by_each_rank


def sizes_for(
    name: str, sizes: tuple[int, ...], ranks: int, most_buffer_bytes: int | None
) -> tuple[int, ...]:
    """Cap the sizes at the largest power of two whose buffers fit. A barrier gets only size 0."""
    called = COLLECTIVES.get(name)
    if called and not called.size_key:
        return (0,)
    if not called or not most_buffer_bytes:
        return sizes
    fitting = max(1, most_buffer_bytes // called.buffer_bytes(1, ranks))
    largest = max(sizes[0], 1 << fitting.bit_length() - 1)
    return tuple(sorted({min(size_bytes, largest) for size_bytes in sizes}))
