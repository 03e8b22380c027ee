"""What the report says of each of an application's calls."""

from dataclasses import replace

import pytest

from algorithms.candidate import Delivery
from tests.tuner.report.stored import SHAPE, TREE, stored_run
from topology.placement import Shape
from tuner.plan import Plan
from tuner.report.application import prediction_of
from tuner.report.page import render
from tuner.report.summary import summary_of
from tuner.request import RecordedJob
from tuner.storage.records import DECISION, Decision
from tuning_json.table import Rule

SMALL, LARGE = Rule(TREE, 8, 8, 1, 1, 1024), Rule(TREE, 8, 8, 1, 30000, 65536)


def with_goal(run, notes=(), **goal):
    attempt = replace(run.result.attempt, goal=replace(run.result.attempt.goal, **goal))
    return replace(run, result=replace(run.result, attempt=attempt, notes=notes))


@pytest.fixture
def run(tmp_path, library):
    return stored_run(tmp_path, library, plan=Plan((SMALL,)))


def test_each_call_has_its_rule_or_a_reason_the_heaviest_first(run):
    reasons = {
        ("bcast", 8, 8, 8): None,
        ("bcast", 65536, 8, 8): "its rule was dropped, since it was slower at 64 KiB",
        ("bcast", 4096, 8, 8): "nothing beat the default",
        ("bcast", 1 << 20, 8, 8): "larger than the sizes that were searched",
        ("bcast", 8, 4, 4): "this layout was not searched",
        ("bcast", 8, 7, 2): "unequal ranks",
        ("bcast", 8, 0, 0): "between two groups",
        ("bcast", 8, 1, 1): "one rank",
        ("reduce", 8, 8, 8): "not searched",
        ("scan", 8, 8, 8): "cannot be tuned",
    }
    weights = [(*call[:2], 1.0, *call[2:], 20.0 - i) for i, call in enumerate(reasons)]
    run.store.add(DECISION, Decision(1, "bcast", Plan((SMALL, LARGE)), ()))
    notes = (("bcast", f"dropped, since {LARGE} was slower at 64 KiB."),)
    run = with_goal(run, notes, weights=tuple(reversed(weights)))
    calls = summary_of(run)["calls"]
    assert [(c["collective"], c["bytes"], c["ranks"], c["nodes"]) for c in calls] == [*reasons]
    assert (calls[0]["speedup"], calls[0]["algorithm"], calls[0]["reason"]) == (2, "tree", None)
    table = render(run).partition('id="calls"')[2].partition("</table>")[0]
    for call, reason in list(zip(calls, reasons.values(), strict=True))[1:]:
        assert reason in call["reason"]
        assert reason in table


def test_the_wall_time_gains_only_the_calls_own_time(run):
    weights, job = (("bcast", 8, 1.0, 8, 8, 5.0, 1.0),), RecordedJob(8, 8, 10, 1)
    summary = summary_of(run := with_goal(run, weights=weights, recorded=job))
    assert summary["predicted_wall_seconds"] == pytest.approx(8)
    assert "<h1>1.25x on the application's wall time" in render(run)


def test_calls_that_hold_all_ranks_get_no_faster_than_in_the_benchmark(run):
    as_allreduce = replace(TREE, collective="allreduce")
    rows = [replace(row, collective="allreduce", choice=as_allreduce) for row in run.result.rows]
    plan = Plan((replace(SMALL, candidate=as_allreduce),))
    weights, job = (("allreduce", 8, 4e5, 8, 8, 5.0),), RecordedJob(8, 8, 10, 1)
    result = with_goal(run, weights=weights, recorded=job).result
    prediction = prediction_of(run.setup, replace(result, plan=plan, rows=tuple(rows)))
    assert prediction.saved_time == pytest.approx(5 - 4e5 * rows[0].tuned_us / 1e6)


def test_carried_calls_are_called_an_assumption_and_predict_no_wall_time(run):
    job = RecordedJob(4, 2, 10, 1, carried_to=Shape(8))
    run = with_goal(run, weights=(("bcast", 8, 1.0, 8, 8, 5.0),), recorded=job)
    assert summary_of(run)["predicted_wall_seconds"] is None
    assert "<h1>2.00x on the application's collectives" in (page := render(run))
    assert "an assumption: the calls were recorded on 4 ranks on 2 nodes" in page


def test_the_selector_is_credited_only_with_what_files_do_not_gain(run):
    selected = replace(SMALL, delivery=Delivery.PRELOAD)
    in_files = [row for row in run.result.rows if row.route == "file"]
    rows = [
        replace(row, route=Delivery.PRELOAD, speedup=replace(row.speedup, ratio=4))
        for row in in_files
    ]
    result = replace(
        run.result, plan=Plan((SMALL, selected)), rows=(*rows,), other_rows=(*in_files,)
    )
    weights, job = (("bcast", 8, 1.0, 8, SHAPE.nodes, 4.0),), RecordedJob(8, 8, 10, 1)
    run = with_goal(replace(run, result=result), weights=weights, recorded=job)
    assert summary_of(run)["selector_saving"] == pytest.approx(1 / 8)


def test_a_search_that_lacked_time_gives_the_command_that_continues(run):
    command = ("tuner", "search", "--out=/my <run>")
    assert summary_of(with_goal(run, command=command))["continue_with"] is None
    notes = (("bcast", f"dropped, since {LARGE} could not be verified in time."),)
    run = with_goal(run, notes, command=command)
    assert summary_of(run)["continue_with"] == "tuner search '--out=/my <run>' --budget=180s"
    assert "/my &lt;run&gt;" in render(run)
    for seconds, matters in ((1.0, True), (0.01, False)):
        weights = (("bcast", 8, 1.0, 8, 8, 5.0), ("bcast", 65536, 1.0, 8, 8, seconds))
        assert bool(summary_of(with_goal(run, notes, weights=weights))["continue_with"]) == matters
