import json
from itertools import product
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from algorithms.mpich.terms import SUPPORTED_VERSIONS
from tests.tuning_json.trees import DOUBLING, RING, kary, random_tree
from topology.placement import Shape
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Call, Operation, world_of
from tuning_json.mpich.difference import differences
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.selection_tree import choose
from tuning_json.mpich.wording import describe


def load(branch, version=(5, 0)):
    return load_tree(json.dumps({"collective=allreduce": branch}), Layer.MPIR, version)


@settings(max_examples=25)
@given(st.integers(0, 1 << 30), st.sampled_from(SUPPORTED_VERSIONS))
def test_lists_exactly_the_calls_that_differ(seed, version):
    random = Random(seed)
    leaves = (DOUBLING, RING, kary("MPIR_Allreduce_intra_tree", 2))
    trees = [load(random_tree(random, lambda: random.choice(leaves), 2), version) for _ in "ab"]
    found = differences(*trees, version)
    for nodes, ppn, size in product((1, 3, 4, 8), (1, 2, 4), (4, 160, 320, 324)):
        shape = Shape(nodes, ppn)
        world = Call("allreduce", world_of(shape), shape, size, random.choice(list(Operation)))
        for call in (world, world.among_leaders()):
            facts = call.facts(version)
            before, after = (choose(tree, facts)[1] for tree in trees)
            listed = {
                (d.before.name, d.after.name)
                for d in found
                if all(facts[fact] in values for fact, values in d.region.values.items())
            }
            assert listed == (set() if before == after else {(before.name, after.name)})


def test_neighbouring_ranges_are_joined_and_spelling_is_ignored():
    sizes = {"avg_msg_size<=8": DOUBLING, "avg_msg_size<=64": RING, "avg_msg_size<1025": RING}
    sizes["any"] = DOUBLING
    changed = load({"comm_size<=4": sizes, "comm_size<17": sizes, "any": DOUBLING})
    (found,) = differences(load(DOUBLING), changed, (5, 0))
    assert describe(found.region) == "ranks 1 to 16; size 9 B to 1 KiB"
    assert differences(changed, load({"comm_size <= 16": sizes, "any": DOUBLING}), (5, 0)) == []
