"""The leaves of a selection tree: their entries in the catalogue, and those of a candidate."""

from dataclasses import dataclass, field
from functools import cache

from algorithms.candidate import Candidate, Delivery, Value
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, algorithms_for, composition_of
from algorithms.mpich.entries import ALGORITHMS, COMPOSITIONS, SHARED_MEMORY
from algorithms.mpich.faults import CHAIN_PARAMS, CHAIN_TREE, IREDUCE_RING, Fault, faults_of
from algorithms.mpich.leaf_kinds import Algorithm, Composition, LeafKind, Needs, SharedMemory
from algorithms.mpich.terms import SUPPORTED_VERSIONS, WAVE_DEFAULTS, Version
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Fact
from tuning_json.mpich.conditions import condition
from tuning_json.mpich.regions import Test

ALGORITHM_NAMED = {  # only the algorithms that a search can try
    a.json_name: a for name in COLLECTIVES for a in algorithms_for(name, SUPPORTED_VERSIONS[-1])
}
COMPOSITION_NAMED = {composition.json_name: composition for composition in COMPOSITIONS}


@dataclass(frozen=True)
class Leaf:
    name: str  # MPICH's full name
    params: tuple[tuple[str, Value], ...] = ()  # only those that MPICH reads
    written: tuple[str, ...] = field(default=(), compare=False)  # the keys that a file gave it

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys to write inside the leaf. A site's own stay as the site spelt them."""
        return self.written or tuple(f"{name}={value}" for name, value in self.params)


# A value of None passes the call on to the next layer.
Forced = dict[tuple[Layer, str], Leaf | None]


@cache
def kinds_of(layer: Layer, version: Version) -> dict[str, LeafKind]:
    """Return the leaves that a layer offers, by MPICH's full name."""
    kinds: tuple[LeafKind, ...] = (
        ALGORITHMS if layer is Layer.MPIR else COMPOSITIONS if layer is Layer.CH4 else SHARED_MEMORY
    )
    if layer is Layer.MPIR:
        kinds += tuple(map(_added, version[2:]))
    return {kind.json_name: kind for kind in kinds if kind.since <= version}


def _added(json_name: str) -> Algorithm:
    """Describe a vendor's leaf, whose parameters and preconditions are unknown."""
    collective, _, name = json_name.removeprefix("MPIR_").partition("_intra_")
    return Algorithm(collective.lower(), name)


def minimums_of(kind: LeafKind) -> dict[str, int]:
    """Return the least value of each parameter that MPICH reads from such a leaf."""
    minimums = {p.name: p.minimum for p in kind.parameters if p.name not in kind.unread}
    return minimums | dict.fromkeys(WAVE_DEFAULTS if kind.wave_in_leaf else (), 1)


def is_ignored(key: str, leaf_name: str, version: Version) -> bool:
    """Tell whether MPICH passes over a key inside a leaf. A vendor's leaf may read any."""
    name, equals, _ = key.partition("=")
    kinds = (kinds_of(layer, version[:2]).get(leaf_name) for layer in Layer)
    return not equals or any(kind and name not in minimums_of(kind) for kind in kinds)


def leaf_prefix(layer: Layer) -> str:
    return "composition=" if layer is Layer.CH4 else "algorithm="


def handover(collective: str) -> str:
    """Name the leaf that passes a blocking collective to its non-blocking form."""
    return Algorithm(collective, "nb", scope="allcomm").json_name


def guard(need: Needs, version: Version) -> Test:
    """Return the test in a tree that ensures a precondition."""
    return condition(need.key, version), need.holds


def unmet_needs(kind: LeafKind, facts: dict[Fact, object], version: Version) -> list[Needs]:
    return [need for need in kind.needs if condition(need.key, version).holds(facts) != need.holds]


def known_faults(kind: LeafKind, leaf: Leaf, version: Version) -> list[Fault]:
    if not isinstance(kind, Algorithm) or kind.scope == "inter":
        return []
    return faults_of(Candidate(kind.collective, kind.name, leaf.params), version, Delivery.FILE)


def forced_leaves(candidate: Candidate) -> Forced:
    """Return the leaves that act like a candidate's CVARs, by layer and collective.

    Where there is no entry, the tree decides.
    """
    forced: Forced = {}
    collective = candidate.collective
    if algorithm := algorithm_of(candidate):
        forced[Layer.MPIR, collective] = Leaf(handover(collective))
        forced[Layer.MPIR, algorithm.collective] = _algorithm_leaf(algorithm, candidate)
    if composition := composition_of(candidate):
        forced[Layer.CH4, collective] = Leaf(composition.json_name)
        if shm := candidate.get("shm"):
            for inner in composition.within_node:
                leaf = Leaf(SharedMemory(inner, "release_gather").json_name)
                forced[Layer.POSIX, inner] = None if shm == "mpir" else leaf
    return forced


def flat_composition(collective: str) -> Composition:
    flat = (c for c in COMPOSITIONS if c.is_followed and not c.within_node)
    return next(c for c in flat if c.collective == collective)


def _algorithm_leaf(algorithm: Algorithm, candidate: Candidate) -> Leaf:
    if algorithm.json_name == IREDUCE_RING:
        chain = candidate.with_params(**CHAIN_PARAMS)
        return _algorithm_leaf(ALGORITHM_NAMED[CHAIN_TREE], chain)
    given = dict(candidate.params)
    params = [(parameter.name, given[parameter.name]) for parameter in algorithm.parameters]
    if algorithm.wave_in_leaf:
        params += [(name, given.get(name, default)) for name, default in WAVE_DEFAULTS.items()]
    return Leaf(algorithm.json_name, tuple(params))
