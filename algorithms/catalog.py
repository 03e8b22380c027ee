"""Every host-memory algorithm that MPICH offers for the tuned collectives, declared once.

CVAR names here drop their MPIR_CVAR_ prefix.
"""

from dataclasses import dataclass
from enum import Enum

from algorithms.candidate import DEFAULT, Candidate, Value

Version = tuple[int, int]
SUPPORTED_VERSIONS: tuple[Version, ...] = ((4, 3), (5, 0))

COLLECTIVES = ("allreduce", "bcast", "reduce", "ireduce")
THREAD_LEVELS = ("single", "funneled", "serialized", "multiple")
FILE_TREE_TYPES = ("kary", "knomial_1", "knomial_2")  # the only ones that a tuning file can name
WAVE = "topology_wave"
TOPOLOGY_TREE_TYPES = ("topology_aware", "topology_aware_k", WAVE)
TREE_TYPES = FILE_TREE_TYPES + TOPOLOGY_TREE_TYPES
WAVE_DEFAULTS = {
    "topo_overhead": 200,
    "topo_diff_groups": 2800,
    "topo_diff_switches": 1900,
    "topo_same_switches": 1600,
}
# Reductions are timed on 32-bit integers, so a size of n bytes is a count of n / 4.
ELEMENT_BYTES = 4
INT_MAX = (1 << 31) - 1  # MPICH keeps thresholds and parameters in C ints


class Needs(Enum):
    """What must hold for an algorithm to be right. MPICH checks none on a tuning file's path."""

    COMMUTATIVE = "a commutative operation"
    BUILT_IN_OP = "a built-in operation"
    COUNT_AT_LEAST_POW2 = "a count of at least the largest power of two within the rank count"
    PARENT_COMM = "a communicator that MPICH has split by node"
    ONE_NODE = "a communicator within one node"
    SINGLE_THREADED = "a program without MPI_THREAD_MULTIPLE"


@dataclass(frozen=True)
class Parameter:
    name: str  # its key in a tuning file's leaf
    cvar: str
    values: tuple[Value, ...]  # those worth searching; the first is the plainest
    minimum: int = 0


@dataclass(frozen=True)
class Algorithm:
    collective: str
    name: str  # its value for <COLLECTIVE>_INTRA_ALGORITHM
    parameters: tuple[Parameter, ...] = ()
    needs: tuple[Needs, ...] = ()
    wave_in_leaf: bool = False  # a pinned wave takes its latencies from this algorithm's leaf
    since: Version = SUPPORTED_VERSIONS[0]
    unsafe_in: tuple[Version, ...] = ()  # these have it, but no guard makes a rule for it safe

    @property
    def json_name(self) -> str:
        scope = "allcomm" if self.name == "nb" else "intra"
        return f"MPIR_{self.collective.capitalize()}_{scope}_{self.name}"

    @property
    def cvar(self) -> str:
        return f"{self.collective.upper()}_INTRA_ALGORITHM"


_RADIXES = (2, 3, 4, 8, 16, 32)
_CHUNKS = (0, 8192, 32768, 131072, 524288)  # 0 sends the message whole


def _tree(prefix: str) -> tuple[Parameter, ...]:
    return (
        Parameter("tree_type", f"{prefix}_TREE_TYPE", TREE_TYPES),
        Parameter("k", f"{prefix}_TREE_KVAL", _RADIXES, minimum=1),
    )


def _reduction_tree(prefix: str) -> tuple[Parameter, ...]:
    return (
        *_tree(prefix),
        Parameter("chunk_size", f"{prefix}_TREE_PIPELINE_CHUNK_SIZE", _CHUNKS, minimum=-1),
        Parameter("buffer_per_child", f"{prefix}_TREE_BUFFER_PER_CHILD", (0, 1)),
    )


_BCAST_TREE = (*_tree("BCAST"), Parameter("is_non_blocking", "BCAST_IS_NON_BLOCKING", (1, 0)))
_BCAST_PIPELINE = (
    *_BCAST_TREE,
    Parameter("chunk_size", "BCAST_TREE_PIPELINE_CHUNK_SIZE", _CHUNKS[1:], minimum=-1),
    Parameter("recv_pre_posted", "BCAST_RECV_PRE_POST", (1, 0)),
)
_EXCHANGE = (
    Parameter("k", "ALLREDUCE_RECEXCH_KVAL", _RADIXES, minimum=2),
    Parameter("single_phase_recv", "ALLREDUCE_RECEXCH_SINGLE_PHASE_RECV", (0, 1)),
)
_MULTIPLYING = (Parameter("k", "ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL", _RADIXES, minimum=2),)
_IREDUCE_RING = (
    Parameter("chunk_size", "IREDUCE_RING_CHUNK_SIZE", _CHUNKS, minimum=-1),
    Parameter("buffer_per_child", "IREDUCE_TREE_BUFFER_PER_CHILD", (0, 1)),
)
_COMMUTATIVE = (Needs.COMMUTATIVE,)
_BY_NODE = (Needs.COMMUTATIVE, Needs.PARENT_COMM)
_HALVING = (Needs.BUILT_IN_OP, Needs.COUNT_AT_LEAST_POW2)

ALGORITHMS = (
    Algorithm("bcast", "binomial"),
    Algorithm("bcast", "scatter_recursive_doubling_allgather"),
    Algorithm("bcast", "scatter_ring_allgather"),
    Algorithm("bcast", "smp", needs=(Needs.PARENT_COMM,)),
    Algorithm("bcast", "tree", _BCAST_TREE, wave_in_leaf=True),
    Algorithm("bcast", "pipelined_tree", _BCAST_PIPELINE),
    Algorithm("bcast", "nb"),
    Algorithm("allreduce", "recursive_doubling"),
    Algorithm("allreduce", "recursive_multiplying", _MULTIPLYING, _COMMUTATIVE),
    Algorithm("allreduce", "reduce_scatter_allgather", needs=_HALVING),
    Algorithm("allreduce", "recexch", _EXCHANGE),
    Algorithm("allreduce", "k_reduce_scatter_allgather", _EXCHANGE, _COMMUTATIVE),
    Algorithm("allreduce", "ring", needs=_COMMUTATIVE),
    # The allreduce inside 4.3's MPI_Init reaches this leaf before the nodes' trees exist.
    Algorithm("allreduce", "smp", needs=_BY_NODE, unsafe_in=((4, 3),)),
    Algorithm("allreduce", "tree", _reduction_tree("ALLREDUCE"), wave_in_leaf=True),
    Algorithm("allreduce", "nb"),
    Algorithm("reduce", "binomial"),
    Algorithm("reduce", "reduce_scatter_gather", needs=_HALVING),
    Algorithm("reduce", "smp", needs=_BY_NODE),
    Algorithm("reduce", "nb"),
    Algorithm("ireduce", "sched_binomial"),
    Algorithm("ireduce", "sched_reduce_scatter_gather", needs=_HALVING),
    Algorithm("ireduce", "sched_smp", needs=_BY_NODE),
    Algorithm("ireduce", "tsp_tree", _reduction_tree("IREDUCE"), _COMMUTATIVE, wave_in_leaf=True),
    Algorithm("ireduce", "tsp_ring", _IREDUCE_RING, _COMMUTATIVE),
)

# Blocking reduce has no tree of its own: its `nb` hands the call to one of ireduce's algorithms.
HANDS_OVER_TO = {"reduce": "ireduce"}


def format_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def whole_elements(size_bytes: int) -> int:
    return -(-size_bytes // ELEMENT_BYTES) * ELEMENT_BYTES


def algorithms_for(collective: str, version: Version) -> tuple[Algorithm, ...]:
    """A collective's own algorithms, and those that it can hand over to."""
    owners = (collective, HANDS_OVER_TO.get(collective))
    return tuple(a for a in ALGORITHMS if a.collective in owners and a.since <= version)


def algorithm_of(candidate: Candidate) -> Algorithm | None:
    """The candidate's entry, or None where it leaves this layer's choice to MPICH."""
    if candidate.algorithm == DEFAULT:
        return None
    offered = algorithms_for(candidate.collective, SUPPORTED_VERSIONS[-1])
    return {algorithm.name: algorithm for algorithm in offered}[candidate.algorithm]


def needs_coordinates(candidate: Candidate) -> bool:
    """Whether this is a topology tree, which no tuning file can choose."""
    return candidate.get("tree_type") in TOPOLOGY_TREE_TYPES


def builds_by_allgather(candidate: Candidate) -> bool:
    """Whether MPICH blocks on all ranks each time it builds this tree."""
    return candidate.get("tree_type") == "topology_aware_k" and candidate.number("k") > 2


def wave_latencies(candidate: Candidate) -> dict[str, int]:
    return {name: int(value) for name, value in candidate.params if name in WAVE_DEFAULTS}
