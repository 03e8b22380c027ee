"""A candidate as the leaves that stand in, at each layer, for the CVARs that force it."""

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, algorithms_for
from algorithms.mpich.entries import COMPOSITIONS
from algorithms.mpich.faults import CHAIN_PARAMS, CHAIN_TREE, IREDUCE_RING
from algorithms.mpich.layers import composition_of
from algorithms.mpich.leaf_kinds import Algorithm, Composition, SharedMemory
from algorithms.mpich.terms import SUPPORTED_VERSIONS, WAVE_DEFAULTS
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.leaves import Leaf, handover

# A value of None passes the call on to the next layer.
Forced = dict[tuple[Layer, str], Leaf | None]

ALGORITHM_NAMED = {  # the searchable ones
    a.json_name: a for name in COLLECTIVES for a in algorithms_for(name, SUPPORTED_VERSIONS[-1])
}
COMPOSITION_NAMED = {composition.json_name: composition for composition in COMPOSITIONS}


def forced_leaves(candidate: Candidate) -> Forced:
    """A candidate's leaves, by layer and collective. Where there is no entry, the tree decides."""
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
