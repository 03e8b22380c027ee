"""Every leaf that MPICH accepts at each layer, with its parameters and preconditions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from algorithms.candidate import Candidate, Value
from algorithms.mpich.catalog import (
    ALGORITHMS,
    SUPPORTED_VERSIONS,
    WAVE_DEFAULTS,
    Delivery,
    Fault,
    Needs,
    Version,
    faults_of,
)
from algorithms.mpich.layers import COMPOSITIONS
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import ALL_COLLECTIVES, Fact
from tuning_json.mpich.conditions import condition
from tuning_json.mpich.regions import Test


@dataclass(frozen=True)
class Leaf:
    name: str  # MPICH's full name
    params: tuple[tuple[str, Value], ...] = ()


@dataclass(frozen=True)
class Guard:
    """A precondition, and the test in a tree that ensures it."""

    needs: str
    key: str
    holds: bool = True

    def test(self, version: Version) -> Test:
        return condition(self.key, version), self.holds

    def is_met(self, facts: dict[Fact, object], version: Version) -> bool:
        return condition(self.key, version).holds(facts) == self.holds


@dataclass(frozen=True)
class LeafKind:
    name: str
    collective: str
    scope: str = "intra"  # or inter, or allcomm for both
    minimums: Mapping[str, int] = field(default_factory=dict)  # by parameter
    guards: tuple[Guard, ...] = ()
    unread: tuple[str, ...] = ()  # parameters that it uses, but MPICH never takes from a file
    since: Version = SUPPORTED_VERSIONS[0]

    def known_faults(self, leaf: Leaf, version: Version) -> list[Fault]:
        algorithm = self.name.removeprefix(f"MPIR_{self.collective.capitalize()}_intra_")
        return faults_of(Candidate(self.collective, algorithm, leaf.params), version, Delivery.FILE)


GUARDS = {
    need: Guard(need.value, key, holds)
    for need, key, holds in (
        (Needs.COMMUTATIVE, "is_commutative=yes", True),
        (Needs.BUILT_IN_OP, "is_op_built_in=yes", True),
        (Needs.COUNT_AT_LEAST_POW2, "count<pow2", False),
        (Needs.PARENT_COMM, "comm_hierarchy=parent", True),
        (Needs.ONE_NODE, "comm_size=node_comm_size", True),
        (Needs.SINGLE_THREADED, "is_multi_threaded=no", True),
    )
}
_GUARD_WORDS = {
    "commutative": GUARDS[Needs.COMMUTATIVE],
    "built_in": GUARDS[Needs.BUILT_IN_OP],
    "long": GUARDS[Needs.COUNT_AT_LEAST_POW2],
    "parent": GUARDS[Needs.PARENT_COMM],
    "pow2": Guard("a rank count that is a power of two", "comm_size=pow2"),
    "in_place": Guard("MPI_IN_PLACE", "is_sendbuf_inplace=yes"),
    "two_buffers": Guard("a send buffer other than MPI_IN_PLACE", "is_sendbuf_inplace=no"),
    "consecutive": Guard("nodes filled in rank order", "is_node_consecutive=yes"),
    "regular": Guard("blocks of equal size", "is_block_regular=yes"),
}

# What the catalogue does not hold, by collective and scope. After an algorithm's name come its
# preconditions (+), its parameters, and the parameters that MPICH fails to read from a file (!).
_LINEAR = "sched_linear, tsp_linear"
_UNTUNED = {
    "allgather intra": "brucks, k_brucks k, recursive_doubling +pow2, ring, "
    "recexch_doubling k single_phase_recv, recexch_halving k single_phase_recv",
    "allgather inter": "local_gather_remote_bcast",
    "allgatherv intra": "brucks, recursive_doubling +pow2, ring",
    "allgatherv inter": "remote_gather_local_bcast",
    "allreduce inter": "reduce_exchange_bcast",
    "alltoall intra": "brucks +two_buffers, k_brucks +two_buffers k, pairwise +two_buffers, "
    "pairwise_sendrecv_replace +in_place, scattered +two_buffers",
    "alltoall inter": "pairwise_exchange",
    "alltoallv intra": "pairwise_sendrecv_replace +in_place, scattered +two_buffers",
    "alltoallv inter": "pairwise_exchange",
    "alltoallw intra": "pairwise_sendrecv_replace +in_place, scattered +two_buffers",
    "alltoallw inter": "pairwise_exchange",
    "barrier intra": "k_dissemination k, recexch k !single_phase_recv, smp +parent",
    "barrier inter": "bcast",
    "bcast inter": "remote_send_local_bcast",
    "exscan intra": "recursive_doubling",
    "gather intra": "binomial",
    "gather inter": "linear, local_gather_remote_send",
    "gatherv allcomm": "linear",
    "reduce inter": "local_reduce_remote_send",
    "reduce_scatter intra": "noncommutative +pow2 +regular, pairwise +commutative, "
    "recursive_doubling, recursive_halving +commutative",
    "reduce_scatter inter": "remote_reduce_local_scatter",
    "reduce_scatter_block intra": "noncommutative +pow2, pairwise +commutative, "
    "recursive_doubling, recursive_halving +commutative",
    "reduce_scatter_block inter": "remote_reduce_local_scatter",
    "scan intra": "recursive_doubling, smp +consecutive",
    "scatter intra": "binomial",
    "scatter inter": "linear, remote_send_local_scatter",
    "scatterv allcomm": "linear",
    "iallgather intra": "sched_brucks, sched_recursive_doubling +pow2, sched_ring, tsp_brucks !k, "
    "tsp_recexch_doubling !k, tsp_recexch_halving !k, tsp_ring",
    "iallgather inter": "sched_local_gather_remote_bcast",
    "iallgatherv intra": "sched_brucks, sched_recursive_doubling +pow2, sched_ring, tsp_brucks !k, "
    "tsp_recexch_doubling !k, tsp_recexch_halving !k, tsp_ring",
    "iallgatherv inter": "sched_remote_gather_local_bcast",
    "iallreduce intra": "sched_naive, sched_recursive_doubling, sched_smp +commutative +parent, "
    "sched_reduce_scatter_allgather +built_in +long, tsp_recexch_single_buffer k, "
    "tsp_recexch_multiple_buffer k, tsp_recexch_reduce_scatter_recexch_allgatherv +commutative k, "
    "tsp_ring +commutative, tsp_tree tree_type k chunk_size buffer_per_child",
    "iallreduce inter": "sched_remote_reduce_local_bcast",
    "ialltoall intra": "sched_brucks +two_buffers, sched_inplace +in_place, "
    "sched_pairwise +two_buffers, sched_permuted_sendrecv +two_buffers, "
    "tsp_brucks !k !buffer_per_phase, tsp_ring, tsp_scattered !batch_size !bblock",
    "ialltoall inter": "sched_pairwise_exchange",
    "ialltoallv intra": "sched_blocked +two_buffers, sched_inplace +in_place, "
    "tsp_blocked +two_buffers !bblock, tsp_inplace +in_place, "
    "tsp_scattered +two_buffers !batch_size !bblock",
    "ialltoallv inter": "sched_pairwise_exchange",
    "ialltoallw intra": "sched_blocked +two_buffers, sched_inplace +in_place, "
    "tsp_blocked +two_buffers !bblock, tsp_inplace +in_place",
    "ialltoallw inter": "sched_pairwise_exchange",
    "ibarrier intra": "sched_recursive_doubling, tsp_k_dissem !k, tsp_recexch !k",
    "ibarrier inter": "sched_bcast",
    "ibcast intra": "sched_binomial, sched_scatter_recursive_doubling_allgather +pow2, "
    "sched_scatter_ring_allgather, sched_smp +parent, tsp_ring chunk_size, "
    "tsp_scatterv_recexch_allgatherv scatterv_k allgatherv_k, tsp_tree tree_type k chunk_size",
    "ibcast inter": "sched_flat",
    "iexscan intra": "sched_recursive_doubling",
    "igather intra": "sched_binomial, tsp_tree !k",
    "igather inter": "sched_long, sched_short",
    "igatherv allcomm": _LINEAR,
    "ineighbor_allgather allcomm": _LINEAR,
    "ineighbor_allgatherv allcomm": _LINEAR,
    "ineighbor_alltoall allcomm": _LINEAR,
    "ineighbor_alltoallv allcomm": _LINEAR,
    "ineighbor_alltoallw allcomm": _LINEAR,
    "ireduce inter": "sched_local_reduce_remote_send",
    "ireduce_scatter intra": "sched_noncommutative +pow2 +regular, sched_pairwise +commutative, "
    "sched_recursive_doubling, sched_recursive_halving +commutative, tsp_recexch +commutative !k",
    "ireduce_scatter inter": "sched_remote_reduce_local_scatterv",
    "ireduce_scatter_block intra": "sched_noncommutative +pow2, sched_pairwise +commutative, "
    "sched_recursive_doubling, sched_recursive_halving +commutative, tsp_recexch +commutative !k",
    "ireduce_scatter_block inter": "sched_remote_reduce_local_scatterv",
    "iscan intra": "sched_recursive_doubling, sched_smp, tsp_recursive_doubling",
    "iscatter intra": "sched_binomial, tsp_tree !k",
    "iscatter inter": "sched_linear, sched_remote_send_local_scatter",
    "iscatterv allcomm": _LINEAR,
}
_UNTUNED_COMPOSITIONS = {
    "allgather": "alpha, beta",
    "alltoall": "alpha, beta",
    "barrier": "alpha +parent, beta",
    "scan": "alpha +consecutive, beta",
    "allgatherv": "alpha",
    "alltoallv": "alpha",
    "alltoallw": "alpha",
    "exscan": "alpha",
    "gather": "alpha",
    "gatherv": "alpha",
    "reduce_scatter": "alpha",
    "reduce_scatter_block": "alpha",
    "scatter": "alpha",
    "scatterv": "alpha",
}
GPU_LIBRARY = "MPIR_Allreduce_intra_ccl"
IREDUCE_RING = "MPIR_Ireduce_intra_tsp_ring"


def leaf_prefix(layer: Layer) -> str:
    return "composition=" if layer is Layer.CH4 else "algorithm="


def release_gather(collective: str) -> str:
    return f"MPIDI_POSIX_mpi_{collective}_release_gather"


def handover(collective: str) -> str:
    """The leaf that passes a blocking collective to its non-blocking twin."""
    return f"MPIR_{collective.capitalize()}_allcomm_nb"


@cache
def leaf_kinds(layer: Layer, version: Version) -> dict[str, LeafKind]:
    listed = {Layer.MPIR: _algorithms, Layer.CH4: _compositions, Layer.POSIX: _shared_memory}
    return {kind.name: kind for kind in listed[layer]() if kind.since <= version}


def _algorithms() -> Iterator[LeafKind]:
    for collective in ALL_COLLECTIVES:
        if f"i{collective}" in ALL_COLLECTIVES:
            yield LeafKind(handover(collective), collective, "allcomm")
    for heading, listing in _UNTUNED.items():
        collective, scope = heading.split()
        yield from _listed(f"MPIR_{collective.capitalize()}_{scope}_", collective, scope, listing)
    yield LeafKind(GPU_LIBRARY, "allreduce", minimums={"ccl": 0}, since=(5, 0))
    for algorithm in ALGORITHMS:
        if algorithm.name == "nb":
            continue
        # MPICH stores this one ring's chunk size in another algorithm's field.
        unread = ("chunk_size",) if algorithm.json_name == IREDUCE_RING else ()
        minimums = {p.name: p.minimum for p in algorithm.parameters if p.name not in unread}
        yield LeafKind(
            algorithm.json_name,
            algorithm.collective,
            minimums=minimums | dict.fromkeys(WAVE_DEFAULTS if algorithm.wave_in_leaf else (), 1),
            guards=tuple(GUARDS[need] for need in algorithm.needs),
            unread=unread,
            since=algorithm.since,
        )


def _compositions() -> Iterator[LeafKind]:
    for collective, listing in _UNTUNED_COMPOSITIONS.items():
        prefix = f"MPIDI_{collective.capitalize()}_intra_composition_"
        yield from _listed(prefix, collective, "intra", listing)
    for composition in COMPOSITIONS:
        guards = tuple(GUARDS[need] for need in composition.needs)
        yield LeafKind(composition.json_name, composition.collective, guards=guards)


def _shared_memory() -> Iterator[LeafKind]:
    yield LeafKind("MPIDI_POSIX_mpi_bcast_ipc_read", "bcast", "allcomm")
    for collective in ("allreduce", "barrier", "bcast", "reduce"):
        guards = [GUARDS[Needs.SINGLE_THREADED]]
        if collective.endswith("reduce"):
            guards.append(GUARDS[Needs.COMMUTATIVE])
        yield LeafKind(release_gather(collective), collective, "allcomm", guards=tuple(guards))


def _listed(prefix: str, collective: str, scope: str, listing: str) -> Iterator[LeafKind]:
    for name, *words in map(str.split, listing.split(",")):
        radix_minimum = 1 if "tree_type" in words else 2
        minimums = {"chunk_size": -1} | dict.fromkeys(
            ("k", "scatterv_k", "allgatherv_k"), radix_minimum
        )
        yield LeafKind(
            prefix + name,
            collective,
            scope,
            minimums={word: minimums.get(word, 0) for word in words if word[0] not in "+!"},
            guards=tuple(_GUARD_WORDS[word[1:]] for word in words if word[0] == "+"),
            unread=tuple(word[1:] for word in words if word[0] == "!"),
        )
