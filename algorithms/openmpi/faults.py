"""Lists how a rule can break a correct program, since it sees neither operation nor datatype."""

from collections.abc import Collection
from dataclasses import dataclass

from algorithms.candidate import Candidate
from algorithms.mpich.faults import Promise
from algorithms.openmpi.catalog import SEGSIZE, algorithm_of

# Some ranks' rules are chosen by arguments that MPI lets them leave at 0.
SIZED_BY_IGNORED_ARGUMENTS = ("gather", "scatter")
ONLY_FOR_TWO_RANKS = "two_proc"


@dataclass(frozen=True)
class Fault:
    effect: str
    unless: Promise


REORDERS = Fault("non-commutative operations give wrong results", Promise.COMMUTATIVE)
COUNTS_ELEMENTS = Fault(
    "a call whose ranks use datatypes of different sizes can abort, hang or give wrong data",
    Promise.SAME_DATATYPE,
)
# Once a file names the collective, tuned reads that datatype on every communicator.
READS_IGNORED_TYPE = Fault(
    "a gather or scatter crashes if a rank passes an invalid send datatype where MPI ignores it",
    Promise.SAME_DATATYPE,
)

_REORDERING = {
    "allreduce": ("ring", "segmented_ring"),
    "reduce": ("chain", "pipeline", "binary", "binomial"),
    "reduce_scatter": ("recursive_halving", "ring"),
}
_SPLITTING_BCASTS = ("split_binary_tree", "scatter_allgather", "scatter_allgather_ring")


def fault_of(candidate: Candidate) -> Fault | None:
    collective, name = candidate.collective, candidate.algorithm
    if name in _REORDERING.get(collective, ()):
        return REORDERS
    # Each rank cuts the buffer by its own count of elements.
    if collective in ("bcast", "gather") and (candidate.get(SEGSIZE) or name in _SPLITTING_BCASTS):
        return COUNTS_ELEMENTS
    # Each rank finds its rule by the receive counts times the size of its own send type.
    if collective == "allgatherv" and algorithm_of(candidate):
        return COUNTS_ELEMENTS
    if collective in SIZED_BY_IGNORED_ARGUMENTS and algorithm_of(candidate):
        return READS_IGNORED_TYPE
    return None


def is_safe(candidate: Candidate, promises: Collection[Promise]) -> bool:
    fault = fault_of(candidate)
    return not fault or fault.unless in promises
