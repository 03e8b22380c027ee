from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.model import ModelEvaluator
from topology.placement import Shape


def test_each_point_gets_its_prediction_and_needs_no_launch():
    evaluator = ModelEvaluator(lambda point: point.size_bytes / 2)
    points = [Point(Shape(4), Candidate("bcast"), size_bytes) for size_bytes in (8, 100, 8)]
    samples = [(sample.point, sample.time_us) for sample in evaluator.measure(points)]
    assert samples == list(zip(points, (4, 50, 4), strict=True))
    assert evaluator.source == "predicted"
    assert evaluator.launch_key(points[0]) is None
