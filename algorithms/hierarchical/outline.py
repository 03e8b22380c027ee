"""Outlines a level-by-level algorithm as a tree, which follows the message's first bytes."""

from itertools import product

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import LEVELS, Mode, Modes, Scheme, are_sound, modes_of, spell
from algorithms.hierarchical.steps import stages_of
from topology.placement import Placement


def _tree_type(modes: Modes) -> str:
    return f"{LEVELS}_{spell(modes)}"


MODES_BY_TREE_TYPE = {_tree_type(m): m for m in product(Mode, repeat=4) if are_sound(m)}
_MEANINGS = {
    Mode.TREE: "At a tree, one rank holds the data for all.",
    Mode.SPLIT: "At a split, each rank takes a share, and all go such ways side by side.",
    Mode.EXCHANGE: "At an exchange, all peers send to each other at once.",
}


def legend(tree_type: str) -> str:
    """Return the text that explains an outline, or an empty one for another kind of tree."""
    if not (modes := MODES_BY_TREE_TYPE.get(tree_type)):
        return ""
    meanings = (text for mode, text in _MEANINGS.items() if mode in modes)
    return " ".join(["This is the way of one rank's data, or of one share.", *meanings])


def tree_type_of(candidate: Candidate) -> str:
    return _tree_type(modes_of(candidate))


def outline(tree_type: str, radix: int, root: int, placement: Placement) -> list[tuple[int, int]]:
    """Return parents and children: those of a broadcast with a tree at every level in use."""
    trees = tuple(m if m is Mode.MERGE else Mode.TREE for m in MODES_BY_TREE_TYPE[tree_type])
    stages = stages_of("bcast", Scheme(LEVELS, spell(trees), radix), placement, root)
    return [e for s in stages for e in zip(s.sources.tolist(), s.targets.tolist(), strict=True)]
