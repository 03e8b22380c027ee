"""tuner check, explain and diff"""

import json

import pytest

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.terms import WAVE, WAVE_DEFAULTS
from benchmarks.evaluators.interface import Source
from tests.safety.support import pin_plan, selector_plan
from tests.support import tuner
from tests.tuning_json.trees import RING, builtin, with_branches
from topology.example import example_dragonfly
from topology.placement import Shape
from tuner.plan import Plan
from tuner.request import Machine, Policy
from tuner.storage.records import (
    MPICH_SETUP,
    RESULT,
    SETUP,
    Attempt,
    Goal,
    MpichSetup,
    Result,
    Row,
    Setup,
    Speedup,
)
from tuner.storage.store import Store
from tuning_json.mpich.graft import graft
from tuning_json.table import Rule

EXCHANGE = Candidate.of("allreduce", "recexch", k=4, single_phase_recv=0)
RULE = Rule(EXCHANGE, 16, 16, 1, 1024, 65536)
NO_MPI = {"MPI4PY_LIBMPI": "/nonexistent/libmpi.so"}


@pytest.fixture
def tuned(library, tmp_path):
    path = tmp_path / "my site's.json"
    path.write_text(graft(builtin(library), [RULE], library.version).mpir)
    return path


@pytest.fixture
def unguarded(library, tmp_path):
    path = tmp_path / "ring.json"
    path.write_text(with_branches(builtin(library), allreduce=RING).mpir)
    return path


def explain(source, *words, coll="allreduce", ranks=16, size="4k", env=None):
    call = ("--coll", coll, "--ranks", ranks, "--bytes", size)
    return tuner("explain", source, *call, *words, env=env)


def test_check_passes_an_export_and_fails_an_unguarded_ring(tuned, unguarded):
    assert tuner("check", tuned).returncode == 0
    result = tuner("check", unguarded, "--mpich", "4.3.2", env=NO_MPI)
    assert result.returncode == 1
    assert "fix: put it below 'is_commutative=yes'" in result.stdout
    report = json.loads(tuner("check", unguarded, "--mpich", "5.0", "--json").stdout)
    assert (report["layer"], report["errors"]) == ("mpir", 1)
    assert report["findings"][0]["path"][-1] == "algorithm=MPIR_Allreduce_intra_ring"


def test_explain_follows_the_layers_to_the_leaders(tuned):
    alone = json.loads(explain(tuned, "--json", "--mpich", "5.0", env=NO_MPI).stdout)
    assert alone["algorithm"] == "MPIR_Allreduce_intra_recexch"
    assert alone["params"] == {"k": 4, "single_phase_recv": 0}
    shared = json.loads(explain(tuned, "--json", "--ppn", 4).stdout)
    assert shared["algorithm"] == "MPIR_Allreduce_intra_reduce_scatter_allgather"
    assert [(step["layer"], step["ranks"]) for step in shared["steps"]] == [
        ("ch4", 16),
        ("posix", 4),
        ("mpir", 4),
        ("posix", 4),
    ]


def test_explain_says_when_a_call_goes_wrong(unguarded):
    result = explain(unguarded, "--op", "non-commutative", "--mpich", "5.0")
    assert result.returncode == 1
    assert "needs a commutative operation" in result.stdout


def test_diff_gives_the_rule_back(tuned):
    found = json.loads(tuner("diff", "builtin", tuned, "--json").stdout)["differences"]
    bounds = {(d["min_ranks"], d["max_ranks"], d["min_bytes"], d["max_bytes"]) for d in found}
    assert bounds == {(16, 16, 1024, 65536)}
    assert {d["b"]["algorithm"] for d in found} == {"MPIR_Allreduce_intra_recexch"}
    assert "alike" in tuner("diff", tuned, tuned, "--mpich", "5.0").stdout


def test_bad_input_names_the_next_step(library, tuned, tmp_path):
    (tmp_path / "ch4.json").write_text(builtin(library).ch4)
    (tmp_path / "cut.json").write_text(tuned.read_text()[:500])
    for result, words in (
        (tuner("check", tuned, env=NO_MPI), "--mpich 5.0"),
        (tuner("check", tuned, "--mpich", "4.1"), "4.3, 5.0"),
        (tuner("diff", tuned, tmp_path / "ch4.json", "--mpich", "5.0"), "one layer"),
        (explain(tmp_path / "cut.json", "--mpich", "5.0"), "cut.json, line"),
        (explain(tuned, coll="alreduce"), "did you mean 'allreduce'"),
        (explain(tuned, "--ppn", 3), "give a multiple"),
    ):
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr


@pytest.mark.slow
def test_explain_follows_a_runs_rules_and_pins_and_gives_the_evidence(library, tmp_path):
    wave = Candidate.of("bcast", "tree", tree_type=WAVE, k=2, is_non_blocking=1, **WAVE_DEFAULTS)
    variation = Rule(wave.with_params(topo_overhead=9), 16, 16, 1, 1024, 65536)
    selected = Candidate.of(
        "ireduce", "tsp_tree", tree_type="topology_aware", k=2, chunk_size=0, buffer_per_child=0
    )
    plan = Plan((RULE,)) + pin_plan(wave, variation, assumes_no_spawn=True)
    plan += selector_plan(Rule(selected, 16, 16, 1, 8, 4096))
    speedup = Speedup(1.5, 1.4, 1.6)
    rows = tuple(
        Row("allreduce", Shape(16), size, Delivery.FILE, EXCHANGE, 30.0, 20.0, speedup)
        for size in (1024, 16384, 65536)
    )
    topology, trees = example_dragonfly(16), builtin(library)
    mpich = MpichSetup(library, Machine(), topology.network, topology.network, trees, trees)
    attempt = Attempt(1, Goal(("allreduce",), Policy(), 60.0, 0), 0.0)
    with Store.write(tmp_path) as store:
        store.add(MPICH_SETUP, mpich)
        store.add(SETUP, Setup(Source.EMULATED, {}, (Shape(16),), (1024,), topology.nodes))
        store.add(RESULT, Result(attempt, plan, rows, (), True, 1.0))

    def ask(**call):
        return json.loads(explain(tmp_path, "--json", env=NO_MPI, **call).stdout)

    evidence = ask()["evidence"]
    assert (evidence["route"], evidence["rule"]["max_bytes"]) == ("file", 65536)
    assert [row["size_bytes"] for row in evidence["rows"]] == [1024, 16384]
    assert ask(ranks=8)["evidence"]["route"] == "default"
    pinned = ask(coll="bcast")
    assert pinned["evidence"]["route"] == "pin"
    assert (pinned["params"]["tree_type"], pinned["params"]["topo_overhead"]) == (WAVE, 9)
    assert ask(coll="ireduce")["params"]["tree_type"] == "topology_aware"
    text = " ".join(explain(tmp_path).stdout.split())
    assert "(emulated, verified in fresh launches)" in text
    assert "16x1 16 KiB 30.0 us 20.0 us 1.50x (1.40 to 1.60) recexch" in text
