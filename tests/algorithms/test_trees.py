from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from algorithms.mpich.terms import FILE_TREE_TYPES, TOPOLOGY_TREE_TYPES, WAVE
from algorithms.trees import Tree, TreeKey, build_tree, essential_key, fallback_reason, tree_key
from algorithms.trees.hierarchy import _largest_first
from tests.algorithms.tree_oracle import ragged_placement, random_keys
from topology.errors import TunerError
from topology.example import example_dragonfly
from topology.model import Node
from topology.placement import Placement

TYPES = FILE_TREE_TYPES + TOPOLOGY_TREE_TYPES


def placed(*places):
    return Placement(tuple(Node(f"n{i}", *place) for i, place in enumerate(places)))


def key_of(**params):
    return tree_key(Candidate.of("bcast", "tree", **params))


def test_keys_keep_only_what_their_type_uses():
    assert tree_key(Candidate.of("bcast", "binomial")) is None
    assert key_of(tree_type="kary", k=3, reorder=0, topo_overhead=5) == TreeKey("kary", 0, 3)
    assert key_of(tree_type="topology_aware", reorder=0).reorder is False
    assert key_of(tree_type=WAVE, topo_diff_switches=7).latencies == (200, 2800, 7, 1600)
    assert key_of(tree_type=WAVE, chunk_size=8192) == TreeKey(WAVE)


def test_a_waves_k_counts_only_where_the_root_is_alone_on_its_switch():
    placement = placed((0, 0), (0, 1), (0, 1), (0, 1), (1, 0))
    alone = TreeKey(WAVE, root=0, k=3)
    assert build_tree(alone, placement).parent == (-1, 0, 0, 0, 1)
    assert "alone" in fallback_reason(alone, placement)
    assert essential_key(alone, placement) == alone
    assert essential_key(TreeKey(WAVE, root=1, k=3), placement) == TreeKey(WAVE, root=1)


@pytest.mark.parametrize("tree_type", ["topology_aware", "topology_aware_k"])
def test_a_negative_coordinate_gives_a_chain(tree_type):
    tree = build_tree(TreeKey(tree_type, 1, 4), placed((0, 0), (0, -1), (0, 0)))
    assert tree.parent == (2, -1, 1)


@pytest.mark.parametrize("tree_type", TYPES)
def test_one_rank(tree_type):
    assert build_tree(TreeKey(tree_type), placed((0, 0))) == Tree((-1,), ((),))


@given(st.sampled_from(TYPES), st.integers(2, 90), st.integers(1, 3), st.booleans(), st.integers())
def test_every_tree_reaches_every_rank_once(tree_type, nodes, ppn, leaders_only, seed):
    random = Random(seed)
    placement = ragged_placement(random, nodes, ppn)
    ranks = nodes if leaders_only else placement.ranks
    for key in random_keys(random, tree_type, ranks, 3):
        tree = build_tree(key, placement, leaders_only)
        assert (tree.is_sound, tree.ranks, tree.root) == (True, ranks, key.root)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=40), st.data())
def test_reordering_leaves_ties_as_an_exchange_sort_does(sizes, data):
    pinned = data.draw(st.none() | st.integers(0, len(sizes) - 1))
    order = list(range(len(sizes)))
    if pinned is not None:
        order[0], order[pinned] = pinned, 0
    for i in range(pinned is not None, len(order)):
        for j in range(i + 1, len(order)):
            if sizes[order[i]] < sizes[order[j]]:
                order[i], order[j] = order[j], order[i]
    assert _largest_first(sizes, pinned) == order


def test_a_wave_over_ten_thousand_nodes_is_sound():
    assert build_tree(TreeKey(WAVE), Placement(example_dragonfly(10_240).nodes)).is_sound


@pytest.mark.parametrize(
    "tree",
    [
        Tree((-1, 2, 1), ((), (2,), (1,))),
        Tree((-1, 0), ((), ())),
        Tree((1, 0), ((1,), (0,))),
        Tree((-1, 7), ((1,), ())),
    ],
)
def test_broken_trees_are_not_sound(tree):
    assert not tree.is_sound


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (TreeKey("topology_wav"), "did you mean 'topology_wave'"),
        (TreeKey("kary", root=3), "from 0 to 2"),
        (TreeKey("kary", k=0), "choose a k from 1"),
        (TreeKey("kary", k=2**30), "choose a k from 1"),
        (TreeKey("knomial_2", k=1), "choose a k from 2"),
        (TreeKey(WAVE, latencies=(0, 1, 1, 1)), "crashes"),
        (TreeKey(WAVE, latencies=(2**30, 1, 1, 1)), "overflow"),
    ],
)
def test_what_would_crash_mpich_is_refused(key, message):
    with pytest.raises(TunerError, match=message):
        build_tree(key, placed((0, 0), (0, 0), (0, 1)))
