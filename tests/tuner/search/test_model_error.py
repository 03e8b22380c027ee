"""What the model's errors on one layout say about another."""

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.search.model_error import ModelError

MIB = 1 << 20


def cut(algorithm, segments, parameter="chunk_size"):
    return Candidate.of("reduce", algorithm, **{parameter: MIB // segments})


def fitted(ratios):
    return ModelError.fitted_to({Point(Shape(6), c, MIB): ratio for c, ratio in ratios.items()})


def test_the_cost_of_segments_carries_to_an_algorithm_that_was_never_timed():
    error = fitted({cut("chain", segments): 1.5 * segments**0.25 for segments in (1, 4, 64)})
    assert error.factor(cut("pipeline", 16, "segsize"), MIB) == pytest.approx(3)
    assert error.factor(cut("pipeline", 16, "segsize"), 8) == pytest.approx(1.5)
    assert error.factor(Candidate("barrier"), 0) == pytest.approx(1.5)


def test_segments_never_count_as_cheaper_than_the_model_says():
    error = fitted({cut("chain", 1): 2, cut("chain", 64): 1})
    assert error.factor(cut("chain", 1), MIB) == error.factor(cut("chain", 512), MIB)


def test_an_algorithm_keeps_its_own_error_but_the_default_does_not():
    error = fitted({Candidate("reduce"): 9, cut("tree", 1): 3, cut("ring", 1): 1})
    factors = [error.factor(Candidate("reduce", name), MIB) for name in ("default", "ring")]
    assert factors == [3, 2]
    assert fitted({}).factor(cut("ring", 4), MIB) == 1
