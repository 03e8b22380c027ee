"""Finds what the catalogue offers for a collective, and what it says of a candidate."""

from functools import cache

from algorithms.candidate import DEFAULT, Candidate
from algorithms.collectives import collective
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.mpich.entries import ALGORITHMS
from algorithms.mpich.leaf_kinds import Algorithm
from algorithms.mpich.terms import SUPPORTED_VERSIONS, TOPOLOGY_TREE_TYPES, WAVE_DEFAULTS, Version


@cache
def algorithms_for(name: str, version: Version) -> tuple[Algorithm, ...]:
    """A collective's searchable algorithms, and then those that it can hand over to."""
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
    """The candidate's entry, or None where it leaves this layer's choice to MPICH."""
    if candidate.algorithm == DEFAULT or is_hierarchical(candidate):
        return None
    offered = algorithms_for(candidate.collective, SUPPORTED_VERSIONS[-1])
    return {algorithm.name: algorithm for algorithm in offered}[candidate.algorithm]


def needs_coordinates(candidate: Candidate) -> bool:
    """Whether this is a topology tree, which MPICH builds from the coordinates file."""
    return candidate.get("tree_type") in TOPOLOGY_TREE_TYPES


def builds_by_allgather(candidate: Candidate) -> bool:
    """Whether MPICH blocks on all ranks each time it builds this tree."""
    return candidate.get("tree_type") == "topology_aware_k" and candidate.number("k") > 2


def wave_latencies(candidate: Candidate) -> dict[str, int]:
    return {name: int(value) for name, value in candidate.params if name in WAVE_DEFAULTS}
