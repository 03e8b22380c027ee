"""Lists what goes wrong in MPICH although the preconditions hold, and the ways around it."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from algorithms.candidate import Candidate, Delivery, Value
from algorithms.collectives import collective
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import INT_MAX, SUPPORTED_VERSIONS, TOPOLOGY_TREE_TYPES, WAVE, Version

# The linter follows these through a tree, as they depend on which calls reach the leaf.
GPU_LIBRARY = "MPIR_Allreduce_intra_ccl"  # it sends calls on host memory back to its own leaf
KNOMIAL_IF_NON_COMMUTATIVE = "MPIR_Allreduce_intra_tree"  # whatever its tree_type
HARMLESS_WHEN_EMPTY = ("MPIR_Allreduce_intra_smp", Needs.PARENT_COMM)  # MPICH's tree relies on it

# Each rank works out the size of these from its own arguments, so a threshold can part them.
SIZED_BY_EACH_RANK = ("gather", "scatter", "alltoallv", "alltoallw")

# A file cannot give this ring its chunk size, but can name a tree with one child to each rank.
IREDUCE_RING, CHAIN_TREE = "MPIR_Ireduce_intra_tsp_ring", "MPIR_Ireduce_intra_tsp_tree"
CHAIN_PARAMS: dict[str, Value] = {"tree_type": "kary", "k": 1}


class Promise(Enum):
    """A user can promise these things about their programs. Each value is the flag that does so."""

    NO_SPAWN = "--assume-no-spawn"
    COMMUTATIVE = "--assume-commutative"
    CONTIGUOUS = "--assume-contiguous"
    SAME_DATATYPE = "--assume-same-datatype"


@dataclass(frozen=True)
class Fault:
    """A fault breaks a correct program, and no key of a tuning file can keep it away."""

    effect: str
    collectives: tuple[str, ...]
    algorithm: str | None = None  # None for all
    when: Mapping[str, Container[Value]] = field(default_factory=dict)  # by parameter
    versions: tuple[Version, ...] = SUPPORTED_VERSIONS
    via: tuple[Delivery, ...] = tuple(Delivery)
    unless: Promise | None = None
    is_latent: bool = False  # harmless in most programs, so that `tuner check` only warns
    is_usual_if_ordered: bool = False  # MPICH's own choice for non-commutative operations

    def applies_to(self, candidate: Candidate) -> bool:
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
    # These step through the result by the true extent, where that exceeds the extent.
    Fault(
        "the data is wrong where the receiving datatype interleaves, as a matrix's columns do",
        ("allgather",),
        "k_brucks",
        unless=Promise.CONTIGUOUS,
    ),
    *(
        Fault(
            "the data is wrong where the two datatypes differ in layout, or interleave",
            ("allgather",),
            name,
            unless=Promise.CONTIGUOUS,
        )
        for name in ("recexch_doubling", "recexch_halving")
    ),
    Fault(
        "the data is wrong for padded datatypes, such as MPI_DOUBLE_INT",
        ("reduce_scatter", "reduce_scatter_block"),
        "noncommutative",
        is_usual_if_ordered=True,
    ),
    Fault(
        "chunks do not match where ranks' datatypes differ in size, which aborts the call",
        ("ibcast",),
        when={"chunk_size": range(1, INT_MAX + 1)},
    ),
    Fault("some rank counts and roots abort", ("ibcast",), "tsp_scatterv_recexch_allgatherv"),
    Fault(
        "a topology tree aborts the call",
        ("iallreduce", "ibcast"),
        when={"tree_type": TOPOLOGY_TREE_TYPES},
        via=(Delivery.ENVIRONMENT, Delivery.PRELOAD),
    ),
    Fault(
        "building the tree blocks inside MPI_Ireduce, which can deadlock",
        ("ireduce",),
        when=_BY_ALLGATHER,
        via=(Delivery.ENVIRONMENT, Delivery.PRELOAD),
    ),
    Fault(
        "all ranks wait for an allgather whenever the root changes",
        ("bcast", "reduce"),
        when=_BY_ALLGATHER,
        via=(Delivery.ENVIRONMENT, Delivery.PRELOAD),
    ),
    Fault(
        "ireduce's trees abort on a communicator of one rank",
        ("reduce", "ireduce"),
        via=(Delivery.ENVIRONMENT,),
    ),
    Fault(
        "chunks cut interleaved datatypes wrongly",
        ("allreduce",),
        when={"chunk_size": range(1, INT_MAX + 1)},
        via=(Delivery.ENVIRONMENT,),
    ),
    Fault(
        "a non-commutative operation gives wrong results",
        ("allreduce",),
        via=(Delivery.ENVIRONMENT,),
        unless=Promise.COMMUTATIVE,
    ),
    Fault(
        "a call crashes in a program that spawns ranks or connects to others",
        ("bcast", "allreduce"),
        when={"tree_type": (WAVE,)},
        via=(Delivery.ENVIRONMENT,),
        unless=Promise.NO_SPAWN,
    ),
    # It takes another world's ranks for its own, so that the two sides build different trees.
    Fault(
        "a call can hang in a program that spawns ranks or connects to others",
        ("bcast", "allreduce"),
        when={"tree_type": ("topology_aware", "topology_aware_k")},
        versions=((4, 3),),
        via=(Delivery.ENVIRONMENT,),
        unless=Promise.NO_SPAWN,
    ),
)


def faults_of(
    candidate: Candidate, version: Version, via: Delivery, promises: Collection[Promise] = ()
) -> list[Fault]:
    """Return the known faults of a candidate that is delivered this way."""
    return [
        fault
        for fault in KNOWN_FAULTS
        if version[:2] in fault.versions
        and via in fault.via
        and fault.unless not in promises
        and fault.applies_to(candidate)
    ]


def as_preloaded(candidate: Candidate) -> Candidate:
    """Return what the selector forces for a candidate, so that all ranks build the same tree.

    Bcast's `tree` takes a wave's latencies from the tuning file, at a size that it gets wrong on
    ranks with a non-contiguous datatype. One chunk of `pipelined_tree` sends the same messages down
    the same tree, and reads only the CVARs.
    """
    kind = (candidate.collective, candidate.algorithm, candidate.get("tree_type"))
    if kind != ("bcast", "tree", WAVE):
        return candidate
    pipelined = replace(candidate, algorithm="pipelined_tree")
    return pipelined.with_params(chunk_size=0, recv_pre_posted=1)


def fewest_preloaded_nodes(candidate: Candidate) -> int:
    """Return the fewest nodes on which the selector may force this candidate.

    On one node, reduce also runs on the lone leader, where ireduce's trees abort.
    """
    return 2 if collective(candidate.collective).hands_over_to else 0


def needs_contiguous(candidate: Candidate) -> bool:
    return any(f.unless is Promise.CONTIGUOUS and f.applies_to(candidate) for f in KNOWN_FAULTS)
