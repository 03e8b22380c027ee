"""Small and random tuning files."""

import json
from functools import cache

from algorithms.mpich.terms import WAVE_DEFAULTS
from tuning_json.mpich.builtin import Layer, read_builtin

DOUBLING = {"algorithm=MPIR_Allreduce_intra_recursive_doubling": {}}
RING = {"algorithm=MPIR_Allreduce_intra_ring": {}}
COMM_KEYS = [
    *(f"comm_size{relation}{n}" for relation in ("<", "<=") for n in (3, 4, 6, 8)),
    *(f"comm_avg_ppn{relation}{n}" for relation in ("<", "<=") for n in (1, 2, 4)),
    *(f"comm_hierarchy={kind}" for kind in ("parent", "flat", "node", "node_roots")),
    "comm_size=pow2",
    "comm_size=node_comm_size",
    "is_node_consecutive=yes",
    "is_node_consecutive=no",
]
CALL_KEYS = [
    *(f"is_{what}={answer}" for what in ("op_built_in", "commutative") for answer in ("yes", "no")),
    "is_multi_threaded=yes",
    "is_multi_threaded=no",
    "count<pow2",
    "count<=80",
    "avg_msg_size<320",
    "avg_msg_size<=320",
    "total_msg_size<1280",
    "total_msg_size<=1280",
]


@cache
def _builtin(path):
    return read_builtin(path)


def builtin(library):
    return _builtin(library.path)


def leaf(name, **params):
    return {f"algorithm={name}": {f"{key}={value}": {} for key, value in params.items()}}


def kary(name, k):
    return leaf(name, tree_type="kary", k=k, chunk_size=0, buffer_per_child=0, **WAVE_DEFAULTS)


def with_branches(trees, layer=Layer.MPIR, **intra):
    """Return the trees with these collectives' intra-communicator branches replaced."""
    document = json.loads(trees.text(layer))
    for collective, branch in intra.items():
        document[f"collective={collective}"]["comm_type=intra"] = branch
    return trees.with_layer(layer, json.dumps(document, indent=1))


def random_tree(random, new_leaf, depth, keys=(*COMM_KEYS, *CALL_KEYS)):
    if not depth:
        return new_leaf()
    level = [*random.sample(keys, random.randint(1, 3)), "any"]
    return {key: random_tree(random, new_leaf, depth - 1, keys) for key in level}
