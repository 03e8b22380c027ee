"""The search on an invented machine, whose true times are known."""

import math
import random
import statistics
import zlib
from dataclasses import replace
from itertools import product

import pytest

from algorithms.candidate import Candidate, Delivery
from benchmarks.evaluators.interface import Failure, Sample, Source
from benchmarks.evaluators.model import ModelEvaluator
from topology.placement import Shape
from tuner.clock import Clock
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.problem import Cell, Problem, delivered_by
from tuner.search.state import MeasuringCost
from tuner.storage.store import Store

SHAPE = Shape(16)
BASELINE = Candidate("bcast")
RING = Candidate("bcast", "ring")
TREES = [
    Candidate.of("bcast", "tree", kind=kind, k=k) for kind, k in product("abc", (2, 3, 4, 8, 16))
]
CANDIDATES = [BASELINE, RING, *TREES]
CELLS = tuple(Cell(SHAPE, size) for size in (8, 1024, 32_768, 1_048_576))


def in_files(*candidates):
    return lambda cell: dict.fromkeys(candidates, Delivery.FILE)


def rank(problem, bench):
    return explore(problem, bench, until_s=0)


PROBLEM = Problem(BASELINE, CELLS, in_files(*CANDIDATES), bisect=False)


def true_us(point):
    """Wide trees win small messages, and the ring large ones."""
    candidate, wire_us = point.candidate, point.size_bytes / 100
    if candidate == RING:
        return 1000 * (point.shape.nodes + 14) + 2 * wire_us
    if candidate == BASELINE:
        return 9000 + 9 * wire_us
    k, quirk = candidate.number("k"), 1 + zlib.crc32(str(candidate).encode()) % 30 / 100
    return quirk * math.log(point.shape.nodes, k) * (1500 + 20 * k + k * wire_us)


class Machine:
    source = Source.MEASURED

    def __init__(self, seed=0, launch_s=0.0, noise=0.02, broken=(), times=true_us):
        self.draw, self.launch_s, self.noise = random.Random(seed), launch_s, noise
        self.broken, self.times = broken, times
        self.now_s, self.launches, self.running, self.asked = 0.0, 0, "nothing", []

    def launch_key(self, point):
        return point.candidate.get("kind")

    def measure(self, points):
        for point in points:
            self.asked.append(point)
            if self.running == "nothing" or self.launch_key(point) not in (None, self.running):
                self.running = self.launch_key(point)
                self.launches += 1
                self.now_s += self.launch_s
            if point.candidate in self.broken and point.size_bytes > 8:
                yield Failure(point, "wrong result", "invented")
                continue
            time_us = self.times(point) * math.exp(self.draw.gauss(0, self.noise))
            self.now_s += time_us * 1e-6
            yield Sample(point, time_us, str(self.launches))

    def bench(self, store=None):
        return Bench(self, store or Store(), Clock(lambda: self.now_s))


def regret(ranking, times=true_us):
    return statistics.geometric_mean(
        times(cell.point(ranked[0].candidate)) / min(times(cell.point(c)) for c in CANDIDATES)
        for cell, ranked in ranking.items()
    )


def pass_s(cells=CELLS):
    return sum(true_us(cell.point(c)) for cell in cells for c in CANDIDATES) * 1e-6


@pytest.mark.parametrize(
    "model", [None, true_us, lambda point: 1e8 / true_us(point), lambda point: math.nan]
)
def test_finds_the_best_and_stops_by_itself_whatever_the_model_says(model):
    machine = Machine()
    ranking = explore(replace(PROBLEM, predict_us=model), machine.bench(), math.inf, seed=0)
    assert regret(ranking) < 1.01
    assert machine.now_s < 3 * pass_s()
    for cell, ranked in ranking.items():
        assert {estimate.candidate for estimate in ranked} == set(CANDIDATES)
        assert ranked == sorted(ranked, key=lambda estimate: estimate.time_us)
        assert ranked[0].samples
        assert ranked[0].time_us == pytest.approx(true_us(cell.point(ranked[0].candidate)), 0.06)


def test_finds_a_winner_that_only_the_model_is_wrong_about():
    def times(point):
        return 500 + point.size_bytes / 100 if point.candidate == TREES[6] else true_us(point)

    ranking = explore(replace(PROBLEM, predict_us=true_us), Machine(times=times).bench(), 60, 0)
    assert [ranked[0].candidate for ranked in ranking.values()] == [TREES[6]] * len(CELLS)


def test_a_good_model_needs_a_fraction_of_one_pass():
    machine, budget_s = Machine(), 0.15 * pass_s()
    ranking = explore(replace(PROBLEM, predict_us=true_us), machine.bench(), budget_s, seed=0)
    assert regret(ranking) < 1.01
    assert machine.now_s < 1.1 * budget_s


def test_clear_losers_are_dropped_and_close_rivals_raced():
    bench = Machine(noise=0.05).bench()
    ranked = explore(PROBLEM, bench, math.inf, seed=0)[CELLS[0]]
    assert max(e.samples for e in ranked if e.time_us > 2 * ranked[0].time_us) <= 2
    assert ranked[0].samples > 2


def test_a_costly_shape_times_few_of_the_losers_of_a_cheap_one():
    def times(point):
        return true_us(replace(point, shape=SHAPE)) * (point.shape.nodes / 16) ** 4

    large = tuple(Cell(Shape(32), cell.size_bytes) for cell in CELLS)
    bench = Machine(times=times).bench()
    ranking = explore(replace(PROBLEM, cells=CELLS + large), bench, 6 * pass_s(), seed=0)
    assert regret(ranking, times) < 1.02
    assert sum(bool(estimate.samples) for estimate in ranking[large[-1]]) <= 6


def test_costly_launches_are_shared():
    free, costly = Machine(), Machine(launch_s=2.0)
    explore(PROBLEM, free.bench(), 60, seed=0)
    assert regret(explore(PROBLEM, costly.bench(), 60, seed=0)) < 1.02
    assert costly.launches <= 12 < free.launches


def test_launches_that_end_with_their_call_are_filled():
    class OneShot(Machine):
        def launch_key(self, point):
            return point.candidate

        def measure(self, points):
            self.running = "nothing"
            return super().measure(points)

    machine = OneShot(launch_s=2.0)
    assert regret(explore(PROBLEM, machine.bench(), 50, seed=0)) < 1.02
    assert len(machine.asked) > 2.5 * machine.launches


def test_a_model_too_slow_to_finish_hides_no_size():
    machine = Machine()

    def slow_us(point):
        machine.now_s += 0.15
        return true_us(point)

    assert regret(explore(replace(PROBLEM, predict_us=slow_us), machine.bench(), 20, seed=0)) < 1.01


def test_weights_draw_the_samples():
    def share_of_first(weight):
        machine = Machine(noise=0.1)
        problem = replace(
            PROBLEM, cells=CELLS[:2], weigh=lambda cell: weight if cell == CELLS[0] else 1
        )
        explore(problem, machine.bench(), 0.5, seed=0)
        return statistics.fmean(point.size_bytes == 8 for point in machine.asked)

    assert share_of_first(1000) > 0.65 > 0.35 > share_of_first(0.001)


@pytest.mark.parametrize("predicted", [False, True])
def test_the_best_for_a_file_is_found_though_the_selector_leads_everywhere(predicted):
    ours = Candidate("bcast", "levels")

    def times(point):
        return true_us(point.under_default) / 20 if point.candidate == ours else true_us(point)

    offered = dict.fromkeys(CANDIDATES, Delivery.FILE) | {ours: Delivery.PRELOAD}
    machine = Machine(times=times)
    bench = Bench(ModelEvaluator(times), Store(), Clock()) if predicted else machine.bench()
    ranking = explore(replace(PROBLEM, candidates=lambda cell: offered), bench, 3 * pass_s())
    assert {ranked[0].candidate for ranked in ranking.values()} == {ours}
    files = delivered_by(ranking, Delivery.FILE)
    assert regret(files) < 1.01 and all(ranked[0].samples for ranked in files.values())


def test_a_failed_candidate_is_ranked_nowhere():
    winner = min(TREES, key=lambda candidate: true_us(CELLS[0].point(candidate)))
    ranking = explore(PROBLEM, Machine(broken=[winner]).bench(), math.inf, seed=0)
    for ranked in ranking.values():
        assert {estimate.candidate for estimate in ranked} == set(CANDIDATES) - {winner}


def test_ends_when_everything_fails():
    problem = replace(PROBLEM, cells=CELLS[1:], bisect=True)
    ranking = explore(problem, Machine(broken=CANDIDATES).bench(), math.inf, seed=0)
    assert ranking == {cell: [] for cell in CELLS[1:]}


def test_a_lone_baseline_is_timed():
    problem = replace(PROBLEM, candidates=in_files(BASELINE))
    ranking = explore(problem, Machine().bench(), math.inf, seed=0)
    assert all(ranked[0].samples for ranked in ranking.values())


def test_a_seed_repeats_its_search():
    first, second = Machine(), Machine()
    assert explore(PROBLEM, first.bench(), 1, seed=3) == explore(PROBLEM, second.bench(), 1, seed=3)
    assert first.asked == second.asked


def test_resuming_with_no_time_left_ranks_what_the_store_holds():
    store, problem = Store(), replace(PROBLEM, bisect=True)
    before = explore(problem, Machine().bench(store), math.inf, seed=0)
    machine = Machine()
    after = rank(problem, machine.bench(store))
    assert not machine.asked
    assert list(after) == list(before)
    assert regret(after) < 1.01


@pytest.mark.parametrize("predicted", [False, True])
def test_bisection_brackets_the_change_of_winner(predicted):
    tree = TREES[0]
    problem = Problem(tree, CELLS, in_files(tree, RING))
    bench = Bench(ModelEvaluator(true_us), Store(), Clock()) if predicted else Machine().bench()
    ranking = explore(problem, bench, math.inf, seed=0)
    winners = {cell.size_bytes: ranked[0].candidate for cell, ranked in ranking.items()}
    below = max(size for size, winner in winners.items() if winner == tree)
    above = min(size for size, winner in winners.items() if winner == RING)
    assert below < above <= 2.5 * below
    assert all(size % 4 == 0 for size in winners)


def test_predictions_that_cannot_win_are_skipped_without_changing_the_answer():
    cells = tuple(Cell(SHAPE, 8 * 4**power) for power in range(10))
    bench = Bench(ModelEvaluator(true_us), Store(), Clock())
    ranking = explore(replace(PROBLEM, cells=cells), bench, math.inf)
    assert regret(ranking) == 1
    assert all(len(ranked) == len(CANDIDATES) for ranked in ranking.values())
    assert len(bench.samples()) < 0.5 * len(cells) * len(CANDIDATES)


def test_the_cost_of_measuring_is_learnt_from_the_clock():
    cost = MeasuringCost()
    cost.update(1, 1, 1e-5, 0, 0.03)  # a launch that was running already
    for launches, samples, sampled_s in [(1, 1, 1e-5), (0, 4, 5e-5), (0, 9, 4e-3), (1, 20, 1e-3)]:
        elapsed_s = 2.5 * launches + 0.025 * samples + 500 * sampled_s
        cost.update(launches, samples, sampled_s, 0, elapsed_s)
    assert cost.launch_s == pytest.approx(2.5, rel=0.01)
    assert cost.sample_s(1000, 0) == pytest.approx(0.525, rel=0.01)


@pytest.mark.parametrize(("hog_us", "is_far_behind"), [((50, 1600), True), ((50, 150), False)])
def test_growth_by_the_byte_carries_to_untimed_sizes_but_a_protocol_step_does_not(
    hog_us, is_far_behind
):
    hog = TREES[0]

    def times(point):
        index = [cell.size_bytes for cell in CELLS].index(point.size_bytes)
        return hog_us[index - 1] if point.candidate == hog else 50 + point.size_bytes / 1000

    bench = Machine(times=times, noise=0).bench()
    bench.measure({cell.point(c): 1 for cell in CELLS for c in CANDIDATES if c != hog})
    bench.measure({cell.point(hog): 1 for cell in CELLS[1:3]})
    (estimate,) = (e for e in rank(PROBLEM, bench)[CELLS[-1]] if e.candidate == hog)
    assert (estimate.time_us > 30_000) if is_far_behind else (estimate.time_us < 3000)


@pytest.mark.slow
def test_with_no_model_a_ruinous_call_is_found_out_at_a_smaller_size():
    cells = tuple(Cell(SHAPE, 8**power) for power in range(1, 10))

    def times(point):
        wire_us = point.size_bytes / 1000
        return 100 + 300 * wire_us if point.candidate == RING else 100 + wire_us

    machine = Machine(seed=2, times=times)
    explore(replace(PROBLEM, cells=cells), machine.bench(), 20)
    ring_sizes = {point.size_bytes for point in machine.asked if point.candidate == RING}
    assert ring_sizes and max(ring_sizes) < cells[-2].size_bytes
