"""Which rivals an extension times, and what the replay of public timings makes of that."""

import pytest

from algorithms.candidate import Candidate, Delivery
from evaluation.carry import replayed
from topology.example import example_dragonfly
from topology.placement import Placement, Shape
from tuner.extend.contest import Contest
from tuner.search.carry import Carrier, Evidence
from tuner.search.problem import Cell, Problem
from tuner.storage.records import Speedup

SMALL, LARGE = Cell(Shape(4), 8), Cell(Shape(64), 8)
DEFAULT, A, B, C, D, E = (Candidate("bcast", name) for name in ("default", *"abcde"))


def placement(shape):
    return Placement(example_dragonfly(shape.nodes).nodes)


def shortlist(measured_us, predicted_us=None, predicted_before_us=None):
    offered = dict.fromkeys(predicted_us or measured_us, Delivery.FILE)
    predict_us = predicted_us and (lambda point: predicted_us[point.candidate])
    problem = Problem(DEFAULT, (LARGE,), lambda cell: offered, predict_us)
    evidence = Evidence({SMALL: measured_us}, {SMALL: predicted_before_us or {}}, placement)
    carrier = Carrier(problem, placement(LARGE.shape), evidence)
    carrier.think([LARGE], lambda: True)
    return carrier.shortlists()[LARGE]


def test_without_a_model_it_is_the_three_fastest_even_behind_the_default():
    assert shortlist({DEFAULT: 1, A: 5, B: 2, C: 4, D: 3}) == [B, D, C]


def test_the_models_best_and_the_measured_best_both_get_a_place():
    predicted_us = {DEFAULT: 10, A: 9, B: 8, C: 3, D: 4, E: 5}
    assert shortlist({DEFAULT: 3, A: 1, B: 2}, predicted_us) == [C, A, D]


def test_what_is_hopeless_or_cannot_run_at_the_new_size_is_left_out():
    assert shortlist({DEFAULT: 3, A: 1, B: 2, C: 2.5}, {DEFAULT: 10, A: 99, C: 8}) == [C]


def test_the_model_is_corrected_by_what_it_got_wrong_on_the_small_layout():
    measured_us, predicted_us = {DEFAULT: 4, A: 4, B: 2, C: 3}, {DEFAULT: 10, A: 4, B: 6, C: 9}
    assert shortlist(measured_us, predicted_us)[0] == A
    assert shortlist(measured_us, predicted_us, {A: 1, B: 2, C: 3})[0] == B


@pytest.mark.parametrize(("predicted_us", "chosen"), [(5.2, [A]), (9, [A, B, A])])
def test_a_neighbours_winner_takes_a_size_where_the_model_has_it_close(predicted_us, chosen):
    cells = tuple(Cell(LARGE.shape, 8 << 2 * step) for step in range(5))

    def predict_us(point):
        middle_us = predicted_us if point.size_bytes == cells[2].size_bytes else 5
        return {DEFAULT: 10, A: middle_us, B: 5 if point.size_bytes == 128 else 20}[point.candidate]

    offered = dict.fromkeys([DEFAULT, A, B], Delivery.FILE)
    problem = Problem(DEFAULT, cells, lambda cell: offered, predict_us)
    contest = Contest(Carrier(problem, placement(LARGE.shape), Evidence({}, {}, placement)))
    raced = (cell.point(rival) for cell, rival in zip(cells[::2], (A, B, A), strict=True))
    plan = contest.plan(dict.fromkeys(raced, Speedup(2, 1.8, 2.2)))
    assert [rule.candidate for rule in plan.rules] == chosen


def test_the_replay_keeps_the_default_where_the_small_winner_loses(tmp_path):
    lines = ["run,collective,algorithm,origin,nodes,ppn,bytes,p10_us,median_us,p90_us"]
    times = {(8, 8): (9, 1, 2), (64, 8): (9, 20, 3), (8, 64): (9, 1, 2), (64, 64): (9, 20, 30)}
    for (nodes, size), medians in times.items():
        for name, us in zip(("default", "a", "b"), medians, strict=True):
            lines.append(f"r,gather,{name},{name},{nodes},1,{size},{us * 0.95},{us},{us * 1.1}")
    (cells := tmp_path / "cells.csv").write_text("\n".join(lines))
    found = replayed(cells)
    assert round(found.pop("default_regret") ** 2, 6) == 3
    assert found == {"pairs": 2, "regret": 1, "worse_share": 0, "candidates": 2}
