"""A leaf of a selection tree, and the catalogue's entries for each layer's leaves."""

from dataclasses import dataclass, field
from functools import cache

from algorithms.candidate import Candidate, Delivery, Value
from algorithms.mpich.entries import ALGORITHMS, COMPOSITIONS, SHARED_MEMORY
from algorithms.mpich.faults import Fault, faults_of
from algorithms.mpich.leaf_kinds import Algorithm, LeafKind, Needs
from algorithms.mpich.terms import WAVE_DEFAULTS, Version
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Fact
from tuning_json.mpich.conditions import condition
from tuning_json.mpich.regions import Test


@dataclass(frozen=True)
class Leaf:
    name: str  # MPICH's full name
    params: tuple[tuple[str, Value], ...] = ()  # only those that MPICH reads
    written: tuple[str, ...] = field(default=(), compare=False)  # the keys that a file gave it

    @property
    def keys(self) -> tuple[str, ...]:
        """Return the keys to write inside the leaf. A site's own stay as the site spelt them."""
        return self.written or tuple(f"{name}={value}" for name, value in self.params)


@cache
def kinds_of(layer: Layer, version: Version) -> dict[str, LeafKind]:
    """By MPICH's full name."""
    kinds: tuple[LeafKind, ...] = (
        ALGORITHMS if layer is Layer.MPIR else COMPOSITIONS if layer is Layer.CH4 else SHARED_MEMORY
    )
    if layer is Layer.MPIR:
        kinds += tuple(map(_added, version[2:]))
    return {kind.json_name: kind for kind in kinds if kind.since <= version}


def _added(json_name: str) -> Algorithm:
    """A vendor's leaf, whose parameters and preconditions are unknown."""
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
    """The leaf that passes a blocking collective to its non-blocking form."""
    return Algorithm(collective, "nb", scope="allcomm").json_name


def guard(need: Needs, version: Version) -> Test:
    """The test in a tree that ensures a precondition."""
    return condition(need.key, version), need.holds


def unmet_needs(kind: LeafKind, facts: dict[Fact, object], version: Version) -> list[Needs]:
    return [need for need in kind.needs if condition(need.key, version).holds(facts) != need.holds]


def known_faults(kind: LeafKind, leaf: Leaf, version: Version) -> list[Fault]:
    if not isinstance(kind, Algorithm) or kind.scope == "inter":
        return []
    return faults_of(Candidate(kind.collective, kind.name, leaf.params), version, Delivery.FILE)
