"""Real MPICH judges what we say about tuning files."""

import json
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from algorithms.candidate import Candidate
from tests.tuning_json.fingerprints import Probe, fingerprints, run_probes
from tests.tuning_json.trees import (
    CALL_KEYS,
    COMM_KEYS,
    DOUBLING,
    builtin,
    kary,
    leaf,
    random_tree,
    with_branches,
)
from topology.placement import Shape
from tuning_json.findings import ABORTS_AT_START
from tuning_json.mpich.calls import Call, CommKind, Operation
from tuning_json.mpich.graft import graft
from tuning_json.mpich.lint import lint
from tuning_json.mpich.resolve import Selection, resolve, takes_effect
from tuning_json.table import Rule

TREES = {"allreduce": "MPIR_Allreduce_intra_tree", "ireduce": "MPIR_Ireduce_intra_tsp_tree"}
BAND_BYTES = 256


def tree(collective, k, **layers):
    name = "tree" if collective == "allreduce" else "tsp_tree"
    shape = {"tree_type": "kary", "k": k, "chunk_size": 0, "buffer_per_child": 0}
    return Candidate.of(collective, name, **shape, **layers)


def chain(collective, **layers):
    return Candidate.of(collective, "tsp_ring", chunk_size=64, buffer_per_child=0, **layers)


CANDIDATES = {
    Shape(5): [
        Candidate.of("allreduce", "ring"),
        Candidate.of("allreduce", "recexch", k=3, single_phase_recv=0),
        tree("allreduce", 3),
        tree("reduce", 3),
        chain("reduce"),
        chain("ireduce"),
    ],
    Shape(4, 2): [
        Candidate.of("allreduce", "ring"),
        Candidate.of("allreduce", "ring", composition="beta"),
        tree("allreduce", 1, composition="alpha", shm="mpir"),
        tree("reduce", 1, composition="beta", shm="release_gather"),
        tree("reduce", 3, composition="gamma"),
        tree("ireduce", 3),
    ],
    Shape(2, 4): [
        tree("reduce", 1, composition="alpha", shm="mpir"),
        Candidate.of("allreduce", composition="alpha", shm="mpir"),
        Candidate.of("allreduce", composition="beta"),
    ],
    Shape(1, 4): [
        Candidate.of("allreduce", "ring", composition="gamma", shm="mpir"),
        tree("allreduce", 1, composition="beta"),
        Candidate.of("reduce", composition="beta", shm="mpir"),
    ],
}


@pytest.mark.parametrize(
    "shape",
    [pytest.param(s, marks=[pytest.mark.slow] * (s.ranks > 5), id=str(s)) for s in CANDIDATES],
)
def test_grafted_files_do_what_the_forced_cvars_did(each_library, shape, tmp_path):
    base, version = builtin(each_library), each_library.version
    rules = [
        Rule(candidate, shape.nodes, shape.nodes, shape.ppn, n * BAND_BYTES, n * BAND_BYTES + 64)
        for n, candidate in enumerate(CANDIDATES[shape], 1)
    ]
    trees = graft(base, rules, version)
    inside = {
        Probe(rule.collective, size): rule.candidate
        for rule in rules
        for size in (rule.min_bytes, rule.max_bytes)
    }
    outside = [
        probe
        for rule in rules
        for probe in (
            Probe(rule.collective, rule.min_bytes - 4),
            Probe(rule.collective, rule.max_bytes + 4),
            Probe(rule.collective, rule.min_bytes, "even ranks"),
            Probe(rule.collective, rule.min_bytes, "self"),
            Probe(rule.collective, rule.min_bytes, operation=Operation.COMMUTATIVE),
            Probe(rule.collective, rule.min_bytes, operation=Operation.NON_COMMUTATIVE),
        )
    ]
    resolved = {
        probe: resolve(trees, version, probe.collective, shape, probe.size_bytes)
        for probe in inside
    }
    forced = {replace(p, forced=c): None for table in (inside, resolved) for p, c in table.items()}
    plain = [*inside, *outside]
    untuned = fingerprints(each_library, shape, None, [*plain, *forced], tmp_path)
    tuned = fingerprints(each_library, shape, trees, plain, tmp_path)

    for probe, candidate in inside.items():
        assert tuned[probe] != untuned[probe], candidate
        assert tuned[probe] == untuned[replace(probe, forced=candidate)], candidate
        assert tuned[probe] == untuned[replace(probe, forced=resolved[probe])], candidate
        assert takes_effect(trees, version, candidate, shape, probe.size_bytes)
        assert not takes_effect(base, version, candidate, shape, probe.size_bytes)
    assert [probe for probe in outside if tuned[probe] != untuned[probe]] == []


def every_key_in_turn(random, name):
    """One band of sizes for each key, and random trees for the smallest and largest sizes."""

    def any_leaf():
        return kary(name, random.randint(1, 3))

    bands = {"avg_msg_size<=32": random_tree(random, any_leaf, 2, ["count<pow2", *COMM_KEYS])}
    for number, key in enumerate([*COMM_KEYS, *CALL_KEYS]):
        bands[f"avg_msg_size<={256 + 4 * number}"] = {key: kary(name, 1), "any": kary(name, 2)}
    return bands | {"avg_msg_size=any": random_tree(random, any_leaf, 3)}


# The world, and in it each communicator with the layers that bring it to the MPIR tree.
VIEWS = {
    Shape(4, 2): [
        ("allreduce", "world", CommKind.BLOCKS, Shape(4, 2), {"composition": "beta"}),
        ("allreduce", "world", CommKind.BLOCKS, Shape(4, 2), {}),
        ("allreduce", "even ranks", CommKind.FLAT, Shape(4), {}),
        ("ireduce", "all but two", CommKind.BLOCKS, Shape(3, 2), {}),
        ("ireduce", "even ranks first", CommKind.SCATTERED, Shape(4, 2), {}),
    ],
    Shape(1, 4): [
        ("allreduce", "world", CommKind.ONE_NODE, Shape(1, 4), {"composition": "beta"}),
    ],
    # Two leaders add up alike in any tree, so only the choice within the nodes shows.
    Shape(2, 4): [
        ("reduce", "world", CommKind.BLOCKS, Shape(2, 4), {"composition": "beta", "shm": "mpir"}),
    ],
}


@pytest.mark.parametrize(
    ("world", "seed"),
    [
        (Shape(1, 4), 0),
        *(pytest.param(w, seed, marks=pytest.mark.slow) for w in VIEWS for seed in (1, 2)),
    ],
    ids=str,
)
def test_random_trees_lead_where_we_say(each_library, world, seed, tmp_path):
    random, version = Random(seed), each_library.version
    branches = {
        collective: random_tree(random, lambda n=name: every_key_in_turn(random, n), 2, COMM_KEYS)
        for collective, name in TREES.items()
    }
    if world == Shape(2, 4):
        branches["reduce"] = leaf("MPIR_Reduce_allcomm_nb")
    trees = with_branches(builtin(each_library), **branches)
    threaded = seed == 2
    sizes = [12, 16, *range(256, 256 + 4 * (len(COMM_KEYS) + len(CALL_KEYS) + 4), 4)]
    expected, unexpected = {}, {}
    for (collective, name, comm, shape, layers), size in product(VIEWS[world], sizes):
        operation = random.choice([Operation.BUILT_IN, Operation.COMMUTATIVE])
        above = Candidate.of(collective, **layers)
        call = Call(collective, comm, shape, size, operation, threaded)
        steps = Selection.of(trees, version, above).follow(call)
        reached = [step.leaf for step in steps if step.leaf and step.leaf.name in TREES.values()]
        k = dict(reached[0].params)["k"]
        probe = Probe(collective, size, name, operation, above)
        expected[probe] = replace(probe, forced=tree(collective, k, **layers))
        unexpected[probe] = replace(probe, forced=tree(collective, 1 if k > 1 else 2, **layers))
    probes = [*expected, *expected.values(), *unexpected.values()]
    level = "multiple" if threaded else "single"
    seen = fingerprints(each_library, world, trees, probes, tmp_path, level)
    assert [probe for probe in expected if seen[probe] != seen[expected[probe]]] == []
    assert [probe for probe in expected if seen[probe] == seen[unexpected[probe]]] == []


@pytest.mark.parametrize(("shape", "ranks"), [(Shape(4), 4), (Shape(3, 2), 3)], ids=str)
def test_a_grafted_bcast_tree_is_the_one_dumped(each_library, shape, ranks, tmp_path):
    version = each_library.version
    candidate = Candidate.of("bcast", "tree", tree_type="knomial_1", k=4, is_non_blocking=1)
    if shape.ppn > 1:
        candidate = candidate.with_params(composition="alpha", shm="release_gather")
    rule = Rule(candidate, shape.nodes, shape.nodes, shape.ppn, 1000, 2000)
    trees = graft(builtin(each_library), [rule], version)
    assert takes_effect(trees, version, candidate, shape, 1000)
    for size in (996, 1000):
        assert not list(tmp_path.glob("colltree*"))
        probes = [Probe("bcast", size)]  # multi-threaded, as release_gather dumps its trees too
        fingerprints(each_library, shape, trees, probes, tmp_path, "multiple", COLL_TREE_DUMP=1)
    assert len(list(tmp_path.glob("colltree*"))) == ranks
    root = json.loads((tmp_path / "colltree0.json").read_text())
    assert sorted(root["children"]) == list(range(1, ranks))


def nested(levels, inner):
    return {"any": nested(levels - 1, inner)} if levels else inner


def starts(library, trees, folder):
    return not run_probes(library, Shape(1), trees, [], folder).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    "branch",
    [
        {"avg_msg_size<=8": DOUBLING},
        {"any": DOUBLING, "comm_size<=4": DOUBLING, "comm_size=any": DOUBLING},
        {"Comm_size=any": DOUBLING},
        {"COMM_SIZE<=4": DOUBLING, "any": DOUBLING},
        {"is_commutative=yes": {}, "any": DOUBLING},
        DOUBLING | {"k=2": {}},
        leaf("MPIR_Allreduce_intra_Ring"),
        *(nested(levels, DOUBLING) for levels in (28, 29)),
        *(nested(levels, kary(TREES["allreduce"], 2)) for levels in (27, 28)),
    ],
)
def test_lint_knows_which_files_abort_mpi_init(each_library, branch, tmp_path):
    trees = with_branches(builtin(each_library), allreduce=branch)
    findings = lint(trees.mpir, each_library.version)
    fatal = any(finding.consequence == ABORTS_AT_START for finding in findings)
    assert starts(each_library, trees, tmp_path) != fatal


@pytest.mark.parametrize(
    ("edit", "fatal"),
    [
        (lambda text: "/* site */\r\n" + text[:-1] + ",} // end\n", False),
        (lambda text: text.replace('"', "'"), False),
        (lambda text: "\N{BYTE ORDER MARK}" + text, True),
        (lambda text: text[:-1], True),
    ],
)
def test_lint_reads_json_as_mpich_does(each_library, edit, fatal, tmp_path):
    base = builtin(each_library)
    trees = replace(base, mpir=edit(base.mpir))
    assert any(finding.is_error for finding in lint(trees.mpir, each_library.version)) == fatal
    assert starts(each_library, trees, tmp_path) != fatal


def test_lint_knows_that_ireduce_trees_abort_on_a_lone_leader(each_library, tmp_path):
    trees = with_branches(
        builtin(each_library),
        reduce=leaf("MPIR_Reduce_allcomm_nb"),
        ireduce={
            "is_commutative=yes": kary(TREES["ireduce"], 2),
            "is_commutative=no": leaf("MPIR_Ireduce_intra_sched_binomial"),
        },
    )
    assert run_probes(each_library, Shape(1, 2), trees, [Probe("reduce", 256)], tmp_path).returncode
    (problem,) = (f.problem for f in lint(trees.mpir, each_library.version) if f.is_error)
    assert "single rank" in problem
