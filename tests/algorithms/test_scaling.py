"""A candidate's parameters keep their meaning on another placement."""

import pytest

from algorithms.candidate import Candidate
from algorithms.scaling import carried, spans_of
from topology.model import Node
from topology.placement import Placement


def placement(nodes, per_switch, per_group, ppn=1):
    places = (Node(f"n{i}", i // per_group, i // per_switch) for i in range(nodes))
    return Placement(tuple(places), ppn)


def forms(candidate, old, new, offered, size_bytes=8):
    return carried(
        candidate, list(zip(spans_of(old), spans_of(new), strict=True)), size_bytes, offered
    )


def tree(k, **params):
    return Candidate.of("bcast", "tree", k=k, **params)


@pytest.mark.parametrize(
    ("k", "expected"),
    [(2, [2]), (4, [48, 4]), (8, [96, 8]), (16, [960, 16]), (32, [960, 32])],
    ids=["no meaning", "a switch", "a group", "all nodes", "more than all"],
)
def test_a_radix_takes_in_what_it_took_in_before(k, expected):
    found = forms(tree(k), placement(16, 4, 8), placement(960, 48, 96), [tree(2), tree(4)])
    assert [form.get("k") for form in found] == expected


def test_a_radix_stops_where_memory_or_the_library_would():
    old, new = placement(6, 6, 6), placement(5000, 5000, 5000)
    assert forms(tree(8), old, new, [tree(8)])[0] == tree(1024)
    assert forms(tree(8), old, new, [tree(8)], size_bytes=16 << 20)[0] == tree(16)
    chain = Candidate.of("bcast", "chain", fanout=8, segsize=0)
    assert forms(chain, old, new, [chain])[0].get("fanout") == 32
    assert forms(tree(8), old, new, [tree(2)]) == []  # as where only radix 2 is free of faults


def test_one_of_ours_needs_only_its_algorithm_to_be_offered_and_keeps_its_limits():
    old, new = placement(4, 4, 4), placement(64, 16, 64)
    trees = Candidate.of("bcast", "disjoint_trees", k=4, chunk_size=8192)
    assert forms(trees, old, new, [trees.with_params(k=2, chunk_size=0)]) == [trees]
    assert forms(trees, old, new, [tree(4)]) == []


def test_more_ranks_on_a_node_add_their_parameters_and_fewer_take_them_away():
    alone, shared = placement(6, 2, 2), placement(6, 2, 2, ppn=4)
    layered = [tree(2, composition="alpha"), tree(2, composition="beta")]
    assert forms(tree(2), alone, shared, layered) == layered
    assert forms(layered[0], shared, alone, [tree(2)]) == [tree(2)]
