"""The cost model's time for any point, MPICH's own choices filled in."""

from collections.abc import Callable
from functools import cache

from algorithms.candidate import DEFAULT, Candidate
from algorithms.cost import CostModel
from algorithms.mpich.layers import composition_of, layer_params
from algorithms.schedules import TreeBuilder
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.storage.records import MpichSetup, Setup
from tuning_json.mpich.resolve import resolve


def predictor(setup: Setup, mpich: MpichSetup, trees: TreeBuilder) -> Callable[[Point], float]:
    @cache
    def model(shape: Shape) -> CostModel:
        return CostModel(mpich.fitted_network, setup.placement(shape), trees)

    @cache
    def own_choice(collective: str, shape: Shape, size_bytes: int) -> Candidate:
        version = mpich.installed.version
        return resolve(mpich.base, version, collective, shape, size_bytes, mpich.is_threaded)

    def completed(point: Point) -> Candidate:
        candidate, shape = point.candidate, point.shape
        own = own_choice(candidate.collective, shape, point.size_bytes)
        if candidate.is_default:
            return own
        composition = composition_of(candidate)
        if not composition:
            return candidate.with_params(**layer_params(own))
        if candidate.algorithm != DEFAULT:
            return candidate
        among_leaders = composition.within_node and shape.nodes > 1
        peers = Shape(shape.nodes if among_leaders else shape.ranks)
        inner = own_choice(candidate.collective, peers, point.size_bytes)
        return inner.with_params(**dict(candidate.params))

    @cache
    def predict_us(point: Point) -> float:
        return model(point.shape).predict_us(completed(point), point.size_bytes, point.root)

    return predict_us
