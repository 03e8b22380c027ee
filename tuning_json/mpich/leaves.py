"""A leaf of a selection tree, and the catalogue's entries for each layer's leaves."""

from dataclasses import dataclass
from functools import cache

from algorithms.candidate import Value
from algorithms.mpich.entries import ALGORITHMS, COMPOSITIONS, SHARED_MEMORY
from algorithms.mpich.leaf_kinds import Algorithm, LeafKind, Needs
from algorithms.mpich.terms import Version
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Fact
from tuning_json.mpich.conditions import condition
from tuning_json.mpich.regions import Test


@dataclass(frozen=True)
class Leaf:
    name: str  # MPICH's full name
    params: tuple[tuple[str, Value], ...] = ()


@cache
def kinds_of(layer: Layer, version: Version) -> dict[str, LeafKind]:
    """By MPICH's full name."""
    kinds: tuple[LeafKind, ...] = (
        ALGORITHMS if layer is Layer.MPIR else COMPOSITIONS if layer is Layer.CH4 else SHARED_MEMORY
    )
    return {kind.json_name: kind for kind in kinds if kind.since <= version}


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


# Old names, until their importers have switched.
# isort: off
from types import SimpleNamespace  # noqa


def leaf_kinds(layer: Layer, version: Version) -> dict[str, SimpleNamespace]:
    def old(need: Needs) -> SimpleNamespace:
        return SimpleNamespace(
            needs=need.description,
            is_met=lambda f, v: condition(need.key, v).holds(f) == need.holds,
        )

    return {
        n: SimpleNamespace(
            name=n, collective=k.collective, scope=k.scope, guards=[*map(old, k.needs)]
        )
        for n, k in kinds_of(layer, version).items()
    }
