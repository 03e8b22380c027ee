"""Times SMPI's copies of the libraries' algorithms."""

from collections.abc import Sequence

from algorithms.candidate import Candidate
from evaluation.simulated.machine import NETWORK, placement_of
from evaluation.simulated.smpi import Call, Outcome, Smpi

_SELECTORS = ("mpich", "ompi")  # each chooses as that library does
# By SMPI's name, how often an algorithm's data passes from rank to rank through all of them.
# Left out are ompi_split_bintree, NTSB and the mvapich2 and impi selectors, which hang or crash,
# and rab, whose sums take no time.
_LAPS: dict[str, dict[str, float]] = {
    "allreduce": {
        "rdb": 0,
        "rab_rdb": 0,
        "smp_rdb": 0,
        "smp_binomial": 0,
        "smp_rsag_rab": 0,
        "mvapich2_two_level": 0,
        "smp_rsag_lr": 0,
        "lr": 2,
        "ompi_ring_segmented": 2,
    },
    "bcast": {
        "binomial_tree": 0,
        "scatter_rdb_allgather": 0,
        "SMP_binomial": 0,
        "mvapich2_knomial_intra_node": 0,
        "scatter_LR_allgather": 1,
        "ompi_pipeline": 1,
    },
    "reduce": {
        "binomial": 0,
        "scatter_gather": 0,
        "mvapich2_knomial": 0,
        "mvapich2_two_level": 0,
        "ompi_binomial": 0,
        "ompi_binary": 0,
        "ompi_pipeline": 1,
    },
    "allgather": {
        "bruck": 0,
        "rdb": 0,
        "mvapich2_smp": 0,
        "ompi_neighborexchange": 0.5,
        "NTSLR": 1,
    },
    "reduce_scatter_block": {
        "ompi_basic_recursivehalving": 0,
        "ompi_butterfly": 0,
        "mpich_pair": 1,
        "ompi_ring": 1,
    },
    "gather": {"ompi_basic_linear": 0, "ompi_binomial": 0, "mvapich2_two_level": 0},
    "scatter": {"ompi_basic_linear": 0, "ompi_linear_nb": 0, "ompi_binomial": 0},
}


def time_stock(name: str, sizes: Sequence[int], smpi: Smpi) -> dict[int, dict[str, Outcome]]:
    """Time each algorithm at each size. Laps are slow to simulate, so only those that can win."""
    outcomes: dict[int, dict[str, Outcome]] = {size: {} for size in sizes}
    best_us = dict.fromkeys(sizes, float("inf"))
    placement = placement_of(smpi.shape)
    hops = (placement.level_between(rank - 1, rank) for rank in range(1, placement.ranks))
    lap_us = sum(NETWORK.links[level].latency_us - NETWORK.send_overhead_us for level in hops)
    for algorithm, laps in (dict.fromkeys(_SELECTORS, 0) | _LAPS[name]).items():
        calls = [Call(Candidate(name, algorithm), s) for s in sizes if laps * lap_us < best_us[s]]
        for call, outcome in smpi.time(calls).items():
            outcomes[call.size_bytes][algorithm] = outcome
            if not isinstance(outcome, str):
                best_us[call.size_bytes] = min(best_us[call.size_bytes], outcome)
    return outcomes
