"""Looks up what MPICH offers for a collective, and what a candidate asks of it.

Where ranks share a node, MPICH makes two more choices above the algorithm. A candidate names them
with the optional parameters `composition` and `shm`.
"""

from functools import cache

from algorithms.candidate import DEFAULT, Candidate, Value
from algorithms.collectives import collective
from algorithms.compositions import is_selectors
from algorithms.mpich.entries import ALGORITHMS, COMPOSITIONS
from algorithms.mpich.leaf_kinds import Algorithm, Composition, Needs
from algorithms.mpich.terms import SUPPORTED_VERSIONS, TOPOLOGY_TREE_TYPES, WAVE_DEFAULTS, Version

# `mpir` sends the within-node part to the point-to-point algorithms of the catalogue.
SHARED_MEMORY_ALGORITHMS = ("release_gather", "mpir")


@cache
def algorithms_for(name: str, version: Version) -> tuple[Algorithm, ...]:
    """Return a collective's searchable algorithms, and then those that it can hand over to."""
    owners = (name, collective(name).hands_over_to)
    offered = [
        algorithm
        for algorithm in ALGORITHMS
        if algorithm.collective in owners
        and algorithm.scope != "inter"
        and algorithm.since <= version
        and all(parameter.values for parameter in algorithm.parameters)
    ]
    return tuple(sorted(offered, key=lambda a: (a.collective != name, a.name == "nb")))


def algorithm_of(candidate: Candidate) -> Algorithm | None:
    """Return the candidate's entry in the catalogue, or None if it names no MPICH algorithm."""
    if candidate.algorithm == DEFAULT or is_selectors(candidate):
        return None
    offered = algorithms_for(candidate.collective, SUPPORTED_VERSIONS[-1])
    return {algorithm.name: algorithm for algorithm in offered}[candidate.algorithm]


def needs_coordinates(candidate: Candidate) -> bool:
    """Tell whether the candidate is a topology tree, which needs the coordinates file."""
    return candidate.get("tree_type") in TOPOLOGY_TREE_TYPES


def builds_by_allgather(candidate: Candidate) -> bool:
    """Tell whether MPICH waits for all ranks each time that it builds this candidate's tree."""
    return candidate.get("tree_type") == "topology_aware_k" and candidate.number("k") > 2


def wave_latencies(candidate: Candidate) -> dict[str, int]:
    return {name: int(value) for name, value in candidate.params if name in WAVE_DEFAULTS}


def compositions_for(collective: str) -> list[Composition]:
    """Return the collective's compositions that a CVAR can force."""
    return [c for c in COMPOSITIONS if c.collective == collective and c.cvar_value]


def composition_of(candidate: Candidate) -> Composition | None:
    """Return the candidate's composition, or None where it leaves that to MPICH."""
    key = (candidate.collective, candidate.get("composition"))
    return next((c for c in COMPOSITIONS if (c.collective, c.name) == key), None)


def runs_among_leaders(candidate: Candidate) -> bool:
    """Tell whether the algorithm runs among one rank of each node, and not among all ranks."""
    composition = composition_of(candidate)
    return composition is None or Needs.PARENT_COMM in composition.needs


def layer_params(candidate: Candidate) -> dict[str, Value]:
    return {name: value for name, value in candidate.params if name in ("composition", "shm")}


def without_layers(candidate: Candidate) -> Candidate:
    params = tuple(param for param in candidate.params if param[0] not in layer_params(candidate))
    return Candidate(candidate.collective, candidate.algorithm, params)
