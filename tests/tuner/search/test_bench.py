"""When the bench stops before a call that it expects to overrun."""

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.model import ModelEvaluator
from topology.placement import Shape
from tuner.clock import Clock
from tuner.search.bench import Bench
from tuner.storage.records import Stage
from tuner.storage.store import Store


def sizes_timed(costs_s, until_s):
    spent_s, stage = [], Stage("verify")

    def time_us(point):
        spent_s.append(costs_s[point.size_bytes])
        return 1e6 * spent_s[-1]

    bench = Bench(ModelEvaluator(time_us), Store(), Clock(lambda: sum(spent_s)))
    points = [Point(Shape(5), Candidate("bcast"), size) for size in costs_s]
    bench.measure(dict.fromkeys(points, 1), stage, until_s)
    return [point.size_bytes for point in bench.samples(stage)]


def test_a_call_that_should_overrun_is_not_begun():
    assert sizes_timed({1 << 18: 0.25, 1 << 20: 1, 1 << 22: 4}, until_s=4) == [1 << 18, 1 << 20]


def test_noise_between_small_calls_does_not_rule_out_a_far_larger_one():
    assert sizes_timed({8: 0.04, 128: 0.06, 1 << 20: 0.3}, until_s=4) == [8, 128, 1 << 20]
