"""One export for many layouts."""

import json
from dataclasses import replace

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from tests.support import ROOT, tuner
from topology.errors import TunerError
from topology.placement import Shape
from tuner import run_search
from tuner.libraries import open_run
from tuner.request import parse_shapes
from tuner.storage.records import MEASUREMENT
from tuning_json.mpich.builtin import read_builtin
from tuning_json.mpich.resolve import resolve


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("tuner.pipeline.deliver.write_report", lambda run: None)


def search(folder, nodes, **options):
    options = {"sizes": "8,512", "backend": "model", "out": folder} | options
    return run_search("allreduce", nodes, **options)


def is_tuned(library, folder, shape, size_bytes):
    """By the files as they lie."""
    trees = builtin = read_builtin(library.path)
    for path in {folder / "tuning.json", folder / "ch4.json"} & {*folder.iterdir()}:
        trees = trees.with_file(path.read_text())
    call = (library.version, "allreduce", shape, size_bytes)
    return resolve(trees, *call) != resolve(builtin, *call)


def test_ranges_mix_with_lists():
    assert [shape.nodes for shape in parse_shapes("2:8, 20", "1")] == [2, 3, 6, 8, 20]
    assert [shape.ppn for shape in parse_shapes("4", "1:6")] == [1, 2, 4, 6]
    for nodes in ("16:2", "2:", "2:4:8"):
        with pytest.raises(TunerError, match=f"--nodes: .*'{nodes}'"):
            parse_shapes(nodes, "1")


@pytest.mark.parametrize("nodes", ["4:16", "4,8,16"])
def test_every_count_gets_rules_down_to_one_byte(library, tmp_path, nodes):
    summary = search(tmp_path, nodes)
    for count in range(4, 17):
        assert all(is_tuned(library, tmp_path, Shape(count), size) for size in (1, 4, 512))
    assert not is_tuned(library, tmp_path, Shape(17), 8)
    assert not is_tuned(library, tmp_path, Shape(13), 1024)
    spans = [band["nodes"] for band in summary["coverage"]]
    assert [n for first, last in spans for n in range(first, last + 1)] == [*range(4, 17)]


def test_a_layout_that_confirmation_had_no_time_for_keeps_its_rules(library, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.pipeline.tune.confirm", lambda *arguments: {})
    search(tmp_path, "12:16")
    assert all(is_tuned(library, tmp_path, Shape(count), 512) for count in range(12, 17))


def test_no_rule_of_a_range_loses_where_a_small_job_is_packed_into_one_switch(tmp_path):
    (topology := tmp_path / "scattered.toml").write_text(
        'groups = [["a[1-4]"], ["b[1-4]"]]\nnodes = "a1,b1,a2,b2,a3,b3,a4,b4"\n[network]\n'
        'same_switch = { latency = "1 us", bandwidth = "1 GB/s" }\nsend_overhead = "0.1 us"\n'
        'across_groups = { latency = "200 us", bandwidth = "1 GB/s" }\n'
    )
    search(tmp_path / "run", "3:8", sizes="8,64k,256k", topology=topology)
    run = open_run(tmp_path / "run")
    packed = replace(run.setup, nodes=tuple(sorted(run.setup.nodes, key=lambda node: node.name)))
    calls = [Point(Shape(n), Candidate("allreduce"), s) for n in (3, 4) for s in run.setup.sizes]
    choices = [replace(call, candidate=run.result.plan.choice_at(call)[1]) for call in calls]

    def gains(setup):
        predict_us = run.library.predictor(setup)
        return [predict_us(choice.under_default) / predict_us(choice) for choice in choices]

    assert min(gains(packed)) >= 0.95 and max(gains(run.setup)) > 1.2


def test_ranks_per_node_between_two_searched_ones_get_rules(library, tmp_path):
    summary = search(tmp_path, 8, ppn="1:4", sizes="512", topology=ROOT / "examples/shuffled.toml")
    assert [result["ppn"] for result in summary["results"]] == [1, 2, 4]
    assert open_run(tmp_path).result.plan.choice("allreduce", Shape(8, 3), 512)[0] == "file"
    assert all(is_tuned(library, tmp_path, Shape(8, ppn), 512) for ppn in range(1, 5))


def test_a_run_grows_on_its_samples(library, tmp_path):
    assert any("--nodes 2:8" in remark for remark in search(tmp_path, 8)["remarks"])
    before = open_run(tmp_path).store.all(MEASUREMENT)
    summary = search(tmp_path, 12, sizes="2k")
    assert [(r["nodes"], r["sizes"][-1]["bytes"]) for r in summary["results"]] == [
        (8, 2048),
        (12, 2048),
    ]
    assert is_tuned(library, tmp_path, Shape(10), 512)
    after = open_run(tmp_path).store.all(MEASUREMENT)
    explored = [m.outcome.point for m in after if m.stage.round is None]
    assert (after[: len(before)], len(set(explored))) == (before, len(explored))
    assert search(tmp_path, 12, sizes="2k") == summary
    assert open_run(tmp_path / "earlier-1").setup.shapes == (Shape(8),)


def test_a_released_run_keeps_the_rules_that_its_counts_implied(tmp_path):
    lines = (ROOT / "tests/stored/version-1/mpich-run/store.jsonl").read_text().splitlines()
    records = list(map(json.loads, lines))
    setup, result = records[1]["setup"], [r["result"] for r in records if "result" in r][-1]
    setup["shapes"].insert(0, {"nodes": 3, "ppn": 1})
    rules = result["plan"]["rules"]
    rules.append(rules[-1] | {"min_nodes": 3, "max_nodes": 3})
    (tmp_path / "store.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    assert [rule.layouts for rule in open_run(tmp_path).result.plan.rules][-2:] == ["3x1", "4-5x1"]


@pytest.mark.slow
def test_an_emulated_range_is_verified_between_its_counts_and_on_other_nodes(tmp_path):
    words = ("--coll", "allreduce", "--nodes", "4,6", "--sizes", "512", "--budget", "70s")
    done = tuner("search", *words, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "\n5 x 1  " in done.stdout
    assert "Where the rules apply" in (tmp_path / "report.html").read_text()
    timed = {(row.shape.nodes, row.job) for row in open_run(tmp_path).result.other_rows}
    assert timed >= {(5, None), (4, Shape(6)), (6, Shape(6))}
