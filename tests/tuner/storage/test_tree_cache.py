from random import Random

import pytest

from algorithms.candidate import Candidate
from algorithms.mpich.terms import WAVE
from algorithms.trees import TreeKey, build_tree
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.placement import Placement, Shape
from tuner.storage import tree_cache
from tuner.storage.tree_cache import TreeCache
from tuning_json.table import Rule

KEY = TreeKey(WAVE, root=3)


def placement_of(shape):
    return Placement(example_dragonfly(shape.nodes).nodes, shape.ppn)


PLACEMENT = placement_of(Shape(16, 2))


@pytest.mark.parametrize("shape", [Shape(1), Shape(16, 2)])
def test_another_process_reads_the_tree_without_building_it(tmp_path, monkeypatch, shape):
    tree = TreeCache(tmp_path).get(TreeKey(WAVE), placement_of(shape))
    monkeypatch.delattr(tree_cache, "build_tree")
    assert TreeCache(tmp_path).get(TreeKey(WAVE), placement_of(shape)) == tree


def test_each_key_placement_and_communicator_has_its_own_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_cache, "_RANKS_IN_MEMORY", 40)
    cases = [
        (KEY, PLACEMENT, False),
        (KEY, PLACEMENT, True),
        (KEY, Placement(PLACEMENT.nodes), False),
        (KEY, Placement(PLACEMENT.nodes[::-1], 2), False),
        (TreeKey(WAVE, root=3, reorder=False), PLACEMENT, False),
        (TreeKey(WAVE, root=3, latencies=(1, 9, 3, 1)), PLACEMENT, False),
    ]
    cache = TreeCache(tmp_path)
    for case in cases * 2:
        assert cache.get(*case) == build_tree(*case)
    cache.get(TreeKey(WAVE, root=3, k=8), PLACEMENT)
    cache.get(KEY, Placement(PLACEMENT.nodes), leaders_only=True)
    assert len(cache.ids()) == len(cases)
    assert len(list(cache.folder.glob("nodes-*"))) == 2


@pytest.mark.parametrize("pattern", ["tree-*", "nodes-*"])
def test_a_damaged_file_never_gives_a_wrong_tree_and_is_rebuilt(tmp_path, pattern):
    cache = TreeCache(tmp_path)
    tree = cache.get(KEY, PLACEMENT)
    (tree_id,), (path,) = cache.ids(), cache.folder.glob(pattern)
    cached, whole, random = cache.find(tree_id), path.read_bytes(), Random(1)
    damaged = [b"", b"[]", b"\xff", whole[:50], whole.replace(b'"version":1', b'"version":2')]
    for at in random.sample(range(len(whole)), 40):
        damaged.append(whole[:at] + bytes([random.choice(b'019a"{-')]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        assert cache.find(tree_id) in (None, cached)
        assert TreeCache(tmp_path).get(KEY, PLACEMENT) == tree
        assert cache.find(tree_id) == cached


def test_a_folder_that_cannot_be_written_still_gives_trees(tmp_path):
    (tmp_path / "trees").touch()
    assert TreeCache(tmp_path).get(KEY, PLACEMENT) == build_tree(KEY, PLACEMENT)


def test_rules_point_at_the_trees_of_their_shapes_and_communicator(tmp_path):
    wave = Candidate.of("bcast", "tree", tree_type=WAVE, k=4)
    wide = Rule(wave, 8, 16, 1, 0, 1024)
    flat = Rule(wave.with_params(composition="gamma"), 8, 8, 2, 0, 64)
    by_node = Rule(wave.with_params(composition="alpha"), 8, 8, 2, 65, 128)
    no_tree = Rule(Candidate.of("bcast", "binomial"), 8, 16, 1, 1025, 4096)
    cache = TreeCache(tmp_path)
    for nodes in (8, 16, 32):
        cache.get(TreeKey("kary"), placement_of(Shape(nodes)))
    cache.note_rules([wide, flat, by_node, no_tree], placement_of)
    used = {
        (cache.find(tree_id).placement.shape, cache.find(tree_id).leaders_only): rules
        for tree_id, rules in TreeCache(tmp_path).rules_by_tree().items()
    }
    assert used == {
        (Shape(8), False): [wide],
        (Shape(16), False): [wide],
        (Shape(8, 2), False): [flat],
        (Shape(8, 2), True): [by_node],
    }
    cache.note_rules([], placement_of)
    assert cache.rules_by_tree() == {}


def test_the_network_is_kept(tmp_path):
    assert TreeCache(tmp_path).network() is None
    TreeCache(tmp_path).note_network(EXAMPLE_NETWORK)
    assert TreeCache(tmp_path).network() == EXAMPLE_NETWORK
