"""A collective call, and the facts about it that a selection tree can test."""

from dataclasses import dataclass, replace
from enum import StrEnum

from algorithms.mpich.terms import Version, element_bytes
from topology.placement import Shape

NO_LIMIT = 1 << 62
# From 5.0 on, MPICH's inner communicators know nothing of nodes and fail every test of ppn.
INNER_COMMS_ALIKE_SINCE: Version = (5, 0)
UNKNOWN_PPN = NO_LIMIT - 1


def with_nonblocking(names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names.split() for prefix in ("", "i"))


WITHOUT_INTER = with_nonblocking(
    "scan exscan neighbor_allgather neighbor_allgatherv "
    "neighbor_alltoall neighbor_alltoallv neighbor_alltoallw"
)
ALL_COLLECTIVES = (
    *with_nonblocking(
        "allreduce bcast reduce allgather allgatherv alltoall alltoallv alltoallw barrier "
        "gather gatherv reduce_scatter reduce_scatter_block scatter scatterv"
    ),
    *WITHOUT_INTER,
)
# For these, MPICH's total_msg_size leaves out the size of an element.
_TOTAL_IN_ELEMENTS = (*with_nonblocking("gather scatter"), "ireduce_scatter_block")
_COUNT_OVER_ALL_RANKS = with_nonblocking("allgatherv reduce_scatter")


class Fact(StrEnum):
    """What a tree can test. A graft tests the communicator first, then the rest in this order."""

    COLLECTIVE = "collective"
    OPERATION = "operation"
    COMM = "communicator"
    HALF_PPN = "half_ppn"  # twice the ranks per node; an odd value lies between two whole numbers
    RANKS = "ranks"
    POW2 = "ranks_are_power_of_two"
    THREADED = "multi_threaded"
    IN_PLACE = "in_place"
    REGULAR = "equal_blocks"
    BYTES = "bytes"
    TOTAL_BYTES = "total_bytes"
    COUNT = "count"
    SHORT = "count_below_power_of_two"


class Operation(StrEnum):
    BUILT_IN = "built-in"
    COMMUTATIVE = "commutative"
    NON_COMMUTATIVE = "non-commutative"


class CommKind(StrEnum):
    """The kinds of communicator that conditions tell apart."""

    FLAT = "one rank per node"
    BLOCKS = "nodes filled in rank order"
    SCATTERED = "nodes filled out of rank order"
    ONE_NODE = "all ranks on one node"
    LEADERS = "the node leaders"
    NODE = "the inside of a node"
    SELF = "a single rank"
    INTER = "an inter-communicator"


SPLIT_BY_NODE = frozenset({CommKind.BLOCKS, CommKind.SCATTERED, CommKind.ONE_NODE})


def half_ppn_span(comm: CommKind, ranks: range, version: Version) -> range:
    """Return the values of HALF_PPN that such a communicator can show."""
    if comm is CommKind.INTER:
        return range(2, UNKNOWN_PPN)
    if comm in (CommKind.LEADERS, CommKind.NODE) and version >= INNER_COMMS_ALIKE_SINCE:
        return range(UNKNOWN_PPN, UNKNOWN_PPN + 1)
    if comm in (CommKind.ONE_NODE, CommKind.NODE):
        return range(2 * ranks.start, min(2 * ranks.stop - 1, UNKNOWN_PPN))
    if comm in SPLIT_BY_NODE:
        return range(3, min(ranks.stop + 1, UNKNOWN_PPN))
    return range(2, 3)


@dataclass(frozen=True)
class Call:
    """A call on the elements that we time. `size_bytes` is one rank's data, or one block of it."""

    collective: str
    comm: CommKind
    shape: Shape
    size_bytes: int
    operation: Operation = Operation.BUILT_IN
    multi_threaded: bool = False
    in_place: bool = False

    def among_leaders(self) -> "Call":
        return replace(self, comm=CommKind.LEADERS, shape=Shape(self.shape.nodes))

    def within_node(self, collective: str) -> "Call":
        return replace(
            self, collective=collective, comm=CommKind.NODE, shape=Shape(1, self.shape.ppn)
        )

    def facts(self, version: Version) -> dict[Fact, object]:
        ranks = self.shape.ranks
        elements = -(-self.size_bytes // element_bytes(self.size_bytes))
        count = elements * (ranks if self.collective in _COUNT_OVER_ALL_RANKS else 1)
        block = elements if self.collective in _TOTAL_IN_ELEMENTS else self.size_bytes
        knows_nodes = UNKNOWN_PPN not in half_ppn_span(self.comm, range(ranks, ranks + 1), version)
        return {
            Fact.COLLECTIVE: self.collective,
            Fact.OPERATION: self.operation,
            Fact.COMM: self.comm,
            Fact.HALF_PPN: 2 * self.shape.ppn if knows_nodes else UNKNOWN_PPN,
            Fact.RANKS: ranks,
            Fact.POW2: ranks.bit_count() == 1,
            Fact.THREADED: self.multi_threaded,
            Fact.IN_PLACE: self.in_place,
            Fact.REGULAR: True,
            Fact.BYTES: self.size_bytes,
            Fact.TOTAL_BYTES: block * ranks,
            Fact.COUNT: count,
            Fact.SHORT: count < 1 << ranks.bit_length() - 1,
        }


def world_of(shape: Shape) -> CommKind:
    if shape.ppn == 1:
        return CommKind.SELF if shape.nodes == 1 else CommKind.FLAT
    return CommKind.ONE_NODE if shape.nodes == 1 else CommKind.BLOCKS
