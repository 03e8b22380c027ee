"""Alltoall's throttle, which one value of a CVAR sets for all sizes."""

from types import SimpleNamespace

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.model import ModelEvaluator
from tests.safety.support import rule
from tests.tuner.runs import exported_run, variables_after
from topology.placement import Shape
from tuner.libraries.mpich.throttle import SCATTERED, Throttle
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Estimate
from tuner.storage.records import Speedup
from tuner.storage.store import Store
from tuning_json.table import Rule

DEFAULT, THROTTLED = Candidate("alltoall"), SCATTERED.with_params(throttle=4)
SMALL, MEDIUM, LARGE = CELLS = [Cell(Shape(16), size) for size in (8, 2048, 1 << 19)]
USUAL = {SMALL: Candidate("alltoall", "brucks"), MEDIUM: SCATTERED, LARGE: DEFAULT}
BEST = {SMALL: DEFAULT, MEDIUM: DEFAULT, LARGE: SCATTERED}
PLAN = Plan((rule(SCATTERED, Shape(16), 32_769, 1 << 19), Rule(SCATTERED, 17, 20, 1, 8, 64)))


def proposal(folder, fastest):
    evaluator = ModelEvaluator(lambda point: 1.0 if point.candidate == fastest else 2.0)
    ranking = {cell: [Estimate(BEST[cell], 1, 0, 1)] for cell in CELLS}
    with Store.write(folder) as store:
        search = SimpleNamespace(bench=Bench(evaluator, store), weigh=lambda cell: 1.0)
        return Throttle(search, ranking, USUAL.get)


def test_the_default_throttle_stays_unless_another_is_faster(tmp_path):
    throttle = proposal(tmp_path, SCATTERED)
    assert throttle.points == []
    assert throttle.added_to(PLAN, BEST, {}) == (PLAN, [])


@pytest.mark.parametrize(("medium_ratio", "is_taken"), [(1.0, True), (0.7, False)])
def test_it_answers_for_the_sizes_that_the_default_scatters_too(medium_ratio, is_taken, tmp_path):
    throttle = proposal(tmp_path, THROTTLED)
    ratios = {MEDIUM.point(THROTTLED): medium_ratio, LARGE.point(THROTTLED): 6}
    assert throttle.points == list(ratios)
    ratios[LARGE.point(SCATTERED)] = 2
    confirmed = {point: Speedup(r, 0.99 * r, 1.01 * r) for point, r in ratios.items()}
    plan, _ = throttle.added_to(PLAN, BEST, confirmed)
    taken = Plan((rule(THROTTLED, Shape(16), 129, 1 << 19), Rule(THROTTLED, 17, 20, 1, 8, 64)))
    assert plan == (taken if is_taken else PLAN)


def test_the_export_sets_it_and_says_how_far_it_reaches(library, tmp_path):
    run = exported_run(library, Shape(5), Plan((rule(THROTTLED, Shape(5), 8, 1 << 20),)), tmp_path)
    assert variables_after(tmp_path / "env.sh")["MPIR_CVAR_ALLTOALL_THROTTLE"] == "4"
    assert any("alltoallv" in remark for remark in run.library.remarks(run.result))
