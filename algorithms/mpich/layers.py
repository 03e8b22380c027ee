"""The two choices that MPICH makes above the algorithm when ranks share a node.

A candidate names them with the optional parameters `composition` and `shm`.
"""

from algorithms.candidate import Candidate, Value
from algorithms.mpich.entries import COMPOSITIONS
from algorithms.mpich.leaf_kinds import Composition, Needs

# `mpir` sends the within-node part to the point-to-point algorithms of the catalogue.
SHARED_MEMORY_ALGORITHMS = ("release_gather", "mpir")


def compositions_for(collective: str) -> list[Composition]:
    """Those that a CVAR can force."""
    return [c for c in COMPOSITIONS if c.collective == collective and c.cvar_value]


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
