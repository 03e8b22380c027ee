"""Declares every leaf that MPICH accepts in a tuning file.

The search takes a tuned collective's leaves in this order, once their parameters have values.
"""

from algorithms.mpich.leaf_kinds import Algorithm, Composition, Needs, Parameter, SharedMemory
from algorithms.mpich.terms import TREE_TYPES

_COMMUTATIVE = (Needs.COMMUTATIVE,)
_PARENT = (Needs.PARENT_COMM,)
_BY_NODE = (Needs.COMMUTATIVE, Needs.PARENT_COMM)
_HALVING = (Needs.BUILT_IN_OP, Needs.COUNT_AT_LEAST_POW2)
_POW2 = (Needs.POW2_RANKS,)
_IN_PLACE = (Needs.IN_PLACE,)
_TWO_BUFFERS = (Needs.NOT_IN_PLACE,)
_ONE_THREAD = (Needs.SINGLE_THREADED,)

_RADIXES = (2, 3, 4, 8, 16, 32)
_CHUNKS = (0, 8192, 32768, 131072, 524288)  # 0 sends the message whole


def _radix(cvar: str) -> Parameter:
    return Parameter("k", cvar, _RADIXES, minimum=2)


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
    _radix("ALLREDUCE_RECEXCH_KVAL"),
    Parameter("single_phase_recv", "ALLREDUCE_RECEXCH_SINGLE_PHASE_RECV", (0, 1)),
)
_MULTIPLYING = (_radix("ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL"),)
_IREDUCE_RING = (
    Parameter("chunk_size", "IREDUCE_RING_CHUNK_SIZE", _CHUNKS, minimum=-1),
    Parameter("buffer_per_child", "IREDUCE_TREE_BUFFER_PER_CHILD", (0, 1)),
)
_ALLGATHER_EXCHANGE = (
    _radix("ALLGATHER_RECEXCH_KVAL"),
    Parameter("single_phase_recv", "ALLGATHER_RECEXCH_SINGLE_PHASE_RECV", (0, 1)),
)
_IALLREDUCE_K = _radix("IALLREDUCE_RECEXCH_KVAL")
_IBCAST_RING = (Parameter("chunk_size", "IBCAST_RING_CHUNK_SIZE", _CHUNKS, minimum=-1),)
_IBCAST_TREE = (
    *_tree("IBCAST"),
    Parameter("chunk_size", "IBCAST_TREE_PIPELINE_CHUNK_SIZE", _CHUNKS, minimum=-1),
)
_TWO_RADIXES = (Parameter("scatterv_k", minimum=2), Parameter("allgatherv_k", minimum=2))


def _each(
    collectives: list[str],
    names: list[str],
    *parameters: Parameter,
    needs: tuple[Needs, ...] = (),
    unread: tuple[str, ...] = (),
) -> list[Algorithm]:
    """Return an entry for each of these algorithms in each of these collectives."""
    return [Algorithm(c, n, parameters, needs, unread=unread) for c in collectives for n in names]


_ALLGATHERS, _IALLGATHERS = ["allgather", "allgatherv"], ["iallgather", "iallgatherv"]
_ALLTOALLS = ["alltoall", "alltoallv", "alltoallw"]
_IALLTOALLVW = ["ialltoallv", "ialltoallw"]
_REDUCE_SCATTERS = ["reduce_scatter", "reduce_scatter_block"]
_IREDUCE_SCATTERS = ["ireduce_scatter", "ireduce_scatter_block"]

_INTRA = (
    Algorithm("bcast", "binomial"),
    Algorithm("bcast", "scatter_recursive_doubling_allgather"),
    Algorithm("bcast", "scatter_ring_allgather"),
    Algorithm("bcast", "smp", needs=_PARENT),
    # It looks its leaf up by a wrong size where a datatype has gaps, so its wave may not vary.
    Algorithm("bcast", "tree", _BCAST_TREE, wave_in_leaf=True),
    Algorithm("bcast", "pipelined_tree", _BCAST_PIPELINE),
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
    Algorithm("allreduce", "ccl", (Parameter("ccl"),), since=(5, 0)),
    Algorithm("reduce", "binomial"),
    Algorithm("reduce", "reduce_scatter_gather", needs=_HALVING),
    Algorithm("reduce", "smp", needs=_BY_NODE),
    Algorithm("ireduce", "sched_binomial"),
    Algorithm("ireduce", "sched_reduce_scatter_gather", needs=_HALVING),
    Algorithm("ireduce", "sched_smp", needs=_BY_NODE),
    Algorithm("ireduce", "tsp_tree", _reduction_tree("IREDUCE"), _COMMUTATIVE, wave_in_leaf=True),
    Algorithm("ireduce", "tsp_ring", _IREDUCE_RING, _COMMUTATIVE, unread=("chunk_size",)),
    *_each(_ALLGATHERS, ["brucks", "ring"]),
    *_each(_ALLGATHERS, ["recursive_doubling"], needs=_POW2),
    Algorithm("allgather", "k_brucks", (_radix("ALLGATHER_BRUCKS_KVAL"),)),
    Algorithm("allgather", "recexch_doubling", _ALLGATHER_EXCHANGE),
    Algorithm("allgather", "recexch_halving", _ALLGATHER_EXCHANGE),
    *_each(["alltoall"], ["brucks", "pairwise"], needs=_TWO_BUFFERS),
    Algorithm("alltoall", "k_brucks", (_radix("ALLTOALL_BRUCKS_KVAL"),), _TWO_BUFFERS),
    *_each(_ALLTOALLS, ["scattered"], needs=_TWO_BUFFERS),
    *_each(_ALLTOALLS, ["pairwise_sendrecv_replace"], needs=_IN_PLACE),
    Algorithm("barrier", "k_dissemination", (_radix("BARRIER_DISSEM_KVAL"),)),
    Algorithm(
        "barrier", "recexch", (_radix("BARRIER_RECEXCH_KVAL"),), unread=("single_phase_recv",)
    ),
    Algorithm("barrier", "smp", needs=_PARENT),
    *_each(["gather", "scatter"], ["binomial"]),
    *_each([*_REDUCE_SCATTERS, "scan", "exscan"], ["recursive_doubling"]),
    *_each(_REDUCE_SCATTERS, ["pairwise", "recursive_halving"], needs=_COMMUTATIVE),
    Algorithm("reduce_scatter", "noncommutative", needs=(*_POW2, Needs.EQUAL_BLOCKS)),
    Algorithm("reduce_scatter_block", "noncommutative", needs=_POW2),
    Algorithm("scan", "smp", needs=(Needs.NODES_IN_ORDER,)),
    *_each(_IALLGATHERS, ["sched_brucks", "sched_ring", "tsp_ring"]),
    *_each(_IALLGATHERS, ["sched_recursive_doubling"], needs=_POW2),
    *_each(_IALLGATHERS, ["tsp_brucks"], unread=("k",)),
    *_each(_IALLGATHERS, ["tsp_recexch_doubling", "tsp_recexch_halving"], unread=("k",)),
    *_each(["iallreduce"], ["sched_naive", "sched_recursive_doubling"]),
    Algorithm("iallreduce", "sched_smp", needs=_BY_NODE),
    Algorithm("iallreduce", "sched_reduce_scatter_allgather", needs=_HALVING),
    *_each(
        ["iallreduce"], ["tsp_recexch_single_buffer", "tsp_recexch_multiple_buffer"], _IALLREDUCE_K
    ),
    Algorithm(
        "iallreduce",
        "tsp_recexch_reduce_scatter_recexch_allgatherv",
        (_IALLREDUCE_K,),
        _COMMUTATIVE,
    ),
    Algorithm("iallreduce", "tsp_ring", needs=_COMMUTATIVE),
    Algorithm("iallreduce", "tsp_tree", _reduction_tree("IALLREDUCE")),
    *_each(["ialltoall"], ["sched_brucks", "sched_pairwise"], needs=_TWO_BUFFERS),
    Algorithm("ialltoall", "sched_permuted_sendrecv", needs=_TWO_BUFFERS),
    Algorithm("ialltoall", "sched_inplace", needs=_IN_PLACE),
    Algorithm("ialltoall", "tsp_brucks", unread=("k", "buffer_per_phase")),
    Algorithm("ialltoall", "tsp_ring"),
    Algorithm("ialltoall", "tsp_scattered", unread=("batch_size", "bblock")),
    Algorithm("ialltoallv", "tsp_scattered", needs=_TWO_BUFFERS, unread=("batch_size", "bblock")),
    *_each(_IALLTOALLVW, ["sched_blocked"], needs=_TWO_BUFFERS),
    *_each(_IALLTOALLVW, ["tsp_blocked"], needs=_TWO_BUFFERS, unread=("bblock",)),
    *_each(_IALLTOALLVW, ["sched_inplace", "tsp_inplace"], needs=_IN_PLACE),
    *_each(["ibarrier", "iscan", "iexscan", *_IREDUCE_SCATTERS], ["sched_recursive_doubling"]),
    *_each(["ibarrier"], ["tsp_k_dissem", "tsp_recexch"], unread=("k",)),
    *_each(["ibcast"], ["sched_binomial", "sched_scatter_ring_allgather"]),
    Algorithm("ibcast", "sched_scatter_recursive_doubling_allgather", needs=_POW2),
    Algorithm("ibcast", "sched_smp", needs=_PARENT),
    Algorithm("ibcast", "tsp_ring", _IBCAST_RING),
    Algorithm("ibcast", "tsp_scatterv_recexch_allgatherv", _TWO_RADIXES),
    Algorithm("ibcast", "tsp_tree", _IBCAST_TREE),
    *_each(["igather", "iscatter"], ["sched_binomial"]),
    *_each(["igather", "iscatter"], ["tsp_tree"], unread=("k",)),
    *_each(_IREDUCE_SCATTERS, ["sched_pairwise", "sched_recursive_halving"], needs=_COMMUTATIVE),
    *_each(_IREDUCE_SCATTERS, ["tsp_recexch"], needs=_COMMUTATIVE, unread=("k",)),
    Algorithm("ireduce_scatter", "sched_noncommutative", needs=(*_POW2, Needs.EQUAL_BLOCKS)),
    Algorithm("ireduce_scatter_block", "sched_noncommutative", needs=_POW2),
    *_each(["iscan"], ["sched_smp", "tsp_recursive_doubling"]),
)

# These two have no parameters or preconditions, so they list the collectives of each name.
_INTER = {
    "bcast": ["barrier"],
    "linear": ["gather", "scatter"],
    "local_gather_remote_bcast": ["allgather"],
    "local_gather_remote_send": ["gather"],
    "local_reduce_remote_send": ["reduce"],
    "pairwise_exchange": _ALLTOALLS,
    "reduce_exchange_bcast": ["allreduce"],
    "remote_gather_local_bcast": ["allgatherv"],
    "remote_reduce_local_scatter": _REDUCE_SCATTERS,
    "remote_send_local_bcast": ["bcast"],
    "remote_send_local_scatter": ["scatter"],
    "sched_bcast": ["ibarrier"],
    "sched_flat": ["ibcast"],
    "sched_linear": ["iscatter"],
    "sched_local_gather_remote_bcast": ["iallgather"],
    "sched_local_reduce_remote_send": ["ireduce"],
    "sched_long": ["igather"],
    "sched_pairwise_exchange": ["ialltoall", *_IALLTOALLVW],
    "sched_remote_gather_local_bcast": ["iallgatherv"],
    "sched_remote_reduce_local_bcast": ["iallreduce"],
    "sched_remote_reduce_local_scatterv": _IREDUCE_SCATTERS,
    "sched_remote_send_local_scatter": ["iscatter"],
    "sched_short": ["igather"],
}
_LINEAR = ["igatherv", "iscatterv", *(f"ineighbor_{c}" for c in (*_ALLGATHERS, *_ALLTOALLS))]
_NONBLOCKING = {*_LINEAR, *(a.collective for a in _INTRA if a.collective.startswith("i"))}
_ALLCOMM = {
    "nb": sorted(name[1:] for name in _NONBLOCKING),  # hands a call to its non-blocking form
    "linear": ["gatherv", "scatterv"],
    "sched_linear": _LINEAR,
    "tsp_linear": _LINEAR,
}

ALGORITHMS = (
    *(Algorithm(c, name, scope="allcomm") for name, each in _ALLCOMM.items() for c in each),
    *(Algorithm(c, name, scope="inter") for name, each in _INTER.items() for c in each),
    *_INTRA,
)

_SPLIT = (Needs.PARENT_COMM, Needs.COMMUTATIVE)
_FLAT_ONLY = ["allgatherv", "alltoallv", "alltoallw", "exscan", *_REDUCE_SCATTERS]

COMPOSITIONS = (
    Composition("bcast", "alpha", needs=_PARENT, cvar_value=1, within_node=("bcast",)),
    Composition("bcast", "beta", needs=_PARENT, cvar_value=2, within_node=("bcast",)),
    Composition("bcast", "gamma", cvar_value=3),
    Composition("bcast", "delta", needs=_PARENT, cvar_value=4, within_node=("bcast",)),
    Composition("allreduce", "alpha", needs=_SPLIT, cvar_value=1, within_node=("reduce", "bcast")),
    Composition("allreduce", "beta", cvar_value=2),
    Composition(
        "allreduce", "gamma", needs=(Needs.ONE_NODE,), cvar_value=3, within_node=("allreduce",)
    ),
    Composition("reduce", "alpha", needs=_SPLIT, cvar_value=1, within_node=("reduce",)),
    Composition("reduce", "beta", needs=_SPLIT, cvar_value=2, within_node=("reduce",)),
    Composition("reduce", "gamma", cvar_value=3),
    Composition("allgather", "alpha", is_followed=False),
    Composition("alltoall", "alpha", is_followed=False),
    Composition("barrier", "alpha", needs=_PARENT, cvar_value=1, within_node=("barrier",)),
    Composition("barrier", "beta", cvar_value=2),
    Composition("scan", "alpha", needs=(Needs.NODES_IN_ORDER,), is_followed=False),
    *(Composition(c, "beta") for c in ("allgather", "alltoall", "scan")),
    *(Composition(c, "alpha") for c in (*_FLAT_ONLY, "gather", "gatherv", "scatter", "scatterv")),
)

SHARED_MEMORY = (
    SharedMemory("bcast", "ipc_read", scope="allcomm"),
    SharedMemory("bcast", "release_gather", needs=_ONE_THREAD, scope="allcomm"),
    SharedMemory("barrier", "release_gather", needs=_ONE_THREAD, scope="allcomm"),
    SharedMemory("reduce", "release_gather", needs=_ONE_THREAD + _COMMUTATIVE, scope="allcomm"),
    SharedMemory("allreduce", "release_gather", needs=_ONE_THREAD + _COMMUTATIVE, scope="allcomm"),
)
