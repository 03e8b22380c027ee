from collections import Counter
from functools import partial

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, algorithms_for, composition_of, needs_coordinates
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.space import Space
from algorithms.mpich.terms import WAVE, WAVE_DEFAULTS
from algorithms.trees import build_tree, tree_key
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.placement import Placement

MIB = 1 << 20


def placement(nodes=16, ppn=1):
    return Placement(example_dragonfly(nodes).nodes, ppn)


def space(collective, nodes=16, ppn=1, **options):
    return Space(collective, (5, 0), placement(nodes, ppn), EXAMPLE_NETWORK, **options)


def names(candidates):
    return {candidate.algorithm for candidate in candidates}


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_holds_the_default_and_every_algorithm_with_every_parameter(collective):
    candidates = space(collective, ppn=4).candidates(MIB)
    assert candidates[0] == Candidate(collective)
    assert len(set(candidates)) == len(candidates) < 700
    timed = [a for a in algorithms_for(collective, (5, 0)) if Needs.IN_PLACE not in a.needs]
    assert names(candidates) == {"default", *(algorithm.name for algorithm in timed)}
    for candidate in candidates:
        if algorithm := algorithm_of(candidate):
            assert all(candidate.get(p.name) in p.values for p in algorithm.parameters)


def test_preconditions():
    allreduce = space("allreduce", nodes=12)
    assert "reduce_scatter_allgather" not in names(allreduce.candidates(56))
    assert "reduce_scatter_allgather" in names(allreduce.candidates(64))
    assert "smp" not in names(allreduce.candidates(MIB))


def test_chunks_split_the_message_and_one_radix_stands_for_those_past_the_ranks():
    candidates = space("allreduce", nodes=6).candidates(32_768)
    assert {c.get("chunk_size") for c in candidates} == {None, 0, 8192}
    assert {c.get("k") for c in candidates if c.algorithm == "recexch"} == {2, 3, 4, 8}
    assert "pipelined_tree" not in names(space("bcast").candidates(8192))


def test_each_tree_appears_once_under_a_name_that_a_file_can_give():
    trees = [c for c in space("bcast").candidates(8) if c.get("is_non_blocking") == 1]
    built = Counter(build_tree(tree_key(candidate), placement()) for candidate in trees)
    assert set(built.values()) == {1}
    flat = Candidate.of("bcast", "tree", tree_type="kary", k=16, is_non_blocking=1)
    assert flat in trees
    assert flat.with_params(tree_type="knomial_1") not in trees
    assert any(map(needs_coordinates, trees))


def test_file_candidates_keep_their_identity_as_sizes_grow():
    files = space("reduce", topology_trees=False)
    assert set(files.candidates(8)) < set(files.candidates(MIB))
    everything = space("reduce").candidates(MIB)
    assert [c for c in everything if not needs_coordinates(c)] == files.candidates(MIB)


def test_wave_overheads_grow_with_the_size():
    def overheads(size_bytes):
        candidates = space("bcast", nodes=64).candidates(size_bytes)
        waves = [c for c in candidates if c.algorithm == "tree" and c.get("tree_type") == WAVE]
        assert all(c.number(name) >= 1 for c in waves for name in WAVE_DEFAULTS)
        return [c.number("topo_overhead") / c.number("topo_diff_groups") for c in waves]

    assert max(overheads(MIB)) > 1 > max(overheads(8))


def test_only_what_the_library_offers():
    def offers(cvar, value):
        return value != "ring" and cvar != "ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL"

    everything = names(space("allreduce").candidates(MIB))
    offered = names(space("allreduce", offers=offers).candidates(MIB))
    assert everything - offered == {"ring", "recursive_multiplying"}


@pytest.mark.parametrize("nodes", [1, 4])
@pytest.mark.parametrize("collective", ["allreduce", "bcast", "reduce"])
def test_only_compositions_that_work_within_nodes_take_shm(collective, nodes):
    _, *candidates = space(collective, nodes, ppn=4).candidates(1024)
    assert {c.get("shm") for c in candidates} == {None, "mpir", "release_gather"}
    for candidate in candidates:
        assert bool(candidate.get("shm")) == bool(composition_of(candidate).within_node)
    assert (names(c for c in candidates if c.get("shm")) == {"default"}) == (nodes == 1)
    threaded = space(collective, nodes, ppn=4, multi_threaded=True).candidates(1024)
    assert {c.get("shm") for c in threaded} == {None, "mpir"}


def test_real_libraries_offer_the_whole_space(each_library):
    for collective in COLLECTIVES:
        arguments = (collective, each_library.version, placement(4, 2), EXAMPLE_NETWORK)
        has_trees = collective not in ("iallreduce", "ibcast")
        space = partial(Space, *arguments, topology_trees=has_trees)
        assert space(offers=each_library.offers).candidates(MIB) == space().candidates(MIB)
