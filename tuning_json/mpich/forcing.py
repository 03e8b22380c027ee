"""A candidate as the leaves that stand in, at each layer, for the CVARs that force it."""

from algorithms.candidate import Candidate, Value
from algorithms.mpich.catalog import ALGORITHMS, WAVE_DEFAULTS, Algorithm, algorithm_of
from algorithms.mpich.layers import COMPOSITIONS, Composition, composition_of
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.leaves import IREDUCE_RING, Leaf, handover, release_gather

# A value of None passes the call on to the next layer.
Forced = dict[tuple[Layer, str], Leaf | None]

ALGORITHM_NAMED = {algorithm.json_name: algorithm for algorithm in ALGORITHMS}
COMPOSITION_NAMED = {composition.json_name: composition for composition in COMPOSITIONS}
# MPICH loses the chunk size of ireduce's ring, which is its tree with one child to each rank.
CHAIN_TREE = "MPIR_Ireduce_intra_tsp_tree"
CHAIN_PARAMS: dict[str, Value] = {"tree_type": "kary", "k": 1}


def forced_leaves(candidate: Candidate) -> Forced:
    """By layer and collective. Where there is no entry, the tree decides."""
    forced: Forced = {}
    collective = candidate.collective
    if algorithm := algorithm_of(candidate):
        forced[Layer.MPIR, collective] = Leaf(handover(collective))
        forced[Layer.MPIR, algorithm.collective] = _algorithm_leaf(algorithm, candidate)
    if composition := composition_of(candidate):
        forced[Layer.CH4, collective] = Leaf(composition.json_name)
        if shm := candidate.get("shm"):
            for inner in composition.within_node:
                forced[Layer.POSIX, inner] = None if shm == "mpir" else Leaf(release_gather(inner))
    return forced


def flat_composition(collective: str) -> Composition:
    return next(c for c in COMPOSITIONS if c.collective == collective and not c.within_node)


def _algorithm_leaf(algorithm: Algorithm, candidate: Candidate) -> Leaf:
    if algorithm.json_name == IREDUCE_RING:
        chain = candidate.with_params(**CHAIN_PARAMS)
        return _algorithm_leaf(ALGORITHM_NAMED[CHAIN_TREE], chain)
    given = dict(candidate.params)
    params = [(parameter.name, given[parameter.name]) for parameter in algorithm.parameters]
    if algorithm.wave_in_leaf:
        params += [(name, given.get(name, default)) for name, default in WAVE_DEFAULTS.items()]
    return Leaf(algorithm.json_name, tuple(params))
