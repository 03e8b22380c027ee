"""A site's faults stay the site's: a graft keeps them, and none of them hides a worse one."""

import json
from random import Random

import pytest

from algorithms.candidate import Candidate
from tests.tuning_json.trees import DOUBLING, RING, builtin, leaf, random_tree, with_branches
from tuning_json.findings import ABORTS_AT_START, gravest
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.difference import differences
from tuning_json.mpich.graft import graft
from tuning_json.mpich.lint import lint, new_errors
from tuning_json.mpich.loading import load_tree
from tuning_json.table import Rule

RULE = Rule(Candidate.of("allreduce", "recexch", k=4, single_phase_recv=0), 4, 6, 1, 64, 1024)
TREE = "algorithm=MPIR_Allreduce_intra_tree"
FAULTY_LEAVES = [
    RING,
    {TREE: {"tree=kary": {}, "k = 4k": {}, "chunk_size": 8}},
    {TREE: {"tree_type=topology_aware": {}, "k=0": {}, "k=1": {}}},
    {"algorithm = MPIR_Allreduce_intra_recexch": {}},
    leaf("MPIR_Allreduce_intra_recursive_doubling", k=8),
    leaf("MPIR_Bcast_intra_binomial"),
    {"is_node_consecutive=yes": DOUBLING},
    {"is_commutative=no": DOUBLING},
    {"is_block_regular=yes": RING, "any": DOUBLING},
]
MANY_IGNORED = leaf("MPIR_Bcast_intra_binomial", **{f"p{n}": n for n in range(150)})


@pytest.mark.parametrize("seed", range(40))
def test_a_graft_adds_no_error_to_a_faulty_base(library, seed):
    random = Random(seed)
    faulty = random_tree(random, lambda: random.choice(FAULTY_LEAVES), depth=seed % 3)
    base = with_branches(builtin(library), allreduce=faulty, bcast=MANY_IGNORED)
    assert new_errors(graft(base, [RULE], library.version).mpir, base.mpir, library.version) == []


def test_a_graft_keeps_a_leafs_keys_as_written(library):
    base = with_branches(builtin(library), allreduce=FAULTY_LEAVES[1])
    grafted = json.loads(graft(base, [RULE], library.version).mpir)["collective=allreduce"]
    assert '{"tree=kary": {}, "k = 4k": {}, "chunk_size": {}}' in json.dumps(grafted)


def test_an_added_error_is_found_behind_many_inherited_ones(library):
    base = with_branches(builtin(library), bcast=MANY_IGNORED)
    (found,) = new_errors(with_branches(base, allreduce=RING).mpir, base.mpir, library.version)
    assert found.path[-1] in RING


@pytest.mark.parametrize(
    ("branch", "effect"),
    [(leaf("MPIR_Allreduce_intra_rink"), ABORTS_AT_START), (RING, "wrong results")],
)
def test_mild_errors_hide_no_grave_one(library, branch, effect):
    trees = with_branches(builtin(library), bcast=MANY_IGNORED, allreduce=branch)
    shown = gravest(lint(trees.mpir, library.version), 100)
    assert len(shown) == 100
    assert any(effect in f.consequence and f.path[-1] in branch for f in shown)


@pytest.mark.parametrize("ignored", ["radix=8", "tree=kary", "chunk_size=1", "k"])
def test_an_ignored_key_makes_no_difference(library, ignored):
    def tree(*keys):
        branch = {"algorithm=MPIR_Allreduce_intra_recexch": {key: {} for key in keys}}
        text = with_branches(builtin(library), allreduce=branch).mpir
        return load_tree(text, Layer.MPIR, library.version)

    assert differences(tree("k=2"), tree("k=2", ignored), library.version) == []
    (found,) = differences(tree("k=2"), tree("k=3", ignored), library.version)
    assert found.after.params == (("k", 3),)
