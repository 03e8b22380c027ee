"""Lists our own algorithms and their parameters."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from algorithms.candidate import Candidate, Value
from algorithms.mpich.terms import INT_MAX

LEVELS = "levels"  # the algorithm that goes level by level
SHARED_LEVELS = "shared_levels"  # the same steps, with short messages through a node's memory
# By `Level`, the parameter that says how its children combine. A merged level has none.
LEVEL_NAMES = ("node", "switch", "group", "top")


class Mode(StrEnum):
    """How the children of one level combine. The C knows each mode by its first letter."""

    MERGE = "merge"  # the children count as those of the level above
    TREE = "tree"  # one child holds the data for all
    SPLIT = "split"  # every holder of every child takes an equal share
    EXCHANGE = "exchange"  # each child keeps a copy; then so must the levels above


Modes = tuple[Mode, ...]  # by level
MODES_OF = {  # in the order of the C's patterns
    "allreduce": (Mode.MERGE, Mode.TREE, Mode.SPLIT, Mode.EXCHANGE),
    "reduce": (Mode.MERGE, Mode.TREE, Mode.SPLIT),
    "bcast": (Mode.MERGE, Mode.TREE, Mode.SPLIT),
    "allgather": (Mode.MERGE, Mode.SPLIT),
    "reduce_scatter_block": (Mode.MERGE, Mode.SPLIT),
    "gather": (Mode.MERGE, Mode.TREE),
    "scatter": (Mode.MERGE, Mode.TREE),
}


class Entry(NamedTuple):
    """What one algorithm serves, and which parameters it has beside `chunk_size`."""

    collectives: tuple[str, ...]
    has_modes: bool = False
    radices: tuple[int, ...] = ()  # that a search offers, the main two first
    most_ranks: int = INT_MAX  # for which a search sifts it
    most_radix: int = INT_MAX


_UNROOTED = ("allreduce", "allgather", "reduce_scatter_block")
# By the name that the C gives it, which no library may use for an algorithm of its own.
OWN_ALGORITHMS = {
    LEVELS: Entry(tuple(MODES_OF), has_modes=True, radices=(16, 4, 8, 2)),
    SHARED_LEVELS: Entry(tuple(MODES_OF), has_modes=True, radices=(4,), most_ranks=0),
    "circulant": Entry(_UNROOTED, radices=(16, 4, 8, 2)),
    "disjoint_trees": Entry(("reduce", "bcast"), radices=(2, 4, 3), most_radix=4),
    # The rounds of these two grow with the ranks, and so does the time that predicting them takes.
    "placed_ring": Entry(_UNROOTED, most_ranks=256),
    "placed_chain": Entry(("reduce", "bcast"), most_ranks=256),
}


class Scheme(NamedTuple):
    """What decides the steps, as the C takes it. A parameter that the algorithm lacks is empty."""

    algorithm: str
    modes: str = ""  # a letter for each level
    radix: int = 0

    def candidate(self, collective: str, chunk_size: int = 0) -> Candidate:
        """Return the candidate. `chunk_size` is of the message or each block; 0 sends it whole."""
        modes = zip(LEVEL_NAMES, modes_spelt(self.modes), strict=False)
        params: dict[str, Value] = {n: mode.value for n, mode in modes if mode is not Mode.MERGE}
        if self.radix:
            params["k"] = self.radix
        return Candidate.of(collective, self.algorithm, chunk_size=chunk_size, **params)


def scheme_of(candidate: Candidate) -> Scheme:
    modes = modes_of(candidate) if OWN_ALGORITHMS[candidate.algorithm].has_modes else ()
    return Scheme(candidate.algorithm, spell(modes), int(candidate.get("k") or 0))


def is_hierarchical(candidate: Candidate) -> bool:
    """Say whether this is an algorithm of our own."""
    return candidate.algorithm in OWN_ALGORITHMS


def hierarchical(collective: str, modes: Modes, k: int, chunk_size: int = 0) -> Candidate:
    """Return a candidate of `levels`."""
    return Scheme(LEVELS, spell(modes), k).candidate(collective, chunk_size)


def modes_of(candidate: Candidate) -> Modes:
    return tuple(Mode(str(candidate.get(name) or Mode.MERGE)) for name in LEVEL_NAMES)


def describe(modes: Modes, algorithm: str = LEVELS) -> str:
    """Describe the modes in words, from the node upwards, without the merged levels."""
    named = zip(LEVEL_NAMES, modes, strict=True)
    return " ".join([algorithm, *(f"{n}={mode}" for n, mode in named if mode is not Mode.MERGE)])


def spell(modes: Modes) -> str:
    return "".join(mode[0] for mode in modes)


def modes_spelt(letters: str) -> Modes:
    by_letter = {mode[0]: mode for mode in Mode}
    return tuple(by_letter[letter] for letter in letters)


def are_sound(modes: Modes) -> bool:
    used = [mode is Mode.EXCHANGE for mode in modes if mode is not Mode.MERGE]
    return modes[-1] is not Mode.MERGE and used == sorted(used)


def flaws_in(candidate: Candidate) -> Iterator[str]:
    """Yield what shows that no search made this candidate. Only the first is sure to be found."""
    entry, params = OWN_ALGORITHMS[candidate.algorithm], dict(candidate.params)
    if candidate.collective not in entry.collectives:
        yield f"'{candidate.algorithm}' is no algorithm of {candidate.collective}"
    limits = {"k": (2, entry.most_radix)} if entry.radices else {}
    for name, (least, most) in (limits | {"chunk_size": (0, INT_MAX)}).items():
        value = params.pop(name, None)
        if not isinstance(value, int) or not least <= value <= most:
            yield f"{name} cannot be {value!r}"
    for name, value in params.items():
        is_a_mode = name in LEVEL_NAMES and value in MODES_OF[candidate.collective]
        if not (entry.has_modes and is_a_mode):
            yield f"{name} cannot be {value!r}"
    if entry.has_modes and not are_sound(modes_of(candidate)):
        yield f"the modes of '{candidate}' do not fit together"
