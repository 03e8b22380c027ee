"""Lists the ways to make a collective of the library's own other collectives.

None of them should win on a well-tuned library, so one that does shows a cliff. They follow the
performance guidelines of Sascha Hunold and Alexandra Carpen-Amarie. The selector runs them, from
benchmarks/preload/selector/compositions.c.
"""

from collections.abc import Iterator

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.hierarchical.entries import flaws_in, is_hierarchical
from algorithms.mpich.terms import INT_MAX, element_bytes

_PREFIX = "by_"
COMPOSITIONS = {  # by collective; a name lists the calls that it makes
    "allreduce": ("by_reduce+bcast", "by_reduce_scatter_block+allgather"),
    "reduce": ("by_allreduce", "by_reduce_scatter_block+gather"),
    "bcast": ("by_scatter+allgather",),
    "allgather": ("by_gather+bcast", "by_allgatherv"),
    "reduce_scatter_block": ("by_allreduce", "by_reduce+scatter", "by_reduce_scatter"),
    "reduce_scatter": ("by_allreduce",),
    "gather": ("by_allgather",),
    "scatter": ("by_bcast",),
}
_EVERY_NAME = {name for names in COMPOSITIONS.values() for name in names}
# These give every rank a buffer that only the root of the call itself has.
_ROOTS_BUFFER_EVERYWHERE = ("gather", "scatter")
_MOST_ROOTS_BUFFER_BYTES = 16 << 20


def is_composition(candidate: Candidate) -> bool:
    return candidate.algorithm in _EVERY_NAME


def is_selectors(candidate: Candidate) -> bool:
    """Say whether the selector runs this on any library: a composition, or an algorithm of ours."""
    return is_composition(candidate) or is_hierarchical(candidate)


def compositions_of(collective: str, ranks: int, size_bytes: int) -> list[Candidate]:
    """Return the compositions that the selector would run for this call."""
    most_bytes = _MOST_ROOTS_BUFFER_BYTES if collective in _ROOTS_BUFFER_EVERYWHERE else INT_MAX
    if ranks == 1 or not 0 < COLLECTIVES[collective].buffer_bytes(size_bytes, ranks) <= most_bytes:
        return []
    named = (Candidate(collective, name) for name in COMPOSITIONS.get(collective, ()))
    return [
        each for each in named if parts_of(each, ranks, size_bytes) != [(collective, size_bytes)]
    ]


def parts_of(candidate: Candidate, ranks: int, size_bytes: int) -> list[tuple[str, int]]:
    """Return the collective and size of each call that a composition makes; none for others.

    Where it cuts a message into a block for each rank, the collective itself takes what is left.
    """
    if not is_composition(candidate):
        return []
    names = candidate.algorithm.removeprefix(_PREFIX).split("+")
    whole_bytes = COLLECTIVES[candidate.collective].buffer_bytes(size_bytes, ranks)
    left_bytes = 0
    if not _has_blocks(candidate.collective) and _has_blocks(names[0]):
        unit_bytes = element_bytes(size_bytes) if COLLECTIVES[names[0]].reduces else 1
        left_bytes = whole_bytes % (ranks * unit_bytes)
    shared_bytes = whole_bytes - left_bytes
    parts = [(name, shared_bytes // (ranks if _has_blocks(name) else 1)) for name in names]
    return [part for part in (*parts, (candidate.collective, left_bytes)) if part[1]]


def flaws_in_selectors(candidate: Candidate) -> Iterator[str]:
    """Yield what shows that no search made this candidate of the selector's."""
    if not is_composition(candidate):
        yield from flaws_in(candidate)
    elif candidate.algorithm not in COMPOSITIONS.get(candidate.collective, ()) or candidate.params:
        yield f"'{candidate}' is no composition of {candidate.collective}"


def _has_blocks(collective: str) -> bool:
    return COLLECTIVES[collective].scatters or COLLECTIVES[collective].gathers
