"""What decides a tree, apart from the placement."""

from dataclasses import dataclass
from typing import NamedTuple

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import LEVELS, describe
from algorithms.hierarchical.outline import MODES_BY_TREE_TYPE, tree_type_of
from algorithms.mpich.terms import TOPOLOGY_TREE_TYPES, WAVE, WAVE_DEFAULTS

DEFAULT_K = 2


class WaveLatencies(NamedTuple):
    """In the order of WAVE_DEFAULTS. They have no unit: only their ratios count."""

    overhead: int
    diff_groups: int
    diff_switches: int
    same_switches: int


@dataclass(frozen=True)
class TreeKey:
    """A tree's settings. Those that its type ignores are reset, so that equal trees compare equal.

    A wave keeps its k, which shapes the k-ary tree that MPICH falls back to on some placements;
    `essential_key` resets it on the others.
    """

    tree_type: str
    root: int = 0
    k: int = DEFAULT_K
    latencies: WaveLatencies | None = None
    reorder: bool = True

    def __post_init__(self) -> None:
        latencies = WaveLatencies(*(self.latencies or WAVE_DEFAULTS.values()))
        object.__setattr__(self, "latencies", latencies if self.tree_type == WAVE else None)
        if self.tree_type not in TOPOLOGY_TREE_TYPES:
            object.__setattr__(self, "reorder", True)

    def __str__(self) -> str:
        modes = MODES_BY_TREE_TYPE.get(self.tree_type)
        words = [describe(modes) if modes else self.tree_type, f"root={self.root}"]
        if not self.latencies or self.k != DEFAULT_K:
            words.append(f"k={self.k}")
        if self.latencies:
            words.append("latencies=" + "/".join(map(str, self.latencies)))
        if not self.reorder:
            words.append("reorder=0")
        return " ".join(words)


def tree_key(candidate: Candidate, root: int = 0) -> TreeKey | None:
    """The key of the candidate's tree, or None if it has no tree type."""
    if candidate.algorithm == LEVELS:
        return TreeKey(tree_type_of(candidate), root, candidate.number("k"))
    params = {"k": DEFAULT_K, "reorder": 1, **WAVE_DEFAULTS, **dict(candidate.params)}
    if "tree_type" not in params:
        return None
    latencies = WaveLatencies(*(int(params[name]) for name in WAVE_DEFAULTS))
    reorder = bool(int(params["reorder"]))
    return TreeKey(str(params["tree_type"]), root, int(params["k"]), latencies, reorder)
