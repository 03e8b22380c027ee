from random import Random

import pytest

from algorithms.mpich.terms import FILE_TREE_TYPES, TOPOLOGY_TREE_TYPES, TREE_TYPES, WAVE
from algorithms.trees import build_tree
from tests.algorithms.tree_oracle import dump_trees, ragged_placement, random_keys
from topology.model import Node
from topology.placement import Placement
from tuner.trees.dumps import read_dumps


@pytest.fixture(scope="module")
def compare(each_library, tmp_path_factory):
    def compare(tree_type, nodes, ppn=1, placement=None):
        random = Random(f"{each_library.version} {tree_type} {nodes} {ppn}")
        placement = placement or ragged_placement(random, nodes, ppn)
        keys = list(random_keys(random, tree_type, nodes, 30))
        folders = dump_trees(each_library, placement, keys, tmp_path_factory.mktemp("run"))
        for key, folder in zip(keys, folders, strict=True):
            assert build_tree(key, placement, leaders_only=ppn > 1) == read_dumps(folder), key

    return compare


@pytest.mark.parametrize("tree_type", TREE_TYPES)
def test_trees_equal_mpichs(compare, tree_type):
    compare(tree_type, nodes=6 if tree_type in FILE_TREE_TYPES else 11)


def test_ties_among_many_switches_fall_as_in_mpich(compare):
    places = [(0, 0), (0, 1), (1, 0), (0, 2), (2, 0), (0, 3), (0, 3), (3, 0), (3, 0), (0, 4)]
    nodes = tuple(Node(f"n{i}", *place) for i, place in enumerate(places))
    compare("topology_aware_k", len(nodes), placement=Placement(nodes))


def test_the_leaders_wave_equals_mpichs(compare):
    compare(WAVE, nodes=7, ppn=2)


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "ppn"), [(2, 1), (27, 1), (9, 3)])
@pytest.mark.parametrize("tree_type", TOPOLOGY_TREE_TYPES)
def test_other_shapes_equal_mpichs(compare, tree_type, nodes, ppn):
    compare(tree_type, nodes, ppn)
