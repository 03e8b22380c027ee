"""The budget and the job's time limit, on a clock that the test turns."""

import time
from types import SimpleNamespace

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point, Source
from benchmarks.evaluators.replay import Overheads, ReplayEvaluator
from topology.errors import TunerError
from topology.placement import Shape
from tuner.pipeline.allowances import affordable_layouts, conformance_s, within
from tuner.pipeline.attempt import begin, grace_s, naming_the_time_limit
from tuner.pipeline.first_launch import best_opener
from tuner.pipeline.progress import Progress
from tuner.plan import Plan
from tuner.request import Policy
from tuner.search.bench import Bench
from tuner.search.budget import Allowance
from tuner.search.problem import Cell, Estimate
from tuner.storage.records import Attempt, Goal, Setup, Stage
from tuner.storage.store import Store
from tuning_json.table import Rule

FIRST = Point(Shape(16), Candidate("bcast"), 8)
ALLOWANCES = {("bcast", "explore"): Allowance(0, 0.5), ("export", "verify"): Allowance(5, 0.5)}


def begun(budget_s, job_left_s=None):
    """Where a launch takes 4 s, and the survey took 6."""
    evaluator = ReplayEvaluator({FIRST: [0.0]}, 0, Overheads(launch_s=4))
    evaluator.source = Source.MEASURED
    bench = Bench(evaluator, Store(), clock_s=lambda: evaluator.spent_s)
    job = job_left_s and SimpleNamespace(ends_at=time.time() + job_left_s)
    goal = Goal(("bcast",), Policy(), budget_s, 0)
    return begin(bench, goal, ALLOWANCES, [FIRST], 6, job, Progress())


def test_launches_are_set_aside_before_the_time_is_shared():
    _, budget, cut_short = begun(100)
    with budget.phase("bcast", "explore") as until_s:
        assert (until_s, budget.end_s, cut_short) == (4 + (87.5 - 25) / 2, 91.5, False)


def test_a_budget_that_cannot_work_is_refused_with_one_that_can():
    with pytest.raises(TunerError, match=r"--budget 20s is too short.*give --budget 55s"):
        begun(20)
    assert begun(55)[1].end_s == 46.5


def test_the_jobs_time_limit_ends_the_search_before_the_budget():
    _, budget, cut_short = begun(1000, job_left_s=180)
    assert (cut_short, budget.end_s) == (True, pytest.approx(147, abs=2))


@pytest.mark.parametrize(("left_s", "message"), [(-1, "reached its time limit"), (60, "no ranks")])
def test_a_failure_at_the_time_limit_is_blamed_on_it(left_s, message):
    job = SimpleNamespace(ends_at=time.time() + left_s)
    with pytest.raises(TunerError, match=message), naming_the_time_limit(job):
        raise TunerError("no ranks")


def test_layouts_that_there_is_no_time_to_verify_lose_their_rules():
    setup = Setup(Source.MEASURED, {}, (Shape(14), Shape(16)), (8,), ())
    library = SimpleNamespace(setup=setup, interpolates=True)
    runner = SimpleNamespace(library=library, conformance_launches=1)
    layouts = affordable_layouts(runner, launch_s=2, left_s=21)
    rules = tuple(Rule(Candidate("bcast", "binomial"), n, n, 1, 8, 8) for n in (14, 15, 16))
    plan, [(_, note)] = within(Plan(rules), layouts, ["bcast"])
    assert (plan.rules, note) == (rules[::2], "there was no time to verify 1 layout: 15x1.")


def test_small_layouts_leave_a_large_one_its_share_of_a_round():
    points = [Point(Shape(n), FIRST.candidate, 8 << step) for n in (2, 4, 16) for step in range(9)]
    evaluator = ReplayEvaluator({p: [p.shape.nodes * 1e4] for p in points}, 0, Overheads(0, 0))
    bench = Bench(evaluator, Store(), lambda: evaluator.spent_s, calls_are_cheap=True)
    bench.measure_stage(evaluator, points, 1, Stage("verify"), until_s=2.2)
    assert [*bench.samples(Stage("verify"))] == points


@pytest.mark.parametrize(
    ("job_left_s", "end_s", "expected_s"),
    [(1000, 297.5, 29), (1000, 320, 6.5), (1000, 340, 0), (100, 297.5, 15), (20, 297.5, 0)],
)
def test_verification_may_overrun_within_the_promise_but_not_the_job(job_left_s, end_s, expected_s):
    job = SimpleNamespace(ends_at=time.time() + job_left_s)
    attempt = Attempt(1, Goal(("bcast",), Policy(), 300, 0), began_s=0, launch_s=4)
    assert grace_s(attempt, job, 237.5, end_s) == pytest.approx(expected_s, abs=2)


@pytest.mark.parametrize(("left_s", "expected_s"), [(10, 0), (17.5, 2), (33, 5), (112.5, 20)])
def test_conformance_leaves_a_short_verification_most_of_its_calls(left_s, expected_s):
    setup = Setup(Source.MEASURED, {}, (FIRST.shape,), (8,), ())
    library = SimpleNamespace(setup=setup, interpolates=False)
    runner = SimpleNamespace(library=library, conformance_launches=1)
    assert conformance_s(runner, launch_s=2, left_s=left_s) == pytest.approx(expected_s)


def test_the_first_launch_is_of_the_kind_that_serves_all_sizes_best():
    def ranked(**times_us):
        return [Estimate(Candidate("bcast", name), us, 0, 0) for name, us in times_us.items()]

    def launch_key(point):
        return None if point.candidate.is_default else point.candidate.algorithm

    small, middle, large = (Cell(FIRST.shape, size) for size in (8, 4096, 1 << 20))
    ranking = {
        small: ranked(kary=10, knomial=11, default=20),
        middle: ranked(knomial=20, kary=30, default=40),
        large: ranked(default=100, kary=110, knomial=900),
    }
    assert best_opener(ranking, launch_key) == [small.point(Candidate("bcast", "knomial"))]
    assert best_opener(ranking, lambda point: None) == []


def test_progress_moves_with_the_clock(monkeypatch):
    monkeypatch.setattr("tuner.pipeline.progress.time", SimpleNamespace(monotonic=lambda: now))
    now, progress = 0, Progress(_began=0)
    progress.expect(40)
    now = 10
    assert (progress.share, progress.left_s) == (0.25, 30)
