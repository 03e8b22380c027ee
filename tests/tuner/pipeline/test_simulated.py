"""The pipeline from end to end, on simulated time."""

import math
import time
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from optuna.pruners import BasePruner, NopPruner

from algorithms.candidate import Candidate, Delivery
from tests.topology.shapes import shuffled
from tests.tuner.simulated import Cluster, OnlyRings, thin_global_links
from topology.errors import TunerError
from topology.example import example_dragonfly
from topology.placement import Shape
from tuner.pipeline.search import best_openers
from tuner.report.summary import advice, verdicts
from tuner.search.problem import Cell, Estimate
from tuner.storage.records import EXPLORE, MEASUREMENT
from tuning_json.mpich.lint import new_errors


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("tuner.pipeline.deliver.write_report", lambda run: None)


@pytest.fixture(autouse=True)
def shuffled_ranks(monkeypatch):
    """Give every search gains that noise cannot hide."""
    monkeypatch.setattr(
        "tuner.cluster.site.example_dragonfly", lambda nodes: shuffled(example_dragonfly(nodes))
    )


@pytest.fixture(autouse=True, scope="module")
def each_text_is_linted_once():
    with patch("tuner.libraries.mpich.export.new_errors", cache(new_errors)):
        yield


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


def gain_of(run):
    return min(verdict.gain for verdict in verdicts(run.result.rows))


def notes_of(run):
    return " ".join(text for _, text in run.result.notes)


def assert_within(cluster, budget_s):
    assert cluster.took_s <= 1.15 * budget_s + cluster.start_s


def assert_every_rule_is_verified(run):
    for rule in run.result.plan.parts:
        assert any(row.is_under(rule) for row in run.result.all_rows), rule


@pytest.mark.parametrize(("nodes", "budget_s"), [("8", 25), ("8", 60), ("3:8", 60), ("3:8", 120)])
def test_a_search_proves_what_it_exports_within_its_budget(nodes, budget_s, folder):
    run = (cluster := Cluster()).search(folder, "allreduce", nodes, budget_s)
    assert_within(cluster, budget_s)
    assert_every_rule_is_verified(run)
    assert max(verdict.gain for verdict in verdicts(run.result.rows)) > 1.3


@pytest.mark.parametrize(("slowdown", "mib"), [(2, 1), (0.4, 4), (0.01, 64)])
def test_the_default_sizes_go_as_far_as_the_budget_allows(slowdown, mib, folder):
    cluster = Cluster(start_s=1, factor=lambda point: slowdown)
    run = cluster.search(folder, "bcast", "7", 40, sizes=None, no_pin=True)
    assert_within(cluster, 40)
    assert max(rule.max_bytes for rule in run.result.plan.rules) == mib << 20
    assert max(row.size_bytes for row in run.result.rows) == mib << 20
    assert any(f"above {mib} MiB (bcast) were left out" in t for t in advice(run)) == (mib < 64)


def test_a_size_that_there_is_no_time_to_verify_counts_as_no_gain(folder):
    def factor(point):
        if point.size_bytes == 8:
            return 1 if point.candidate.is_default else 0.5
        is_verifying = any(cluster.launches)
        return 10 if not point.candidate.is_default else 60 if is_verifying else 1

    run = (cluster := Cluster(factor=factor)).search(folder, "allreduce", "8", 40, "8,2k,64k,1M")
    verified = (m for m in run.store.all(MEASUREMENT) if m.stage.under_export)
    assert max(m.outcome.point.size_bytes for m in verified) < 1 << 20
    assert [(r.size_bytes, r.speedup.ratio) for r in run.result.rows][-1] == (1 << 20, 1)
    assert run.result.rows[0].speedup.ratio > 1.2


def test_large_sizes_stay_within_the_jobs_memory(folder, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "700")
    cluster = Cluster(start_s=1, factor=lambda point: 0.005)
    cluster.search(folder, "allgather", "4", 20, sizes=None, ppn="2")
    assert max(8 * point.size_bytes for point in cluster.timed) == 4 << 20


def test_another_collective_leaves_a_folder_its_large_sizes(folder):
    cluster = Cluster(start_s=1, factor=lambda p: 0.4 if p.candidate.collective == "bcast" else 4)
    before = cluster.search(folder, "bcast", "7", 40, sizes=None, no_pin=True).result.plan
    run = cluster.search(folder, "reduce", "7", 30, sizes=None, no_pin=True)
    assert run.result.plan.only("bcast") == before
    assert [run.setup.sizes_of(name)[-1] for name in ("bcast", "reduce")] == [4 << 20, 1 << 20]


def test_a_search_stops_early_once_all_is_clear(folder):
    (cluster := Cluster()).search(folder, "barrier", "8", 3000)
    assert cluster.took_s < 100


def test_a_budget_that_cannot_work_is_refused_with_one_that_can(folder):
    with pytest.raises(TunerError, match=r"--budget 15s is too short.*give --budget 55s"):
        (cluster := Cluster(start_s=4)).search(folder, "allreduce", "8", 15)
    assert len(cluster.launches) == 1
    assert gain_of(cluster.search(folder, "allreduce", "8", 55)) > 1.3


@pytest.mark.parametrize("first_to_hang", [1, 2, 3, 4, 6])
def test_launches_that_hang_cannot_hold_a_command_beyond_its_budget(first_to_hang, folder):
    cluster = Cluster(start_hangs=lambda number: number >= first_to_hang)
    with pytest.raises(TunerError, match="the time ran out"):
        cluster.search(folder, "allreduce", "8", 40)
    assert_within(cluster, 40)


def test_a_candidate_that_hangs_costs_only_itself_and_some_time(folder):
    def factor(point):
        return math.inf if point.candidate == hanging else 1

    hanging = (
        Cluster().search(folder.with_name("usual"), "allreduce", "8", 60).result.rows[0].choice
    )
    run = (cluster := Cluster(factor=factor)).search(folder, "allreduce", "8", 60)
    assert hanging in {point.candidate for point in cluster.timed}
    assert hanging not in {rule.candidate for rule in run.result.plan.rules}
    assert gain_of(run) > 1.2
    assert_within(cluster, 60)


def test_the_jobs_time_limit_ends_the_search_and_a_later_job_goes_on(folder):
    cluster = Cluster(allocation=SimpleNamespace(ends_at=time.time() + 60))
    run = cluster.search(folder, "allreduce", "8", 200)
    assert (run.result.cut_short, cluster.took_s < 50) == (True, True)
    assert "time limit" in advice(run)[0]
    cluster.allocation = None
    later = cluster.search(folder, "allreduce", "8", 200).result
    assert (later.cut_short, later.spent_s > run.result.spent_s + cluster.took_s - 5) == (
        False,
        True,
    )


def test_a_failure_at_the_time_limit_is_blamed_on_it(folder):
    cluster = Cluster(allocation=SimpleNamespace(ends_at=time.time()), start_hangs=lambda n: True)
    with pytest.raises(TunerError, match="reached its time limit"):
        cluster.search(folder, "allreduce", "8", 40)


@pytest.mark.parametrize("killed_in_launch", range(2, 8))
def test_a_killed_search_goes_on_where_it_was(killed_in_launch, folder):
    def killing(number):
        if number == killed_in_launch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        (first := Cluster(start_hangs=killing)).search(folder, "allreduce", "8", 60)
    (second := Cluster()).launches += first.launches
    run = second.search(folder, "allreduce", "8", 60)
    assert gain_of(run) > 1.3
    assert first.took_s + second.took_s <= 1.15 * 60 + first.start_s
    proofs = [m for m in run.store.all(MEASUREMENT) if m.stage != EXPLORE]
    launches = {(m.stage, m.outcome.point, m.outcome.launch) for m in proofs}
    assert len(launches) == len({(stage, point) for stage, point, _ in launches})


def test_a_search_killed_late_in_its_first_step_does_not_begin_again(folder):
    def searched(cluster, out):
        run = cluster.search(out, "allreduce", "8", 600, sizes="8")
        return sum(m.stage == EXPLORE for m in run.store.all(MEASUREMENT))

    def killing(point):
        if len(first.timed) > 0.9 * unbroken:
            raise KeyboardInterrupt
        return 1

    unbroken = searched(Cluster(), folder.with_name("unbroken"))
    with pytest.raises(KeyboardInterrupt):
        searched(first := Cluster(factor=killing), folder)
    assert searched(Cluster(), folder) < 1.4 * unbroken


def test_layouts_that_there_is_no_time_to_verify_get_no_rules(folder):
    run = Cluster(start_s=3).search(folder, "allreduce", "3:12", 110, sizes="8")
    plan = run.result.plan
    assert "there was no time to verify" in notes_of(run)
    assert any(plan.choice("allreduce", Shape(n), 8)[1].is_default for n in range(3, 13))
    assert not plan.choice("allreduce", Shape(12), 8)[1].is_default
    assert any("longer --budget" in text for text in advice(run))


def test_one_collectives_failure_leaves_the_others_their_result(folder):
    def factor(point):
        return {}["beta"] if point.candidate.collective == "allgather" and is_broken else 1

    cluster, is_broken = Cluster(factor=factor), True
    run = cluster.search(folder, "allreduce,allgather,barrier", "8", 120)
    assert {row.collective for row in run.result.rows} == {"allreduce", "barrier"}
    assert (run.result.failed, "KeyError" in notes_of(run)) == (("allgather",), True)
    is_broken = False
    run = cluster.search(folder, "allreduce,allgather,barrier", "8", 120)
    assert (run.result.failed, len(verdicts(run.result.rows))) == ((), 3)


def test_many_collectives_leave_half_of_the_budget_for_the_proof(folder):
    cluster, names = Cluster(), "allreduce,bcast,iallreduce,ibcast"
    run = cluster.search(folder, names, "8", 40, no_pin=True)
    searched_s = max(m.at_s for m in run.store.all(MEASUREMENT) if m.stage == EXPLORE)
    assert searched_s < 0.45 * 40


def test_a_short_search_keeps_the_rules_of_other_collectives(folder):
    before = Cluster().search(folder, "allreduce", "3", 200, sizes="8,64k", ppn="2").result.plan
    cluster = Cluster(case_s=0.1, factor=lambda point: 1000 if point.size_bytes > 8 else 1)
    after = cluster.search(folder, "barrier", "3", 30, sizes="8,64k", ppn="2").result.plan
    assert max(rule.max_bytes for rule in before.rules) > 1000
    assert after.only("allreduce") == before


def test_a_hang_late_in_the_conformance_pass_spares_the_rules_that_have_passed(folder):
    def wrong_under(plan, case):
        cases.append(case)
        if len(cases) == 100:
            cluster.wait(1e6)

    cluster, cases = Cluster(wrong_under=wrong_under), []
    run = cluster.search(folder, "allreduce,iallreduce", "8", 200, sizes="8:1M")
    assert run.result.plan.rules and "not checked in time" in notes_of(run)
    assert_within(cluster, 200)


def test_a_rule_that_gives_a_wrong_result_is_not_exported(folder):
    def wrong_under(plan, case):
        return (
            not plan.choice("allreduce", Shape(8), case.size_bytes)[1].is_default and case.in_place
        )

    run = Cluster(wrong_under=wrong_under).search(folder, "allreduce", "8", 200)
    assert (run.result.plan.rules, "gave a wrong result" in notes_of(run)) == ((), True)


def test_a_rule_that_there_is_no_time_to_check_is_not_exported(folder):
    run = Cluster(case_s=1).search(folder, "allreduce", "8", 60)
    assert (run.result.plan.rules, "not checked in time" in notes_of(run)) == ((), True)


def test_file_rules_beneath_the_selector_are_verified_by_themselves(folder):
    run = (cluster := Cluster()).search(folder, "bcast", "16", 100, sizes="8,64k", selector=True)
    plan, files = run.result.plan, run.result.plan.by(Delivery.FILE)
    assert plan.in_selector and plan != plan.without_fallbacks()
    assert_every_rule_is_verified(run)
    assert [each for each in cluster.launches if each and not each.in_selector][-1].rules
    hidden = [row for row in run.result.rows if row.route == "selector"]
    fallbacks = {row.point for row in run.result.other_rows if row.route == "file"}
    assert fallbacks >= {row.point for row in hidden if files.choice_at(row.point)[0] == "file"}


def test_a_fallback_that_gains_nothing_by_itself_is_dropped(folder):
    def factor(point):
        is_files_alone = (plan := cluster.launches[-1]) and not plan.in_selector
        return 10 if is_files_alone and not point.candidate.is_default else 1

    cluster = Cluster(factor=factor)
    plan = cluster.search(folder, "bcast", "16", 200, sizes="64k", selector=True).result.plan
    assert (bool(plan.in_selector), plan.in_files) == (True, ())


@pytest.mark.parametrize("is_slow_beyond", [False, True])
def test_a_pin_is_timed_well_beyond_the_searched_sizes(is_slow_beyond, folder):
    def factor(point):
        is_tree = str(point.candidate.get("tree_type")).startswith("topology")
        return 20 if is_tree and is_slow_beyond and point.size_bytes > 1 << 18 else 1

    cluster, thin = Cluster(factor=factor), {"topology": thin_global_links()}
    run = cluster.search(folder, "bcast", "16", 9000, sizes="32k", request=thin)
    assert bool(run.result.plan.pins) != is_slow_beyond
    assert max(point.size_bytes for point in cluster.timed) == 4 << 20
    assert_every_rule_is_verified(run)


class Merciless(BasePruner):
    def prune(self, study, trial):
        return True


def test_a_users_sampler_decides_what_is_timed(folder):
    (cluster := Cluster()).search(folder, "allreduce", "8", 60, request={"sampler": OnlyRings()})
    assert {point.candidate.algorithm for point in cluster.timed} == {"default", "ring"}


def test_a_users_pruner_decides_how_often(folder):
    def fewest_samples(pruner):
        out, request = folder.with_name(type(pruner).__name__), {"pruner": pruner}
        run = Cluster().search(out, "barrier", "8", 300, request=request)
        points = [m.outcome.point for m in run.store.all(MEASUREMENT) if m.stage == EXPLORE]
        return min(points.count(point) for point in points[2:])

    assert fewest_samples(Merciless()) < 3 <= fewest_samples(NopPruner())


def test_the_first_launch_is_of_the_kind_that_serves_all_sizes_best():
    def ranked(**times_us):
        return [Estimate(Candidate("bcast", name), us, 0, 0) for name, us in times_us.items()]

    def launch_key(point):
        return None if point.candidate.is_default else point.candidate.algorithm

    small, middle, large = (Cell(Shape(16), size) for size in (8, 4096, 1 << 20))
    ranking = {
        small: ranked(kary=10, knomial=11, default=20),
        middle: ranked(knomial=20, kary=30, default=40),
        large: ranked(default=100, kary=110, knomial=900),
    }
    assert [p.candidate.algorithm for p in best_openers(ranking, launch_key)] == ["knomial", "kary"]
    assert {point.size_bytes for point in best_openers(ranking, launch_key)} == {8}
    assert best_openers(ranking, lambda point: None) == []
