"""The catalogue of our own algorithms: a mode for each level, a radix `k` and a chunk size."""

from collections.abc import Iterator
from enum import StrEnum

from algorithms.candidate import Candidate
from algorithms.mpich.terms import INT_MAX

LEVELS = "levels"  # the algorithm's name
# By `Level`, the parameter that says how its children combine. A merged level has none.
LEVEL_NAMES = ("node", "switch", "group", "top")


class Mode(StrEnum):
    """Each is known to the C by its first letter."""

    MERGE = "merge"  # the children count as those of the level above
    TREE = "tree"  # one child holds the data for all
    SPLIT = "split"  # every holder of every child takes an equal share
    EXCHANGE = "exchange"  # each child keeps a copy; then so must the levels above


Modes = tuple[Mode, ...]  # by level
MODES_OF = {
    "allreduce": (Mode.MERGE, Mode.TREE, Mode.SPLIT, Mode.EXCHANGE),
    "reduce": (Mode.MERGE, Mode.TREE, Mode.SPLIT),
    "bcast": (Mode.MERGE, Mode.TREE, Mode.SPLIT),
    "allgather": (Mode.MERGE, Mode.SPLIT),
    "reduce_scatter_block": (Mode.MERGE, Mode.SPLIT),
}


def is_hierarchical(candidate: Candidate) -> bool:
    return candidate.algorithm == LEVELS


def hierarchical(collective: str, modes: Modes, k: int, chunk_size: int = 0) -> Candidate:
    """`chunk_size` is of the message or of each block, and 0 for no pipeline."""
    named = {n: m.value for n, m in zip(LEVEL_NAMES, modes, strict=True) if m is not Mode.MERGE}
    return Candidate.of(collective, LEVELS, k=k, chunk_size=chunk_size, **named)


def modes_of(candidate: Candidate) -> Modes:
    return tuple(Mode(str(candidate.get(name) or Mode.MERGE)) for name in LEVEL_NAMES)


def describe(modes: Modes) -> str:
    """From the node upwards, without the merged levels."""
    named = zip(LEVEL_NAMES, modes, strict=True)
    return " ".join([LEVELS, *(f"{n}={mode}" for n, mode in named if mode is not Mode.MERGE)])


def spell(modes: Modes) -> str:
    return "".join(mode[0] for mode in modes)


def modes_spelt(letters: str) -> Modes:
    by_letter = {mode[0]: mode for mode in Mode}
    return tuple(by_letter[letter] for letter in letters)


def are_sound(modes: Modes) -> bool:
    used = [mode is Mode.EXCHANGE for mode in modes if mode is not Mode.MERGE]
    return modes[-1] is not Mode.MERGE and used == sorted(used)


def flaws_in(candidate: Candidate) -> Iterator[str]:
    """What shows that no search made this candidate. For use with `next`."""
    if candidate.collective not in MODES_OF:
        yield f"'{LEVELS}' is no algorithm of {candidate.collective}"
    params = dict(candidate.params)
    for name, least in (("k", 2), ("chunk_size", 0)):
        value = params.pop(name, None)
        if not isinstance(value, int) or not least <= value <= INT_MAX:
            yield f"{name} cannot be {value!r}"
    for name, value in params.items():
        if name not in LEVEL_NAMES or value not in MODES_OF[candidate.collective]:
            yield f"{name} cannot be {value!r}"
    if not are_sound(modes_of(candidate)):
        yield f"the modes of '{candidate}' do not fit together"
