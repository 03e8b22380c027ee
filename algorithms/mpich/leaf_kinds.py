"""Defines the kinds of leaf in MPICH's selection trees, one for each of its three layers."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Literal

from algorithms.candidate import Value
from algorithms.mpich.terms import SUPPORTED_VERSIONS, Version


class Needs(Enum):
    """A precondition, and the key of a tuning file that tests it. MPICH checks none by itself."""

    INTRA_COMM = "an intra-communicator", "comm_type=intra"
    INTER_COMM = "an inter-communicator", "comm_type=inter"
    PARENT_COMM = "a communicator that MPICH has split by node", "comm_hierarchy=parent"
    ONE_NODE = "a communicator within one node", "comm_size=node_comm_size"
    NODES_IN_ORDER = "nodes filled in rank order", "is_node_consecutive=yes"
    POW2_RANKS = "a rank count that is a power of two", "comm_size=pow2"
    COMMUTATIVE = "a commutative operation", "is_commutative=yes"
    BUILT_IN_OP = "a built-in operation", "is_op_built_in=yes"
    IN_PLACE = "MPI_IN_PLACE", "is_sendbuf_inplace=yes"
    NOT_IN_PLACE = "a send buffer other than MPI_IN_PLACE", "is_sendbuf_inplace=no"
    EQUAL_BLOCKS = "blocks of equal size", "is_block_regular=yes"
    SINGLE_THREADED = "a program without MPI_THREAD_MULTIPLE", "is_multi_threaded=no"
    COUNT_AT_LEAST_POW2 = (
        "a count of at least the largest power of two within the rank count",
        "count<pow2",
        False,
    )

    def __init__(self, description: str, key: str, holds: bool = True) -> None:
        self.description = description
        self.key = key
        self.holds = holds  # whether the key must match, or must not


@dataclass(frozen=True)
class Parameter:
    """A key inside a leaf. A CVAR and values make it searchable."""

    name: str
    cvar: str = ""  # without MPIR_CVAR_
    values: tuple[Value, ...] = ()  # those worth searching; the first is the plainest
    minimum: int = 0


@dataclass(frozen=True)
class LeafKind:
    collective: str
    name: str
    parameters: tuple[Parameter, ...] = ()
    needs: tuple[Needs, ...] = ()
    _: KW_ONLY
    unread: tuple[str, ...] = ()  # parameters that it uses, but MPICH never takes from a file
    scope: Literal["intra", "inter", "allcomm"] = "intra"
    wave_in_leaf: bool = False  # a pinned wave takes its latencies from this leaf
    wave_may_vary: bool = False  # all ranks find the same leaf, so latencies may differ by size
    since: Version = SUPPORTED_VERSIONS[0]

    @property
    def json_name(self) -> str:
        raise NotImplementedError


class Algorithm(LeafKind):
    """The MPIR layer's choice: an algorithm over point-to-point messages."""

    @property
    def json_name(self) -> str:
        return f"MPIR_{self.collective.capitalize()}_{self.scope}_{self.name}"

    @property
    def cvar(self) -> str:
        """The CVAR that forces this algorithm when it is set to the algorithm's name."""
        return f"{self.collective.upper()}_INTRA_ALGORITHM"


@dataclass(frozen=True, kw_only=True)
class Composition(LeafKind):
    """The ch4 layer's choice: how a collective is split between the nodes and their insides."""

    cvar_value: int = 0  # of <COLLECTIVE>_COMPOSITION; it makes the composition searchable
    within_node: tuple[str, ...] = ()  # the shared-memory collectives it calls; none if flat
    is_followed: bool = True  # False where it goes by node in a way that we do not model

    @property
    def json_name(self) -> str:
        return f"MPIDI_{self.collective.capitalize()}_intra_composition_{self.name}"


class SharedMemory(LeafKind):
    """The posix layer's choice: an algorithm within one node."""

    @property
    def json_name(self) -> str:
        return f"MPIDI_POSIX_mpi_{self.collective}_{self.name}"
