"""Lists Open MPI's candidates that are worth timing for one call."""

from collections.abc import Iterator
from itertools import product

from algorithms.candidate import Candidate
from algorithms.collectives import takes_one_choice
from algorithms.mpich.terms import Version
from algorithms.openmpi.builtin import builtin_choice
from algorithms.openmpi.catalog import (
    FANOUT,
    FLAT_TUNED,
    HAN_COLLECTIVES,
    HAN_SIMPLE,
    SEGSIZE,
    TUNED,
)
from algorithms.openmpi.fallbacks import unsuited_sizes
from algorithms.openmpi.faults import ONLY_FOR_TWO_RANKS
from topology.placement import Shape

# A fan-out of 1 is the pipeline. 32 KiB is the largest that stays below TCP's eager limit.
_VALUES = {FANOUT: (2, 4, 8, 16, 32), SEGSIZE: (0, 1024, 8192, 32_768, 131_072, 1 << 20)}
_MOST_SEGMENTS = 256
_ALWAYS_SIMPLE = ("barrier", "gather")  # HAN's own choice for these


def is_under_han(collective: str, shape: Shape, han_outranks_tuned: bool) -> bool:
    return han_outranks_tuned and collective in HAN_COLLECTIVES and min(shape.nodes, shape.ppn) > 1


def candidates(
    collective: str,
    shape: Shape,
    size_bytes: int,
    version: Version,
    han_outranks_tuned: bool,
    ruled: Candidate | None = None,
) -> list[Candidate]:
    """Return the default, and all that run differently from it and each other, safe or not.

    `ruled` is what a site's own rules choose in place of the built-in choice.
    """
    found = [Candidate(collective)]
    if collective not in TUNED:
        return found
    if is_under_han(collective, shape, han_outranks_tuned):
        found.append(Candidate(collective, FLAT_TUNED))
        if collective not in _ALWAYS_SIMPLE:
            found.append(Candidate(collective, HAN_SIMPLE))
    if takes_one_choice(collective):  # each must be on offer at every size
        return [*found, *settings_of(collective, version)]
    usual = (
        ruled
        if ruled and not ruled.is_default
        else builtin_choice(collective, shape.ranks, size_bytes)
    )
    found += [
        candidate
        for candidate in settings_of(collective, version)
        if candidate != usual and _is_distinct(candidate, shape.ranks, size_bytes)
    ]
    return [c for c in found if not any(size_bytes in sizes for sizes in unsuited_sizes(c, shape))]


def settings_of(collective: str, version: Version) -> Iterator[Candidate]:
    for algorithm in TUNED[collective].algorithms:
        if algorithm.since <= version:
            for values in product(*(_VALUES[name] for name in algorithm.parameters)):
                params = dict(zip(algorithm.parameters, values, strict=True))
                yield Candidate.of(collective, algorithm.name, **params)


def _is_distinct(candidate: Candidate, ranks: int, size_bytes: int) -> bool:
    """Tell whether it sends other messages than a plainer setting does."""
    name, segment_bytes = candidate.algorithm, int(candidate.get(SEGSIZE) or 0)
    pieces = {"split_binary_tree": 2, "segmented_ring": ranks}.get(name, 1)
    if segment_bytes and not 1 < size_bytes / pieces / segment_bytes <= _MOST_SEGMENTS:
        return False
    if name == "chain":
        return candidate.number(FANOUT) < ranks
    if name == "split_binary_tree":
        return ranks > 2
    return name != ONLY_FOR_TWO_RANKS  # on two ranks, others send the same messages
