"""Says which other algorithm coll/tuned runs when a call does not suit the chosen one.

Most go by the count of elements, but a rule sees only bytes. So a rule may take only those sizes
at which every built-in type has enough.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

from algorithms.candidate import Candidate
from algorithms.openmpi.builtin import builtin_steps
from algorithms.openmpi.catalog import FLAT_TUNED, HAN_SIMPLE, TUNED, segment_bytes
from topology.placement import Shape

# The sizes of the built-in pairs, and of MPI_C_LONG_DOUBLE_COMPLEX, which all others divide.
_WIDTHS = (6, 12, 20, 32)
_NO_LIMIT = 1 << 62
_LINEAR = ("linear", "basic_linear")
_FALLBACKS = {
    ("allgather", "recursive_doubling"): "bruck",
    ("allgather", "neighbor"): "ring",
    ("allgatherv", "neighbor"): "ring",
    ("allreduce", "ring"): "recursive_doubling",
    ("allreduce", "segmented_ring"): "ring",
    ("allreduce", "rabenseifner"): "basic_linear",
    ("bcast", "scatter_allgather"): "basic_linear",
    ("bcast", "scatter_allgather_ring"): "basic_linear",
    ("bcast", "split_binary_tree"): "chain",
    ("reduce", "rabenseifner"): "linear",
    ("reduce_scatter_block", "recursive_halving"): "basic_linear",
}
_ONLY_COMMUTATIVE = ("rabenseifner", "recursive_halving")


def fallbacks(
    candidate: Candidate, ranks: int, count: int, element_bytes: int, is_commutative: bool = True
) -> Iterator[Candidate]:
    """Yield each algorithm that the call is handed on to. The last one runs."""
    while name := _FALLBACKS.get((candidate.collective, candidate.algorithm)):
        is_refused = not is_commutative and candidate.algorithm in _ONLY_COMMUTATIVE
        if not is_refused and count >= _least_count(candidate, ranks, element_bytes):
            return
        tuned = TUNED[candidate.collective]
        candidate = tuned.candidate(tuned.number_of(name), segsize=segment_bytes(candidate))
        yield candidate


def unsuited_sizes(candidate: Candidate, shape: Shape) -> list[range]:
    """Return the sizes at which some built-in type would not get what was timed."""
    collective = candidate.collective
    if candidate.algorithm == FLAT_TUNED:
        return _linear_sizes(collective, shape.ranks)
    if (collective, candidate.algorithm) == ("allreduce", HAN_SIMPLE):
        return _linear_sizes(collective, shape.nodes)
    if (collective, candidate.algorithm) == ("allreduce", "nonoverlapping"):
        return _linear_sizes("bcast", shape.ranks)
    least_bytes = _least_bytes(candidate, shape.ranks)
    return [range(least_bytes)] if least_bytes else []


def _linear_sizes(collective: str, ranks: int) -> list[range]:
    """Return the sizes at which tuned's built-in choice can turn into a linear algorithm."""
    steps = builtin_steps(collective, ranks)
    found = (
        range(first, min(stop, _least_bytes(steps[first], ranks)))
        for first, stop in pairwise([*steps, _NO_LIMIT])
        if _FALLBACKS.get((collective, steps[first].algorithm)) in _LINEAR
    )
    return list(filter(None, found))


def _least_bytes(candidate: Candidate, ranks: int) -> int:
    return min(_NO_LIMIT, max(each * _least_count(candidate, ranks, each) for each in _WIDTHS))


def _least_count(candidate: Candidate, ranks: int, element_bytes: int) -> int:
    segment = segment_bytes(candidate) / element_bytes
    match candidate.collective, candidate.algorithm:
        case ("allreduce", "ring") | (_, "scatter_allgather" | "scatter_allgather_ring"):
            return ranks
        case _, "segmented_ring":
            return ranks * math.ceil(segment - 0.5) if segment >= 1 else _NO_LIMIT
        case _, "rabenseifner":
            return 1 << ranks.bit_length() - 1
        case _, "split_binary_tree":
            return 2 * max(1, math.ceil(segment))
        case "allgather", "recursive_doubling" if ranks.bit_count() > 1:
            return _NO_LIMIT
        case _, "neighbor" if ranks % 2:
            return _NO_LIMIT
    return 0
