"""Extending a run to a larger job, on simulated time."""

import json
import math
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from algorithms.candidate import Delivery
from algorithms.compositions import is_selectors
from benchmarks.libraries import load_mpich
from tests.support import tuner
from tests.topology.shapes import shuffled
from tests.tuner.extend.extending import extended
from tests.tuner.simulated import Cluster, thin_global_links
from topology.example import example_dragonfly
from topology.model import Topology
from topology.placement import Shape
from tuner.export.publish import restore
from tuner.extend import flow
from tuner.extend.folder import Covered
from tuner.libraries import open_run
from tuner.libraries.mpich.export import pin_layouts
from tuner.report.summary import verdicts
from tuner.storage.records import EXTENSION
from tuning_json.mpich.builtin import read_builtin

STORED = Path(__file__).parents[2] / "stored"
SIZES = "8,128,2k,32k"


@pytest.fixture(autouse=True, scope="module")
def no_report():
    with patch("tuner.pipeline.deliver.write_report", lambda run: None):
        yield


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "run"
    Cluster().search(folder, "allreduce", "6", 40, SIZES)
    return folder


@pytest.fixture
def folder(searched, tmp_path):
    restore(open_run(shutil.copytree(searched, tmp_path / "run")))
    return tmp_path / "run"


def rules_on(folder, nodes, ppn=1):
    plan = open_run(folder).result.plan
    return set(plan.where(lambda r: r.covers_shape(Shape(nodes, ppn)) and not r.is_pin).rules)


def gain_on(folder, shape):
    return min(v.gain for v in verdicts(open_run(folder).result.rows) if v.shape == shape)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_two_launches_export_the_winners_beside_the_folders_rules(folder):
    before = rules_on(folder, 6)
    outcome = extended(cluster := Cluster(), folder, 24)
    assert outcome.state == "extended", outcome.reason
    racing, proving = cluster.launches
    assert racing is None and cluster.took_s < 20 * 1.15 + 2
    assert rules_on(folder, 24) == set(proving.rules)
    assert gain_on(folder, Shape(24)) > 1.2
    assert before and rules_on(folder, 6) == before
    assert '"comm_size<=24"' in (folder / "tuning.json").read_text()
    for size_bytes in (8, 128, 2048, 32768):
        assert len({p.candidate for p in cluster.timed if p.size_bytes == size_bytes}) <= 4


def test_what_loses_in_the_large_job_is_not_exported(folder):
    cluster = Cluster(factor=lambda point: 1 if point.candidate.is_default else 5)
    assert extended(cluster, folder, 24).state == "extended"
    assert not rules_on(folder, 24) and len(cluster.launches) == 1
    assert extended(cluster, folder, 24).state == "covered"


def test_a_rule_that_gives_a_wrong_result_is_dropped(folder):
    def wrong_under(plan, case):
        return any(rule.covers("allreduce", Shape(24), 8) for rule in plan.rules)

    extended(Cluster(wrong_under=wrong_under, start_s=0.5), folder, 24)
    assert rules_on(folder, 24)
    assert open_run(folder).result.plan.choice("allreduce", Shape(24), 8)[0] is Delivery.DEFAULT


def test_files_that_the_library_ignores_are_not_exported(folder):
    def factor(point):
        is_under_files = len(cluster.launches) == 2
        return (
            cluster.predict_us(point.under_default) / cluster.predict_us(point)
            if is_under_files
            else 1
        )

    cluster = Cluster(factor=factor)
    assert extended(cluster, folder, 24).state == "extended"
    assert len(cluster.launches) == 2 and not rules_on(folder, 24)


def test_a_covered_layout_takes_no_launch(folder):
    cluster = Cluster()
    extended(cluster, folder, 24)
    before = contents(folder)
    for nodes in (6, 24):
        assert extended(cluster, folder, nodes).state == "covered"
        assert not cluster.launches and contents(folder) == before


def test_with_out_the_folder_is_only_read_and_the_copy_is_reused(folder, tmp_path):
    before, out = contents(folder), tmp_path / "scratch/mine"
    assert extended(Cluster(), folder, 24, out=out).state == "extended"
    assert extended(Cluster(), folder, 24, out=out).state == "covered"
    assert contents(folder) == before
    assert rules_on(out, 6) == rules_on(folder, 6) and rules_on(out, 24)
    lines = tuner("env", out, "--hosts", "n[1-24]")
    assert str(out) in lines.stdout and str(folder) not in lines.stdout
    assert "no rule" not in lines.stderr and "taking it as it is" not in lines.stderr


def test_a_copy_follows_the_sites_new_search(folder, tmp_path):
    extended(Cluster(), folder, 24, out=(out := tmp_path / "mine"))
    Cluster().search(folder, "bcast", "6", 30, SIZES)
    assert extended(Cluster(), folder, 24, out=out).state == "extended"
    rows = open_run(out).result.rows
    assert {row.collective for row in rows if row.shape == Shape(24)} == {"allreduce", "bcast"}


@pytest.mark.parametrize("name", ["store.jsonl", "tuning.json"])
def test_out_replaces_nothing_but_an_earlier_copy(folder, tmp_path, name):
    (out := tmp_path / "mine").mkdir()
    (out / name).write_text("mine")
    result = tuner("extend", folder, "--out", out, "--nodes", 24)
    assert result.returncode == 2 and "choose another --out" in result.stderr
    assert (out / name).read_text() == "mine"


def test_jobs_that_extend_at_once_lose_nothing(folder):
    add_to_folder = flow.add_to_folder

    def after_the_others(*arguments):
        with patch.object(flow, "add_to_folder", add_to_folder):
            for nodes in (40, 100):
                assert extended(Cluster(), folder, nodes).state == "extended"
        return add_to_folder(*arguments)

    with patch.object(flow, "add_to_folder", after_the_others):
        assert extended(Cluster(), folder, 24).state == "extended"
    assert all(rules_on(folder, nodes) for nodes in (6, 24, 40, 100))
    assert (folder / "tuning.json").read_text() == open_run(folder).export.texts["tuning.json"]
    summary = json.loads((folder / "summary.json").read_text())
    assert sorted(each["nodes"] for each in summary["extensions"]) == [24, 40, 100]


def test_counts_between_several_extensions_are_served_unless_the_gap_is_wide(folder):
    extended(Cluster(), folder, 24)
    assert not rules_on(folder, 12)
    extended(Cluster(), folder, 48)
    assert rules_on(folder, 27) and rules_on(folder, 40)
    assert extended(Cluster(), folder, 27).state == "covered"
    served = rules_on(folder, 27)
    extended(Cluster(), folder, 250)
    assert rules_on(folder, 27) == served and not rules_on(folder, 100)


def test_another_ranks_per_node_gets_rules_of_its_own(folder):
    before = rules_on(folder, 6)
    assert extended(Cluster(), folder, 12, ppn=4).state == "extended"
    assert gain_on(folder, Shape(12, 4)) > 1.1
    assert rules_on(folder, 6) == before
    assert extended(Cluster(), folder, 6).state == "covered"  # still with one rank a node


@pytest.mark.parametrize(
    "trouble",
    [
        {"start_hangs": lambda number: True},
        {"start_hangs": lambda number: number == 2},
        {"start_s": 18.0},
        {"factor": lambda point: math.inf},
        {"factor": lambda point: 1 / 0},
    ],
)
def test_a_failure_leaves_the_job_what_the_folder_had_in_time(folder, tmp_path, trouble):
    outcome = extended(
        cluster := Cluster(**trouble), folder, 24, budget_s=20, out=tmp_path / "mine"
    )
    assert outcome.state == "failed" and cluster.took_s < 20 * 1.15 + 2.1
    assert open_run(tmp_path / "mine").result == open_run(folder).result


def test_the_default_budget_allows_for_slow_launches(folder):
    assert extended(cluster := Cluster(start_s=10.0), folder, 24).state == "extended"
    assert len(cluster.launches) == 2 and rules_on(folder, 24)


def test_most_of_a_short_job_is_left_to_its_own_work(folder):
    job = SimpleNamespace(ends_at=time.time() + 40)
    extended(cluster := Cluster(allocation=job, start_s=1.0, case_s=0.5), folder, 24)
    assert cluster.took_s < 13


def test_a_longer_budget_redoes_only_a_hurried_extension(folder):
    cluster = Cluster(factor=lambda point: 50)
    hurried = extended(cluster, folder, 24, budget_s=20).run.extensions[-1]
    assert hurried.cut_short
    assert extended(cluster, folder, 24, budget_s=20).state == "covered"
    redone = extended(Cluster(), folder, 24, budget_s=100).run.extensions[-1]
    assert len(redone.samples) > len(hurried.samples)
    assert rules_on(folder, 24) == set(redone.plan.rules)
    assert extended(cluster, folder, 24, budget_s=200).state == "covered"


def test_edited_files_stay_as_they_are(folder):
    (folder / "tuning.json").write_text(edited := (folder / "tuning.json").read_text() + "\n\n")
    outcome = extended(Cluster(), folder, 24)
    assert outcome.state == "failed" and "tuning.json" in outcome.reason
    assert (folder / "tuning.json").read_text() == edited


def test_a_later_search_needs_only_its_own_nodes_and_keeps_the_extension_to_roll_back_to(folder):
    extended(Cluster(), folder, 24)
    rules = rules_on(folder, 24)
    run = Cluster().search(folder, "bcast", "6", 30, SIZES)
    assert run.setup.shapes == (Shape(6),) and not rules_on(folder, 24)
    assert rules_on(folder / "earlier-1", 24) == rules


def test_files_that_a_killed_extension_left_stale_are_rebuilt(folder):
    killed = patch("tuner.extend.merge.publish", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        extended(Cluster(), folder, 24)
    assert extended(Cluster(), folder, 24).state == "covered"
    assert '"comm_size<=24"' in (folder / "tuning.json").read_text()


@patch("tests.tuner.simulated.startup_cvars", lambda candidate: {})
def test_the_selector_and_the_files_share_the_launches(tmp_path):
    Cluster().search(folder := tmp_path / "run", "allreduce", "6", 60, SIZES, selector=True)

    def factor(point):
        is_meant = is_selectors(point.candidate) == (point.size_bytes > 1000)
        return (
            0.5
            if is_meant and not point.candidate.is_default
            else 1
            if point.candidate.is_default
            else 9
        )

    extended(cluster := Cluster(factor=factor), folder, 24)
    assert {rule.delivery for rule in rules_on(folder, 24)} == {Delivery.FILE, Delivery.PRELOAD}
    assert len(cluster.launches) == 2


@pytest.mark.parametrize("nodes", ["2", "16"])
@patch("tests.tuner.simulated.SLOWDOWN", 1)
def test_a_pin_is_set_where_it_gains_whether_or_not_the_folder_had_one(tmp_path, nodes):
    network = thin_global_links()
    run = Cluster().search(
        folder := tmp_path / "run", "bcast", nodes, 60, "8k,32k", {"topology": network}
    )
    assert bool(run.result.plan.pins) == (nodes == "16")
    placed = Topology(shuffled(example_dragonfly(40)).nodes, network.network)
    extended(cluster := Cluster(), folder, 40, topology=placed)
    run = open_run(folder)
    pinned = pin_layouts(run.setup, run.result.plan, run.result.all_rows)
    assert pinned == [*[Shape(16)] * (nodes == "16"), Shape(40)] and len(cluster.launches) == 2
    assert not Covered.read(folder).includes(Shape(25))


def test_recorded_calls_grow_with_the_job(tmp_path):
    calls = tmp_path / "calls.csv"
    calls.write_text(
        "collective,bytes,count,ranks,nodes,seconds\nallreduce,2048,90,6,6,1\nbcast,8,90,3,3,1\n"
    )
    Cluster().search(folder := tmp_path / "run", None, None, 60, None, calls=[calls])
    extended(cluster := Cluster(), folder, 24)
    assert {point.candidate.collective for point in cluster.timed} == {"allreduce"}
    assert open_run(folder).result.plan.choice("allreduce", Shape(24), 2048)[0] is Delivery.FILE


def test_a_file_keeps_to_one_choice_where_ranks_may_disagree_on_the_size(tmp_path):
    def factor(point):
        return 3 if point.candidate.is_default else 1

    Cluster(factor=factor).search(folder := tmp_path / "run", "alltoallv", "6", 60, "8,2k")
    extended(Cluster(factor=factor), folder, 12, budget_s=60)
    [rule] = rules_on(folder, 12)
    assert rule.is_for_every_size


@pytest.mark.parametrize("name", ["1/mpich-run", "2/mpich-run", "2/openmpi-run"])
def test_folders_of_earlier_releases_extend(tmp_path, name):
    folder = shutil.copytree(STORED / f"version-{name}", tmp_path / "run")
    lines = [json.loads(line) for line in (folder / "store.jsonl").read_text().splitlines()]
    trees = asdict(read_builtin(load_mpich().path))  # in place of the samples' cut-down ones
    for line in lines:
        if mpich := line.get("mpich_setup") or line.get("setup", {}).get("mpich"):
            mpich |= {"builtin": trees, "base": trees}
    (folder / "store.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "tuning.json").unlink(missing_ok=True)
    before, store = open_run(folder).result.plan, (folder / "store.jsonl").read_bytes()
    cluster = Cluster(factor=lambda point: 2 if point.candidate.is_default else 1)
    with patch.multiple("tests.tuner.simulated", SLOWDOWN=1, startup_cvars=lambda candidate: {}):
        outcome = extended(cluster, folder, 20)
    assert outcome.state == "extended", outcome.reason
    run = open_run(folder)
    assert set(before.rules) < set(run.result.plan.rules)
    assert (folder / "store.jsonl").read_bytes().startswith(store) and run.store.all(EXTENSION)
