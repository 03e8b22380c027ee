"""Every host-memory algorithm that MPICH offers for the tuned collectives, declared once.

CVAR names here drop their MPIR_CVAR_ prefix.
"""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from enum import Enum

from algorithms.candidate import DEFAULT, Candidate, Value
from algorithms.candidate import Delivery as Delivery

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
    wave_may_vary: bool = False  # and all ranks find the same leaf, so they may differ by size
    since: Version = SUPPORTED_VERSIONS[0]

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
    Algorithm("allreduce", "smp", needs=_BY_NODE),
    Algorithm(
        "allreduce", "tree", _reduction_tree("ALLREDUCE"), wave_in_leaf=True, wave_may_vary=True
    ),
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


class Promise(Enum):
    """What a user may say of their programs, by the flag that says it."""

    NO_SPAWN = "--assume-no-spawn"
    COMMUTATIVE = "--assume-commutative"


@dataclass(frozen=True)
class Fault:
    """What goes wrong in a correct program, and no key of a tuning file can keep away."""

    effect: str
    collectives: tuple[str, ...]
    algorithm: str | None = None  # None for all
    when: Mapping[str, Container[Value]] = field(default_factory=dict)  # by parameter
    versions: tuple[Version, ...] = SUPPORTED_VERSIONS
    via: Delivery = Delivery.FILE | Delivery.ENVIRONMENT | Delivery.PRELOAD
    unless: Promise | None = None
    is_latent: bool = False  # harmless in most programs, so that `tuner check` only warns

    def strikes(self, candidate: Candidate) -> bool:
        given = dict(candidate.params)
        return (
            candidate.collective in self.collectives
            and self.algorithm in (None, candidate.algorithm)
            and all(name in given and given[name] in self.when[name] for name in self.when)
        )


_ABOVE_TWO = range(3, INT_MAX + 1)
_BY_ALLGATHER: dict[str, Container[Value]] = {"tree_type": ("topology_aware_k",), "k": _ABOVE_TWO}

KNOWN_FAULTS = (
    # It subtracts a type's padding twice. Alignment hides that for the other built-in pairs.
    Fault(
        "MPI_MAXLOC and MPI_MINLOC on MPI_LONG_DOUBLE_INT give wrong results",
        ("allreduce",),
        "recursive_multiplying",
        {"k": _ABOVE_TWO},
        versions=((4, 3),),
    ),
    Fault(
        "MPI_LONG_DOUBLE_INT overruns a buffer by 4 bytes, which some allocators do not survive",
        ("allreduce",),
        "recursive_multiplying",
        {"k": (2,)},
        versions=((4, 3),),
        is_latent=True,
    ),
    Fault(
        "MPI_Init can crash, as its own allreduce comes before the nodes' trees exist",
        ("allreduce",),
        "smp",
        versions=((4, 3),),
    ),
    Fault("the data is wrong where ranks' datatypes have gaps", ("alltoall",), "k_brucks"),
    Fault(
        "building the tree blocks inside MPI_Ireduce, which can deadlock",
        ("ireduce",),
        when=_BY_ALLGATHER,
        via=Delivery.ENVIRONMENT | Delivery.PRELOAD,
    ),
    Fault(
        "all ranks wait for an allgather whenever the root changes",
        ("bcast", "reduce"),
        when=_BY_ALLGATHER,
        via=Delivery.ENVIRONMENT | Delivery.PRELOAD,
    ),
    Fault(
        "ireduce's trees abort on a communicator of one rank",
        ("reduce", "ireduce"),
        via=Delivery.ENVIRONMENT,
    ),
    Fault(
        "chunks cut interleaved datatypes wrongly",
        ("allreduce",),
        when={"chunk_size": range(1, INT_MAX + 1)},
        via=Delivery.ENVIRONMENT,
    ),
    Fault(
        "a non-commutative operation gives wrong results",
        ("allreduce",),
        via=Delivery.ENVIRONMENT,
        unless=Promise.COMMUTATIVE,
    ),
    Fault(
        "a call crashes in a program that spawns ranks or connects to others",
        ("bcast", "allreduce"),
        when={"tree_type": (WAVE,)},
        via=Delivery.ENVIRONMENT,
        unless=Promise.NO_SPAWN,
    ),
    # It takes another world's ranks for its own, so that the two sides build different trees.
    Fault(
        "a call can hang in a program that spawns ranks or connects to others",
        ("bcast", "allreduce"),
        when={"tree_type": ("topology_aware", "topology_aware_k")},
        versions=((4, 3),),
        via=Delivery.ENVIRONMENT,
        unless=Promise.NO_SPAWN,
    ),
)


def faults_of(
    candidate: Candidate, version: Version, via: Delivery, promises: Collection[Promise] = ()
) -> list[Fault]:
    return [
        fault
        for fault in KNOWN_FAULTS
        if version in fault.versions
        and via in fault.via
        and fault.unless not in promises
        and fault.strikes(candidate)
    ]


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


def deliveries_of(candidate: Candidate) -> Delivery:
    """The ways to make MPICH run it, known faults aside. No file can choose a topology tree."""
    by_cvars = Delivery.ENVIRONMENT | Delivery.PRELOAD
    return by_cvars if needs_coordinates(candidate) else by_cvars | Delivery.FILE


def needs_coordinates(candidate: Candidate) -> bool:
    """Whether this is a topology tree, which MPICH builds from the coordinates file."""
    return candidate.get("tree_type") in TOPOLOGY_TREE_TYPES


def builds_by_allgather(candidate: Candidate) -> bool:
    """Whether MPICH blocks on all ranks each time it builds this tree."""
    return candidate.get("tree_type") == "topology_aware_k" and candidate.number("k") > 2


def wave_latencies(candidate: Candidate) -> dict[str, int]:
    return {name: int(value) for name, value in candidate.params if name in WAVE_DEFAULTS}
