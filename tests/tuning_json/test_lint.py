import json

import pytest

from tests.tuning_json.trees import DOUBLING, RING, builtin, kary, leaf, with_branches
from tuning_json.mpich.builtin import PAGE_BYTES, Layer
from tuning_json.mpich.leaves import kinds_of
from tuning_json.mpich.lint import lint, lint_file

TREE = "MPIR_Allreduce_intra_tree"
HALVING = leaf("MPIR_Allreduce_intra_reduce_scatter_allgather")
FLAT = {"composition=MPIDI_Allreduce_intra_composition_beta": {}}


def new_findings(library, text, layer=Layer.MPIR, version=None):
    version = version or library.version
    known = {(f.path, f.problem) for f in lint(builtin(library).text(layer), version)}
    return [f for f in lint(text, version) if (f.path, f.problem) not in known]


def findings_for(library, branch, layer=Layer.MPIR, version=None, collective="allreduce"):
    text = with_branches(builtin(library), layer, **{collective: branch}).text(layer)
    return new_findings(library, text, layer, version)


def when(key, then):
    return {key: then, "any": DOUBLING}


def tree_with(**changes):
    (params,) = kary(TREE, 2).values()
    return leaf(TREE, **dict(key.split("=") for key in params) | changes)


def test_the_built_in_trees_pass(each_library):
    for layer in Layer:
        findings = lint(builtin(each_library).text(layer), each_library.version)
        assert [finding for finding in findings if finding.is_error] == []


def test_we_know_exactly_the_leaves_that_the_library_does(each_library):
    strings = each_library.path.read_bytes().split(b"\0")
    keys = {s.decode() for s in strings if s.startswith((b"algorithm=M", b"composition=M"))}
    known = {name for layer in Layer for name in kinds_of(layer, each_library.version)}
    assert known == {key.partition("=")[2] for key in keys}


@pytest.mark.parametrize(
    ("branch", "key", "words"),
    [
        (RING, "ring", "needs a commutative operation"),
        (when("is_op_built_in=yes", HALVING), "allgather", "count<pow2"),
        (when("is_commutative=yes", leaf("MPIR_Allreduce_intra_smp")), "smp", "=parent"),
        ({"avg_msg_size<=8": DOUBLING}, "<=8", "avg_msg_size=any"),
        ({"is_commutative=yes": RING}, "intra", "non-commutative operations"),
        ({"any": DOUBLING, "is_commutative=yes": RING}, "any", "keys follow"),
        (when("avg_mgs_size<=8", DOUBLING), "<=8", "did you mean 'avg_msg_size<=8'"),
        (when("Is_Commutative=yes", RING), "=yes", "write 'is_commutative=yes'"),
        (when("avg_msg_size<=4294967304", DOUBLING), "304", "reads it as 8"),
        (when("avg_msg_size<=64k", DOUBLING), "64k", "reads it as 64"),
        (when("is_sendbuf_inplace=yes", DOUBLING), "=yes", "not defined for this collective"),
        ({"comm_size<=128": DOUBLING} | when("comm_size<=32", DOUBLING), "<=32", "never match"),
        (
            when("count<=8", {"count<=9": DOUBLING, "count<=10": DOUBLING, "any": RING}),
            "10",
            "never",
        ),
        (leaf("MPIR_Allreduce_intra_rng"), "rng", "MPIR_Allreduce_intra_ring'"),
        (leaf("MPIR_Bcast_intra_binomial"), "binomial", "belongs to bcast"),
        (leaf("MPIR_Allreduce_inter_reduce_exchange_bcast"), "bcast", "comm_type=inter"),
        (FLAT, "beta", "MPIR_CVAR_CH4_COLL_SELECTION_TUNING_JSON_FILE"),
        (leaf("MPIR_Allreduce_intra_recexch", k=2), "recexch", "missing single_phase_recv"),
        (tree_with(tree_type="topology_wave"), "wave", "plain k-ary tree"),
        (tree_with(tree_type="knomial"), "knomial", "did you mean 'knomial_"),
        (tree_with(k=0), "k=0", "at least 1"),
        (tree_with(k=1), "tree", "k=1 is too small"),
        (tree_with(chunksize=0), "chunksize=0", "did you mean 'chunk_size'"),
        (DOUBLING | {"k=2": {}}, "k=2", "beside a leaf"),
        (when("is_commutative=yes", {}), "=yes", "empty"),
        (when("is_commutative=yes", "ring"), "=yes", "not an object"),
    ],
)
def test_each_trap_is_one_error_with_its_place(library, branch, key, words):
    (finding,) = findings_for(library, branch)
    assert finding.is_error
    assert finding.path[:2] == ("collective=allreduce", "comm_type=intra")
    assert finding.path[-1].endswith(key)
    assert words in str(finding)


@pytest.mark.parametrize(
    "branch",
    [
        when("is_commutative=yes", RING),
        when("is_op_built_in=yes", RING),
        {"is_commutative=no": DOUBLING, "any": RING},
        when("is_op_built_in=yes", {"count<pow2": DOUBLING, "count=any": HALVING}),
        when("comm_size<=16", when("is_op_built_in=yes", {"count<=15": DOUBLING, "any": HALVING})),
        when("avg_msg_size <= 8", tree_with()),
    ],
)
def test_every_way_of_guarding_passes(library, branch):
    assert findings_for(library, branch) == []


@pytest.mark.parametrize(
    ("branch", "words"),
    [
        (when("count<=8", when("comm_size<8", DOUBLING)), "reads it as comm_size<=8"),
        (leaf(TREE, tree_type="kary", k=2, chunk_size=0, buffer_per_child=0), "topo_overhead"),
        (when("is_op_built_in=yes", {"is_commutative=no": RING, "any": RING}), "never taken"),
    ],
)
def test_what_is_harmless_today_is_a_warning(library, branch, words):
    (finding,) = findings_for(library, branch)
    assert not finding.is_error
    assert words in str(finding)


def test_the_version_decides(library):
    ccl = leaf("MPIR_Allreduce_intra_ccl", ccl="auto")
    inner = {"comm_hierarchy=node": DOUBLING} | when("comm_hierarchy=node_roots", DOUBLING)
    effects = [
        [
            finding.consequence.split()[-1]
            for finding in findings_for(library, branch, version=version)
        ]
        for branch in (ccl, inner)
        for version in ((4, 3), (5, 0))
    ]
    assert effects == [["MPI_Init"], ["stack"], [], ["holds"]]


def test_other_collectives_and_layers_have_preconditions_too(library):
    doubling = leaf("MPIR_Allgather_intra_recursive_doubling")
    by_node = {"composition=MPIDI_Allreduce_intra_composition_gamma": {}}
    shared = {"is_commutative=yes": leaf("MPIDI_POSIX_mpi_allreduce_release_gather")}
    ring = {"is_commutative=no": leaf("MPIR_Ireduce_intra_sched_binomial")}
    ring["any"] = leaf("MPIR_Ireduce_intra_tsp_ring", chunk_size=0, buffer_per_child=0)
    for findings, words in (
        (findings_for(library, doubling, collective="allgather"), "comm_size=pow2"),
        (findings_for(library, by_node, Layer.CH4), "comm_size=node_comm_size"),
        (findings_for(library, shared, Layer.POSIX), "is_multi_threaded=no"),
        (findings_for(library, ring, collective="ireduce"), "tsp_tree with"),
    ):
        assert [(f.is_error, words in f.fix) for f in findings] == [(True, True)]


@pytest.mark.parametrize(("layer", "is_error"), [(Layer.MPIR, True), (Layer.CH4, False)])
def test_a_missing_collective_aborts_only_at_the_last_layer(library, layer, is_error):
    document = json.loads(builtin(library).text(layer))
    del document["collective=gather"]
    (finding,) = new_findings(library, json.dumps(document), layer)
    assert (finding.is_error, finding.problem) == (is_error, "collectives are missing: gather")


def test_a_duplicate_key_names_both_lines(library):
    text = '{\n"collective=bcast": {"any": {}},\n' + builtin(library).mpir[1:]
    (finding,) = new_findings(library, text)
    assert (finding.line, finding.problem) == (3, "this key is a duplicate of line 2")


@pytest.mark.parametrize(
    ("encode", "words"),
    [
        (lambda text: text.replace(",", ",\r\n\t").encode(), None),
        (lambda text: text.encode("utf-8-sig"), "byte-order mark"),
        (lambda text: f"{text}\r\n".ljust(8 * PAGE_BYTES).encode(), "page size"),
        (lambda text: f"# site\n{text}".encode(), "line 1: this is not JSON"),
    ],
)
def test_the_stored_bytes_count(library, tmp_path, encode, words):
    path = tmp_path / "site's file.json"
    path.write_bytes(encode(builtin(library).mpir))
    errors = [str(finding) for finding in lint_file(path, library.version)[1] if finding.is_error]
    assert [words in error for error in errors] == [True] * bool(words)


def split_by(key, name):
    return {key: leaf(f"MPIR_{name}"), "any": leaf(f"MPIR_{name.partition('_')[0]}_allcomm_nb")}


@pytest.mark.parametrize(
    ("collective", "branch", "words", "is_error"),
    [
        ("gather", split_by("total_msg_size<=64", "Gather_intra_binomial"), "hangs", True),
        ("scatter", split_by("total_msg_size<=64", "Scatter_intra_binomial"), "hangs", True),
        ("alltoallv", split_by("total_msg_size<=64", "Alltoallv_allcomm_nb"), "hangs", True),
        ("alltoall", split_by("avg_msg_size<=64", "Alltoall_allcomm_nb"), "in place", True),
        ("iallreduce", leaf("MPIR_Iallreduce_intra_tsp_ring"), "commutative", True),
        ("ibcast", leaf("MPIR_Ibcast_intra_tsp_ring", chunk_size=8192), "chunks", True),
        ("allgather", leaf("MPIR_Allgather_intra_k_brucks", k=4), "--assume-contiguous", False),
        (
            "reduce_scatter_block",
            {
                "comm_size=pow2": leaf("MPIR_Reduce_scatter_block_intra_noncommutative"),
                "any": leaf("MPIR_Reduce_scatter_block_allcomm_nb"),
            },
            "MPI_DOUBLE_INT",
            True,
        ),
    ],
)
def test_the_other_collectives_traps(library, collective, branch, words, is_error):
    [finding] = findings_for(library, branch, collective=collective)
    assert words in str(finding)
    assert finding.is_error == is_error
