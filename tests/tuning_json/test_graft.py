import json
from dataclasses import replace
from itertools import product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES, takes_one_choice
from algorithms.mpich.catalog import SHARED_MEMORY_ALGORITHMS, algorithms_for
from algorithms.mpich.entries import COMPOSITIONS
from algorithms.mpich.faults import faults_of
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import FILE_TREE_TYPES, WAVE_DEFAULTS
from tests.tuning_json.trees import DOUBLING, builtin, kary, random_tree, with_branches
from topology.errors import TunerError
from topology.placement import Shape
from tuning_json.mpich.builtin import PAGE_BYTES, Layer, layer_of, read_builtin
from tuning_json.mpich.calls import Call, CommKind, Fact, Operation, world_of
from tuning_json.mpich.conditions import COMMUNICATOR_FACTS, DEFINED_FOR
from tuning_json.mpich.graft import graft, set_wave_latencies
from tuning_json.mpich.lint import lint
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.resolve import Selection, resolve, takes_effect
from tuning_json.mpich.selection_tree import choose
from tuning_json.table import EVERY_SIZE, Rule

RING = Candidate.of("allreduce", "ring")
EXCHANGE = Candidate.of("allreduce", "recexch", k=4, single_phase_recv=1)
SIZES = (0, 4, 8, 12, 60, 64, 320, 2048, 2052, 12288, 65536, 1 << 20, 1 << 32)


def rule(candidate, nodes, ppn=1, min_bytes=64, max_bytes=65536):
    return Rule(candidate, nodes, nodes, ppn, min_bytes, max_bytes)


def ireduce_tree(collective, k):
    params = {"tree_type": "knomial_1", "k": k, "chunk_size": 0, "buffer_per_child": 0}
    return Candidate.of(collective, "tsp_tree", **params)


def errors(trees, version):
    return [f for layer in Layer for f in lint(trees.text(layer), version) if f.is_error]


def random_rules(random, version):
    rules = []
    for collective, nodes, ppn in random.sample(list(product(COLLECTIVES, (1, 3, 8), (1, 4))), 5):
        edges = sorted(random.sample(SIZES[1:-1], 3))
        bands = ((edges[0], edges[1]), (edges[1] + 1, edges[2]))
        for low, high in [(0, EVERY_SIZE)] if takes_one_choice(collective) else bands:
            algorithm = random.choice(algorithms_for(collective, version))
            params = {
                p.name: random.choice(FILE_TREE_TYPES if p.name == "tree_type" else p.values)
                for p in algorithm.parameters
            }
            compositions = [c for c in COMPOSITIONS if c.collective == collective and c.cvar_value]
            if ppn > 1 and compositions and random.random() < 0.7:
                composition = random.choice(compositions)
                params["composition"] = composition.name
                if composition.within_node:
                    params["shm"] = random.choice(SHARED_MEMORY_ALGORITHMS)
            candidate = Candidate.of(collective, algorithm.name, **params)
            rule = Rule(candidate, nodes, nodes + random.randint(0, 1), ppn, low, high)
            if not faults_of(candidate, version, Delivery.FILE):
                rules.append(rule)
    return rules


def may_touch(rule, call):
    """Stated apart from the graft: what no tree can tell from one of a rule's own calls."""
    calls = {"allreduce": ("bcast", "reduce"), "reduce": ("ireduce",)}.get(rule.collective, ())
    inner = call.comm in (CommKind.LEADERS, CommKind.NODE)
    ranks = call.shape.ranks
    is_total = COLLECTIVES[rule.collective].size_key == "total_msg_size"
    least_bytes = rule.min_bytes / 1.5 if is_total and rule.min_bytes < 16 else rule.min_bytes
    return (
        call.collective in (rule.collective, *calls)
        and (least_bytes <= call.size_bytes <= rule.max_bytes or rule.collective == "barrier")
        and (
            call.operation is Operation.BUILT_IN
            or call.collective not in DEFINED_FOR["is_op_built_in"]
        )
        and call.comm is not CommKind.INTER
        and (
            rule.ppn > 1 and (ranks == rule.ppn or rule.min_nodes <= ranks <= rule.max_nodes)
            if inner
            else rule.covers_shape(call.shape)
        )
    )


def random_calls(random, rules):
    for _ in range(300):
        near = random.choice(rules)
        shape = Shape(random.randint(1, 10), random.choice((1, 2, 4, near.ppn)))
        if random.random() < 0.5:
            shape = Shape(max(1, near.min_nodes + random.randint(-1, 2)), near.ppn)
        size = random.choice((*SIZES, max(0, near.min_bytes - 1), near.max_bytes % EVERY_SIZE + 1))
        collective = random.choice((*COLLECTIVES, near.collective, "iallreduce", "alltoall"))
        operation = random.choice((*Operation, Operation.BUILT_IN))
        call = Call(collective, world_of(shape), shape, size, operation, random.random() < 0.3)
        yield from (call, call.among_leaders(), replace(call, comm=CommKind.INTER))
        if shape.ppn > 1:
            yield call.within_node(collective)


@settings(max_examples=5)
@given(seed=st.integers(0, 1 << 30))
def test_nothing_changes_outside_the_rules(each_library, seed):
    random, version = Random(seed), each_library.version
    base = builtin(each_library)
    if site := seed % 2:
        tree = random_tree(random, lambda: kary("MPIR_Allreduce_intra_tree", seed % 5 + 2), 1)
        tree = random_tree(random, lambda: random.choice((tree, DOUBLING)), 2)
        base = with_branches(base, allreduce=tree)
    rules = random_rules(random, version)
    trees = graft(base, rules, version)
    assert site or errors(trees, version) == []
    assert trees == graft(base, rules[::-1], version)
    for call in random_calls(random, rules):
        if not any(may_touch(rule, call) for rule in rules):
            facts = call.facts(version)
            for layer in Layer:
                before, after = (load_tree(t.text(layer), layer, version) for t in (base, trees))
                assert choose(after, facts)[1] == choose(before, facts)[1], (layer, call)


@settings(max_examples=3)
@given(seed=st.integers(0, 1 << 30))
def test_a_lone_rule_does_what_its_cvars_do_wherever_they_apply(each_library, seed):
    base, version = builtin(each_library), each_library.version
    for one in random_rules(Random(seed), version):
        trees = graft(base, [one], version)
        for nodes, size in product((one.min_nodes, one.max_nodes), (one.min_bytes, one.max_bytes)):
            shape = Shape(nodes, one.ppn)
            call = Call(one.collective, world_of(shape), shape, size)
            timed = Selection.of(base, version, one.candidate).follow(call)
            runs = Selection.of(trees, version).follow(call)
            if shape.ranks > 1 and takes_effect(trees, version, one.candidate, shape, size):
                assert [step.leaf for step in runs] == [step.leaf for step in timed]
            elif shape.ranks > 1:
                algorithm = {a.name: a for a in algorithms_for(one.collective, version)}
                needs = algorithm[one.candidate.algorithm].needs
                fragile = {Needs.PARENT_COMM, Needs.COUNT_AT_LEAST_POW2, Needs.IN_PLACE} & {*needs}
                is_unmet = Needs.POW2_RANKS in needs and shape.ranks.bit_count() > 1
                gamma = (one.collective, one.candidate.get("composition")) == ("allreduce", "gamma")
                assert fragile or is_unmet or gamma or nodes in (1, one.ppn), one


def test_layouts_with_equal_rank_counts_get_their_own_rules(each_library):
    base, version = builtin(each_library), each_library.version
    flat = Candidate.of("allreduce", "recursive_multiplying", k=3, composition="beta")
    trees = graft(base, [rule(RING, 16), rule(EXCHANGE, 4, 4), rule(flat, 2, 8)], version)

    def runs(nodes, ppn):
        return resolve(trees, version, "allreduce", Shape(nodes, ppn), 1024)

    assert runs(16, 1) == RING
    assert runs(4, 4) == EXCHANGE.with_params(composition="alpha", shm="release_gather")
    assert runs(2, 8) == flat
    assert {runs(*shape).algorithm for shape in ((8, 2), (4, 1), (16, 4))} == {
        "reduce_scatter_allgather"
    }


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("reduce_scatter_allgather", {}),
        ("default", {}),
        ("k_reduce_scatter_allgather", {"k": 4, "single_phase_recv": 0}),
    ],
)
def test_too_few_wide_elements_keep_the_base_composition(each_library, algorithm, params):
    base, version, shape = builtin(each_library), each_library.version, Shape(8, 4)
    flat = Candidate.of("allreduce", algorithm, composition="beta", **params)
    trees = graft(base, [rule(flat, 8, 4, min_bytes=1)], version)
    doubles = Call("allreduce", world_of(shape), shape, 256).facts(version)
    wide = doubles | {Fact.COUNT: 8, Fact.SHORT: True}
    before, after = (load_tree(each.ch4, Layer.CH4, version) for each in (base, trees))
    assert choose(after, doubles)[1] != choose(before, doubles)[1]
    assert choose(after, wide)[1] == choose(before, wide)[1]


def test_leaders_of_equal_count_follow_the_rule_with_more_ranks_per_node(each_library):
    version = each_library.version
    trees = graft(builtin(each_library), [rule(RING, 4, 2), rule(EXCHANGE, 4, 8)], version)
    assert takes_effect(trees, version, EXCHANGE, Shape(4, 8), 1024)
    assert not takes_effect(trees, version, RING, Shape(4, 2), 1024)


def test_ireduce_keeps_its_own_rule_where_reduce_hands_over(library):
    lent, own = ireduce_tree("reduce", 4), ireduce_tree("ireduce", 8)
    rules = [rule(lent, 8), rule(own, 8, min_bytes=4096)]
    trees = graft(builtin(library), rules, library.version)

    def k(collective, size):
        return resolve(trees, library.version, collective, Shape(8), size).get("k")

    assert [k(c, size) for c in ("reduce", "ireduce") for size in (1024, 4096)] == [4, 8, 4, 8]
    assert not takes_effect(trees, library.version, lent, Shape(8), 4096)


def test_allreduce_does_not_take_shared_memory_from_a_bcast_rule(library):
    allreduce = Candidate.of("allreduce", composition="alpha", shm="mpir")
    bcast = Candidate.of("bcast", "scatter_ring_allgather")
    rules = [rule(allreduce, 3, 4), rule(bcast, 3, 4, max_bytes=1024)]
    trees = graft(builtin(library), rules, library.version)
    assert (
        resolve(trees, library.version, "bcast", Shape(3, 4), 1024).get("shm") == "release_gather"
    )
    assert not takes_effect(trees, library.version, allreduce, Shape(3, 4), 1024)
    assert takes_effect(trees, library.version, allreduce, Shape(3, 4), 2048)


def test_an_algorithm_that_is_never_reached_has_no_effect(library):
    trees = graft(builtin(library), [rule(RING, 1, 2)], library.version)
    assert not takes_effect(trees, library.version, RING, Shape(1, 2), 1024)
    assert takes_effect(trees, library.version, RING, Shape(1, 2), 1024, multi_threaded=True)


def test_untouched_layers_and_collectives_keep_their_text(library):
    base = builtin(library)
    assert graft(base, [], library.version) == base
    trees = graft(base, [rule(RING, 16)], library.version)
    assert (trees.ch4, trees.posix) == (base.ch4, base.posix)
    before, after = json.loads(base.mpir), json.loads(trees.mpir)
    assert [key for key in before if before[key] != after[key]] == ["collective=allreduce"]


def test_thresholds_stay_within_31_bits(library):
    trees = graft(builtin(library), [rule(RING, 16, max_bytes=1 << 40)], library.version)
    assert errors(trees, library.version) == []
    assert resolve(trees, library.version, "allreduce", Shape(16), 1 << 30) == RING


def test_a_base_may_test_the_communicator_above_its_collectives(library):
    base = builtin(library)
    wrapped = replace(base, mpir=f'{{"comm_size<=4": {base.mpir}, "any": {base.mpir}}}')
    trees = graft(wrapped, [rule(RING, 16)], library.version)
    assert errors(trees, library.version) == []
    assert resolve(trees, library.version, "allreduce", Shape(16), 1024) == RING


def test_wave_latencies_reach_every_tree_leaf(library):
    site = {"is_commutative=yes": {"algorithm=MPIR_Ireduce_intra_tsp_tree": {"k=2": {}}}}
    base = with_branches(builtin(library), ireduce=site)
    own = ireduce_tree("reduce", 4).with_params(topo_overhead=7)
    trees = graft(base, [rule(own, 8)], library.version)
    assert "topo_overhead=7" in trees.mpir
    assert f"topo_diff_groups={WAVE_DEFAULTS['topo_diff_groups']}" in trees.mpir
    text = set_wave_latencies(trees, "reduce", dict.fromkeys(WAVE_DEFAULTS, 5)).mpir
    assert text.count("topo_overhead=") == text.count("topo_overhead=5") == text.count("tsp_tree")
    assert set_wave_latencies(trees, "bcast", WAVE_DEFAULTS) == trees


def test_files_are_told_apart_and_never_fill_a_page(each_library):
    base = builtin(each_library)
    assert [layer_of(base.text(layer)) for layer in Layer] == list(Layer)
    full = base.posix.ljust(PAGE_BYTES)
    assert base.with_file(full) == replace(base, posix=full + "\n")


def test_a_library_without_trees_is_refused(tmp_path):
    (tmp_path / "libmpi.so").write_bytes(b"\x7fELF")
    with pytest.raises(TunerError, match="no built-in ch4 or posix or mpir"):
        read_builtin(tmp_path / "libmpi.so")


def test_a_call_is_asked_nothing_that_mpich_could_have_settled_for_its_communicator(library):
    version, shape = library.version, Shape(8)
    trees = graft(builtin(library), [rule(RING, 4), rule(RING, 8), rule(EXCHANGE, 16)], version)
    call = Call("allreduce", world_of(shape), shape, 8, Operation.BUILT_IN, False)
    path, _ = choose(load_tree(trees.mpir, Layer.MPIR, version), call.facts(version))
    asked = [branch.condition.fact for branch in path[1:] if branch.condition.fact]
    is_settled = [fact in COMMUNICATOR_FACTS for fact in asked]
    assert is_settled == sorted(is_settled, reverse=True)
    assert Fact.RANKS in asked


def test_a_rule_tests_the_size_key_of_its_collective(each_library):
    base, version = builtin(each_library), each_library.version
    ring = Candidate.of("allgather", "ring")
    trees = graft(base, [rule(ring, 6, min_bytes=64, max_bytes=256)], version)
    assert not errors(trees, version)
    runs = {size: takes_effect(trees, version, ring, Shape(6), size) for size in (63, 64, 256, 257)}
    assert runs == {63: False, 64: True, 256: True, 257: False}


def test_a_rule_on_totals_keeps_to_its_sizes_across_many_node_counts(library):
    doubling = Candidate.of("reduce_scatter", "recursive_doubling")
    base, version = builtin(library), library.version
    trees = graft(base, [Rule(doubling, 17, 1024, 1, 8, 3000)], version)
    assert not errors(trees, version)
    assert len(trees.mpir) < len(base.mpir) + 25_000
    for nodes in (16, 17, 24, 25, 32, 33, 100, 513, 768, 769, 1024, 1025):
        runs = [takes_effect(trees, version, doubling, Shape(nodes), n) for n in (4, 8, 2000, 3001)]
        is_covered = 17 <= nodes <= 1024
        assert runs == [False, is_covered, is_covered, False], nodes
