"""What an application's calls change in a search, on simulated time."""

import pytest

from algorithms.candidate import Candidate, Delivery
from tests.tuner.pipeline.test_simulated import (  # noqa: F401 (fixtures)
    assert_every_rule_is_verified,
    assert_within,
    each_text_is_linted_once,
    no_report,
    notes_of,
)
from tests.tuner.simulated import Cluster, thin_global_links
from topology.placement import Shape
from tuner.report.application import prediction_of
from tuner.report.summary import summary_of
from tuner.storage.records import DECISION, MEASUREMENT

BUDGET_S = 80


def search(cluster, folder, wall_s=10, **options):
    (calls := folder / "calls.csv").write_text(
        "op,bytes,count,ranks,nodes,seconds,job_ranks,job_nodes,wall_seconds\n"
        f"bcast,8,10,7,7,0.2,7,7,{wall_s}\n"
        f"allreduce,4096,10,7,7,4,7,7,{wall_s}\n"
        f"allreduce,64,10,7,7,0.1,7,7,{wall_s}\n"
    )
    return cluster.search(folder / "run", None, None, BUDGET_S, None, calls=[calls], **options)


def heavy_choice(plan):
    return plan.choice("allreduce", Shape(7), 4096)[1]


def test_the_heaviest_call_is_proved_first_and_most(tmp_path):
    run = search(Cluster(), tmp_path)
    timed = [m for m in run.store.all(MEASUREMENT) if m.stage.series.startswith("verify")]
    launch = [m.outcome.point for m in timed if m.stage == timed[0].stage]
    calls = [(point.candidate.collective, point.size_bytes) for point in launch]
    assert calls.index(("allreduce", 4096)) < calls.index(("bcast", 64))
    shuffled = [call for call, point in zip(calls, launch, strict=True) if point.job]
    assert shuffled.count(("allreduce", 4096)) > shuffled.count(("allreduce", 64))
    assert calls.count(("allreduce", 4096)) > 2 * calls.count(("allreduce", 64))


@pytest.mark.parametrize("fault", ["wrong", "slow"])
def test_a_heavy_call_whose_rule_is_dropped_gets_its_runner_up(tmp_path, fault):
    def first_choice():
        plans = filter(None, cluster.launches)
        return next((c for c in map(heavy_choice, plans) if not c.is_default), None)

    cluster = Cluster()
    if fault == "wrong":
        cluster.wrong_under = lambda plan, case: heavy_choice(plan) == first_choice()
    else:
        cluster.factor = lambda point: 10 if point.candidate == first_choice() else 1
    run = search(cluster, tmp_path)
    [decided] = (d.plan for d in run.store.all(DECISION) if d.collective == "allreduce")
    assert heavy_choice(decided) == first_choice() != heavy_choice(run.result.plan)
    assert summary_of(run)["calls"][0]["speedup"] > 1.1
    assert "runner-up" in notes_of(run)
    assert_every_rule_is_verified(run)
    assert_within(cluster, BUDGET_S)


def test_a_runner_up_that_fails_too_takes_no_other_rule_with_it(tmp_path):
    cluster = Cluster(
        factor=lambda point: 2 if point.candidate == Candidate("bcast") else 1,
        wrong_under=lambda plan, case: (
            case.collective == "allreduce" and bool(plan.only("allreduce").rules)
        ),
    )
    run = search(cluster, tmp_path)
    assert "did not hold" in notes_of(run)
    assert "its rule was dropped" in summary_of(run)["calls"][0]["reason"]
    assert run.result.plan.only("bcast").rules


@pytest.mark.parametrize(("wall_s", "is_kept"), [(5, True), (500, False)])
def test_the_selector_is_left_out_unless_the_application_gains(tmp_path, wall_s, is_kept):
    request = {"topology": thin_global_links()}
    cluster = Cluster(factor=lambda point: 0.3 if point.candidate.algorithm == "levels" else 1)
    run = search(cluster, tmp_path, wall_s, selector=True, request=request)
    assert bool(run.result.plan.in_selector) == is_kept
    said = prediction_of(run.setup, run.result).sentences[-1]
    assert said.startswith("The selector saves" if is_kept else "The selector is dropped")
    assert summary_of(run)["calls"][0]["chosen_by"] is (
        Delivery.PRELOAD if is_kept else Delivery.FILE
    )
    assert_every_rule_is_verified(run)
