"""A level-by-level algorithm as a tree to draw: the way of the message's first bytes."""

from collections.abc import Iterator
from itertools import product

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import LEVELS, Mode, Modes, are_sound, modes_of, spell
from algorithms.hierarchical.units import Members, Unit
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
    """What an outline leaves out. Nothing for another kind of tree."""
    if not (modes := MODES_BY_TREE_TYPE.get(tree_type)):
        return ""
    meanings = (text for mode, text in _MEANINGS.items() if mode in modes)
    return " ".join(["This is the way of one rank's data, or of one share.", *meanings])


def tree_type_of(candidate: Candidate) -> str:
    return _tree_type(modes_of(candidate))


def outline(tree_type: str, radix: int, root: int, placement: Placement) -> list[tuple[int, int]]:
    """Parents and children. After a split, each other share takes a like way beside this one."""
    members = Members(placement)
    ranks = members.ranks.tolist()
    edges = _edges(members.nest(MODES_BY_TREE_TYPE[tree_type], radix, root), 0)
    return [(ranks[parent], ranks[child]) for parent, child in edges]


def _leader(unit: Unit, first: int) -> int:
    while unit.children:
        at, unit = list(unit.placed_children)[unit.rooted_child or 0]
        first += at
    return first


def _edges(unit: Unit, first: int) -> Iterator[tuple[int, int]]:
    own = _leader(unit, first)
    led = (_leader(child, first + at) for at, child in unit.placed_children)
    yield from ((own, member) for member in led if member != own)
    for at, child in unit.placed_children:
        yield from _edges(child, first + at)
