"""Builds MPICH's six tree types, rank for rank and in child order, fallbacks included."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import LEVELS, SHARED_LEVELS, describe
from algorithms.hierarchical.outline import MODES_BY_TREE_TYPE, outline, tree_type_of
from algorithms.mpich.terms import INT_MAX, TOPOLOGY_TREE_TYPES, TREE_TYPES, WAVE, WAVE_DEFAULTS
from algorithms.trees.hierarchy import Place, arrange, aware_edges, aware_k_edges
from algorithms.trees.tree import Edge, Tree, kary_edges, knomial_1_edges, knomial_2_edges, rotated
from algorithms.trees.wave import WaveLatencies, wave_edges
from topology.errors import TunerError, suggest
from topology.placement import Placement

__all__ = [
    "Tree",
    "TreeKey",
    "WaveLatencies",
    "build_tree",
    "essential_key",
    "fallback_reason",
    "plainest_key",
    "tree_key",
]

DEFAULT_K = 2
_PLAIN = {"kary": kary_edges, "knomial_1": knomial_1_edges, "knomial_2": knomial_2_edges}
_AWARE = {"topology_aware": aware_edges, "topology_aware_k": aware_k_edges}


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
    """Return the key of the candidate's tree, or None if it has no tree type."""
    if candidate.algorithm in (LEVELS, SHARED_LEVELS):
        return TreeKey(tree_type_of(candidate), root, candidate.number("k"))
    params = {"k": DEFAULT_K, "reorder": 1, **WAVE_DEFAULTS, **dict(candidate.params)}
    if "tree_type" not in params:
        return None
    latencies = WaveLatencies(*(int(params[name]) for name in WAVE_DEFAULTS))
    reorder = bool(int(params["reorder"]))
    return TreeKey(str(params["tree_type"]), root, int(params["k"]), latencies, reorder)


def build_tree(key: TreeKey, placement: Placement, leaders_only: bool = False) -> Tree:
    """Build the tree over all ranks or, with `leaders_only`, over nodes: rank i is node i."""
    places = _places(placement, leaders_only)
    _check(key, places)
    in_order = rotated(range(len(places)), key.root)
    edges: Iterable[Edge]
    if key.tree_type in _PLAIN:
        edges = _PLAIN[key.tree_type](in_order, key.k)
    elif key.tree_type in MODES_BY_TREE_TYPE:
        drawn = Placement(placement.nodes) if leaders_only else placement
        edges = outline(key.tree_type, key.k, key.root, drawn)
    elif _fallback_reason(key, places):
        edges = kary_edges(in_order, key.k if key.latencies else 1)
    elif key.latencies:
        # The wave takes its latencies from the world ranks with the communicator's numbers.
        believed = _places(placement, leaders_only=False)
        edges = wave_edges(arrange(places, key.root, key.reorder), believed, key.latencies)
    else:
        edges = _AWARE[key.tree_type](arrange(places, key.root, key.reorder), key.k)
    return Tree.from_edges(len(places), edges)


def fallback_reason(key: TreeKey, placement: Placement, leaders_only: bool = False) -> str | None:
    """Say why MPICH gives up on a topology tree, if so. A wave turns k-ary, the others a chain."""
    places = _places(placement, leaders_only)
    _check(key, places)
    return _fallback_reason(key, places)


def essential_key(key: TreeKey, placement: Placement, leaders_only: bool = False) -> TreeKey:
    """Return the key without a wave's k, unless the wave falls back to a k-ary tree here."""
    if key.latencies and key.k != DEFAULT_K and not fallback_reason(key, placement, leaders_only):
        return replace(key, k=DEFAULT_K)
    return key


def plainest_key(key: TreeKey, placement: Placement, leaders_only: bool = False) -> TreeKey:
    """Return a key for the same tree, which most equal trees share, without building any."""
    if key.tree_type in _PLAIN:
        return key
    places = _places(placement, leaders_only)
    if _fallback_reason(key, places):
        return TreeKey("kary", key.root, key.k if key.latencies else 1)
    if key.tree_type in _AWARE and key.k <= 2:
        key = replace(key, tree_type="topology_aware")
    if not key.reorder and arrange(places, key.root, False) == arrange(places, key.root, True):
        key = replace(key, reorder=True)
    return key


def _places(placement: Placement, leaders_only: bool) -> list[Place]:
    ranks_each = range(1 if leaders_only else placement.ppn)
    by_node = [(node.group, node.switch) for node in placement.nodes]
    return [place for place in by_node for _ in ranks_each]


def _fallback_reason(key: TreeKey, places: list[Place]) -> str | None:
    if key.tree_type in _PLAIN or key.tree_type in MODES_BY_TREE_TYPE:
        return None
    if min(map(min, set(places))) < 0:
        return "a group or switch number is negative"
    if key.tree_type in _AWARE and key.k <= 0:
        return "k is not positive"
    if key.latencies and places.count(places[key.root]) == 1:
        return "the root is alone on its switch"
    return None


def _check(key: TreeKey, places: list[Place]) -> None:
    """Refuse what would crash MPICH."""
    ranks = len(places)
    if key.tree_type not in TREE_TYPES and key.tree_type not in MODES_BY_TREE_TYPE:
        nearest = suggest(key.tree_type, TREE_TYPES)
        raise TunerError(f"'{key.tree_type}' is not a tree type; {nearest}")
    if not 0 <= key.root < ranks:
        raise TunerError(f"there is no rank {key.root}; choose a root from 0 to {ranks - 1}")
    least, most = 2 if key.tree_type.startswith(("knomial", "levels")) else 1, INT_MAX // ranks
    if key.k > most or (key.k < least and key.tree_type not in _AWARE):
        raise TunerError(
            f"MPICH cannot build a {key.tree_type} tree with k={key.k} on {ranks} ranks; "
            f"choose a k from {least} to {most}"
        )
    if key.latencies and not all(1 <= latency <= INT_MAX for latency in key.latencies):
        raise TunerError(f"MPICH's wave crashes unless each latency is from 1 to {INT_MAX}")
    if key.latencies and min(map(min, set(places))) < 0:
        raise TunerError("MPICH's wave crashes on a negative group or switch; number them from 0")
