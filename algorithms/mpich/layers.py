"""The two choices that MPICH makes above the algorithm when ranks share a node.

A candidate names them with the optional parameters `composition` and `shm`.
"""

from dataclasses import dataclass

from algorithms.candidate import Candidate, Value
from algorithms.mpich.catalog import Needs

# `mpir` sends the within-node part to the point-to-point algorithms of the catalogue.
SHARED_MEMORY_ALGORITHMS = ("release_gather", "mpir")


@dataclass(frozen=True)
class Composition:
    """How the ch4 layer splits a collective between the nodes and their insides."""

    collective: str
    name: str
    cvar_value: int
    needs: tuple[Needs, ...] = ()
    within_node: tuple[str, ...] = ()  # the shared-memory collectives it calls; none if flat

    @property
    def json_name(self) -> str:
        return f"MPIDI_{self.collective.capitalize()}_intra_composition_{self.name}"


_BY_NODE = (Needs.PARENT_COMM, Needs.COMMUTATIVE)

COMPOSITIONS = (
    Composition("bcast", "alpha", 1, (Needs.PARENT_COMM,), ("bcast",)),
    Composition("bcast", "beta", 2, (Needs.PARENT_COMM,), ("bcast",)),
    Composition("bcast", "gamma", 3),
    Composition("bcast", "delta", 4, (Needs.PARENT_COMM,), ("bcast",)),
    Composition("allreduce", "alpha", 1, _BY_NODE, ("reduce", "bcast")),
    Composition("allreduce", "beta", 2),
    Composition("allreduce", "gamma", 3, (Needs.ONE_NODE,), ("allreduce",)),
    Composition("reduce", "alpha", 1, _BY_NODE, ("reduce",)),
    Composition("reduce", "beta", 2, _BY_NODE, ("reduce",)),
    Composition("reduce", "gamma", 3),
)


def composition_of(candidate: Candidate) -> Composition | None:
    """The candidate's composition, or None where it leaves that to MPICH."""
    key = (candidate.collective, candidate.get("composition"))
    return next((c for c in COMPOSITIONS if (c.collective, c.name) == key), None)


def runs_among_leaders(candidate: Candidate) -> bool:
    """Whether its algorithm sees one rank of each node, as it does unless the call is flat."""
    composition = composition_of(candidate)
    return composition is None or Needs.PARENT_COMM in composition.needs


def layer_params(candidate: Candidate) -> dict[str, Value]:
    return {name: value for name, value in candidate.params if name in ("composition", "shm")}


def without_layers(candidate: Candidate) -> Candidate:
    params = tuple(param for param in candidate.params if param[0] not in layer_params(candidate))
    return Candidate(candidate.collective, candidate.algorithm, params)
