"""The audit, on simulated time. Every arm takes the default's time, but where a test says."""

import json
import random
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import SKEWED
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point, Source
from tests.support import loading_openmpi, tuner
from tests.tuner.simulated import Cluster
from topology.errors import TunerError
from topology.placement import Shape
from tuner import run_audit
from tuner.libraries import open_run
from tuner.pipeline.audit_request import audit_request
from tuner.report import write_report
from tuner.report.cliffs import audit_json, caveats, cliffs_of, is_finished, slow_spans
from tuner.search.explore import explore
from tuner.storage.records import Audit, AuditedSize, Speedup

SHAPE = Shape(6)
FEW = {"nodes": "6", "coll": "bcast,reduce,allgather"}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("tuner.pipeline.deliver.write_report", lambda run: None)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


def cluster_with(*cliffs, other=lambda point: 1.0, **facts):
    """Each cliff is a collective, its first and last size, and how much slower the default is."""

    def factor(point):
        point = Point(point.shape, point.candidate, point.size_bytes, point.root)
        own = (depth for name, *ends, depth in cliffs if _is_within(point, name, *ends))
        depth = next(own, 1.0) if point.candidate.is_default else 1.0
        same = cluster.predict_us(point.under_default) / cluster.predict_us(point)
        return depth * same * other(point)

    cluster = Cluster(factor=factor, **facts)
    return cluster


def _is_within(point, name, first, last):
    return point.candidate.collective == name and first <= point.size_bytes <= last


def listed(found):
    return audit_json(found, None)["cliffs"]


def test_it_finds_cliffs_that_the_model_knows_nothing_of_with_their_edges_worst_first(folder):
    planted = [("allgather", 100, 700, 6), ("reduce", 20_000, 90_000, 4), ("bcast", 8, 40, 2)]
    cluster = cluster_with(*planted)
    found, run = cluster.audit(folder, **FEW)
    assert (run, len(cluster.launches), is_finished(found)) == (None, 2, True)
    assert cluster.took_s <= 60
    for cliff, (name, first, last, depth) in zip(listed(found), planted, strict=True):
        assert (cliff["collective"], cliff["speedup"]) == (name, pytest.approx(depth, rel=0.06))
        assert first <= cliff["min_bytes"] <= 1.3 * first
        assert last / 1.3 <= cliff["max_bytes"] <= last
    assert listed(found)[-1]["default_ran"].endswith("binomial")


def test_stalls_make_no_cliff(folder):
    draw = random.Random(1)
    cluster = cluster_with(other=lambda point: 4.0 if draw.random() < 0.05 else 1.0)
    found, _ = cluster.audit(folder, **FEW)
    assert len(cluster.launches) == 2  # so some did look like one
    assert slow_spans(found.findings, found.bar) == []


def test_a_composition_shows_a_cliff_that_no_algorithm_escapes(folder):
    def other(point):
        return 1 / 3 if point.candidate.algorithm == "by_allreduce" else 1.0

    found, _ = cluster_with(other=other).audit(folder, nodes="6", coll="reduce", sizes="8:512")
    [cliff] = listed(found)
    assert (cliff["min_bytes"], cliff["max_bytes"]) == (8, 512)
    assert {size["algorithm"] for size in cliff["sizes"]} == {"by_allreduce"}


def test_a_short_budget_is_kept_and_says_what_it_left_out(folder):
    cluster = cluster_with(*((name, 8, 1 << 30, 3) for name in FEW["coll"].split(",")), start_s=4)
    found, _ = cluster.audit(folder, budget="12", **FEW)
    assert cluster.took_s <= 12
    assert len(cluster.launches) == 1
    assert max(each.size_bytes for each in found.findings) < 1 << 20


def test_with_calls_the_worst_is_what_costs_the_application_most(folder, tmp_path):
    calls = tmp_path / "calls.csv"
    calls.write_text("collective,bytes,count\nbcast,32,100\nreduce,32,1000\n")
    cluster = cluster_with(("bcast", 8, 128, 5), ("reduce", 8, 128, 2))
    found, _ = cluster.audit(folder, nodes="6", calls=[calls])
    reduce, bcast = listed(found)
    assert (reduce["collective"], bcast["collective"]) == ("reduce", "bcast")
    [size] = (each for each in reduce["sizes"] if each["bytes"] == 32)
    assert reduce["lost_s"] == pytest.approx(1000 * size["default_us"] / 2 * 1e-6, rel=0.1)


def test_the_export_serves_the_cliff_alone_and_a_search_goes_on_from_its_samples(folder):
    cluster = cluster_with(("bcast", 1000, 10_000, 3))
    found, run = cluster.audit(folder, exports=True, budget="180", sizes="8:64k", **FEW)
    served = [s for s in (8, 700, 1300, 8000, 14_000) if _has_rule(run, "bcast", s)]
    assert served == [1300, 8000]
    assert {rule.collective for rule in run.result.plan.rules} == {"bcast"}
    assert [cliff["exported"] for cliff in audit_json(found, run)["cliffs"]] == [True]
    page = write_report(open_run(folder)).read_text()
    assert "1 cliff of 1.3x or more in 3 collectives" in page
    assert page.count("background: hsl") in (2, 3)

    cluster.timed.clear()
    rankings = []
    with patch("tuner.pipeline.search.explore", lambda *a, **k: _kept(explore(*a, **k), rankings)):
        later = cluster.search(folder, "reduce", "6", 25, sizes="8:64k", selector=True)
    assert _has_rule(later, "bcast", 8000)
    sampled = {c.point(e.candidate) for c, own in rankings[-1].items() for e in own if e.samples}
    assert sampled - set(cluster.timed)


def _kept(value, values):
    values.append(value)
    return value


def _has_rule(run, name, size_bytes):
    return run.result.plan.choice(name, SHAPE, size_bytes)[0] is not Delivery.DEFAULT


def test_an_audit_adds_to_the_rules_of_a_folder_and_takes_none_away(folder):
    cluster = cluster_with(("bcast", 8, 100, 3), ("bcast", 5000, 70_000, 3))
    before = cluster.search(folder, "bcast", "6", 60, sizes="8,32").result.plan
    options = {"nodes": "6", "coll": "bcast", "sizes": "8:32k", "no_selector": True}
    _, run = cluster.audit(folder, exports=True, budget="180", **options)
    assert before.rules
    assert set(before.rules) < set(run.result.plan.rules)
    assert _has_rule(run, "bcast", 20_000)
    assert not any(is_selectors(point.candidate) for point in cluster.timed)
    for size_bytes in (8, 32, 64):
        assert sum(r.covers("bcast", SHAPE, size_bytes) for r in run.result.plan.rules) == 1


def test_with_no_cliff_the_folder_has_a_map_and_no_rule_and_no_proof_is_launched(folder):
    cluster = cluster_with()
    _, run = cluster.audit(folder, exports=True, sizes="8:2k", **FEW)
    assert (run.result.plan.rules, len(cluster.launches)) == ((), 1)
    assert "No cliff of 1.3x" in write_report(open_run(folder)).read_text()


@pytest.mark.parametrize(("when_skewed", "rules"), [(0.9, ["every size"]), (3.0, [])])
def test_a_file_gets_its_one_choice_for_all_sizes_only_if_that_loses_nowhere(
    folder, when_skewed, rules
):
    def other(point):
        if point.candidate.is_default:
            return 1.0
        return when_skewed if point.root == SKEWED else 0.9

    cluster = cluster_with(("alltoallv", 8, 512, 2), other=other)
    options = {"nodes": "6", "coll": "alltoallv", "sizes": "8:2k", "no_selector": True}
    found, run = cluster.audit(folder, exports=True, budget="300", **options)
    assert listed(found)
    assert [rule.sizes for rule in run.result.plan.rules] == rules


def size(size_bytes, ratio, ran="binomial", is_confirmed=True):
    confirmed = Speedup(ratio, ratio, ratio) if is_confirmed and ratio > 1.3 else None
    choice = Candidate("bcast", "tree")
    return AuditedSize("bcast", size_bytes, Candidate("bcast", ran), ratio, choice, 1, confirmed)


def test_a_cliff_spans_a_slight_dip_but_ends_at_a_jump_or_another_algorithm():
    ratios = [1.4, 1.25, 1.5, 1.0, 1.6, 5.0]
    findings = [*(size(8 << i, ratio) for i, ratio in enumerate(ratios)), size(512, 4, "ring")]
    spans = [cliff.span for cliff in slow_spans(findings, 1.3)]
    assert spans == ["256 B", "512 B", "128 B", "8 B to 32 B"]


def test_what_was_not_confirmed_is_no_cliff_and_leaves_the_audit_unfinished():
    findings = (size(8, 3, is_confirmed=False),)
    found = Audit(Source.MEASURED, SHAPE, ("bcast", "reduce"), 1.3, (), findings, 9, 1)
    assert (cliffs_of(found), is_finished(found)) == ([], False)
    assert [text.split(".")[0] for text in caveats(found)] == [
        "1 more could not be confirmed in time, in bcast",
        "No rival was timed for reduce",
    ]


@pytest.mark.parametrize(
    ("job", "given", "shape"),
    [
        ((("a", "b", "c"), (8, 8, 8), None), {}, Shape(3)),
        ((("a", "b", "c"), (8, 8, 8), (4, 4, 3)), {}, Shape(3, 3)),
        ((("a", "b", "c"), (8, 8, 8), (4, 4, 4)), {"nodes": "2", "ppn": "8"}, Shape(2, 8)),
        ((("a",), (8,), (1,)), {}, Shape(1, 8)),
        ((("a",), (8,), (1,)), {"hosts": "n[1-5]"}, Shape(5)),
    ],
)
def test_the_layout_comes_from_the_allocation(monkeypatch, tmp_path, job, given, shape):
    job = SimpleNamespace(
        **dict(zip(("hosts", "cpus_per_node", "tasks_per_node"), job, strict=True))
    )
    monkeypatch.setattr("tuner.pipeline.audit_request.current_job", lambda environment: job)
    monkeypatch.chdir(tmp_path)
    options = dict.fromkeys(("coll", "nodes", "ppn", "sizes", "budget", "base")) | given
    options["assume_commutative"] = False
    with audit_request(None, False, None, (), **options) as asked:
        assert (asked.search.shapes, asked.search.budget_s) == ((shape,), 60)
        assert asked.search.out.parent == tmp_path
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"nodes": "4,8"}, "one layout"), ({"nodes": 4, "min_speedup": float("nan")}, "from 1.1")],
)
def test_bad_options_are_refused(monkeypatch, tmp_path, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TunerError, match=message):
        run_audit("bcast", backend="model", **options)


def test_the_command_exits_with_1_for_a_cliff_and_0_for_none(tmp_path):
    words = ["audit", "--backend", "model", "--nodes", 12, "--coll", "allreduce", "--sizes", "8:2k"]
    found = tuner(*words, "--json", cwd=tmp_path)
    assert found.returncode == 1, found.stderr
    cliff = json.loads(found.stdout)["cliffs"][0]
    assert cliff.keys() >= {"collective", "min_bytes", "max_bytes", "speedup", "choice"}
    assert f"not {cliff['default_ran']}" in " ".join(tuner(*words, cwd=tmp_path).stdout.split())
    none = tuner(*words, "--min-speedup", 50, cwd=tmp_path)
    assert (none.returncode, none.stdout.split(" of ")[0]) == (0, "No cliff")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("variables", [dict, loading_openmpi], ids=["mpich", "openmpi"])
def test_a_real_library_is_audited_and_mended_with_several_ranks_a_node(tmp_path, variables):
    words = ["--nodes", 3, "--ppn", 2, "--coll", "allreduce,gather", "--sizes", "8,512"]
    done = tuner("audit", *words, "--out", "run", "--json", env=variables(), cwd=tmp_path)
    assert done.returncode in (0, 1), done.stderr
    found = json.loads(done.stdout)
    assert (found["source"], found["unraced"], found["launches"] <= 2) == ("emulated", [], True)
    assert tuner("env", "run", env=variables(), cwd=tmp_path).returncode == 0
