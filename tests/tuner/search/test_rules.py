from hypothesis import given
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from topology.placement import Shape
from tuner.search.problem import Cell
from tuner.search.rules import bridged, rules_from
from tuner.storage.records import Speedup
from tuner.validation.confirm import winners
from tuner.workload.weights import weigher
from tuning_json.table import Rule, find_rule

DEFAULT, A, B = (Candidate("bcast", name) for name in ("default", "binomial", "smp"))
SIZES = (8, 32, 128, 512)


def row(nodes, *candidates):
    return {Cell(Shape(nodes), size): c for size, c in zip(SIZES, candidates, strict=True)}


def test_neighbours_meet_halfway_and_stop_at_the_measured_ends():
    assert rules_from(row(4, A, A, DEFAULT, B)) == (
        Rule(A, 4, 4, 1, 8, 64),
        Rule(B, 4, 4, 1, 257, 512),
    )


def test_a_count_between_two_gets_only_what_both_share():
    rules = bridged(rules_from(row(6, A, A, A, B) | row(12, B, A, A, A)), [6, 12])
    assert rules[-1] == Rule(A, 7, 11, 1, 17, 256)
    assert len(rules) == 5


def test_no_bridge_spans_a_tuned_count_that_kept_the_default():
    rules = rules_from(row(4, *[A] * 4) | row(8, *[DEFAULT] * 4) | row(16, *[A] * 4))
    assert bridged(rules, [4, 8, 16]) == rules


@given(st.lists(st.sampled_from([DEFAULT, A, B]), min_size=8, max_size=8))
def test_rules_give_each_cell_its_winner_and_never_overlap(choices):
    cells = row(4, *choices[:4]) | row(8, *choices[4:])
    rules = bridged(rules_from(cells), [4, 8])
    for cell, winner in cells.items():
        rule = find_rule(rules, "bcast", cell.shape, cell.size_bytes)
        assert (rule.candidate if rule else DEFAULT) == winner
    for nodes in range(3, 10):
        for size in (4, 16, 17, 64, 65, 256, 257, 513):
            assert sum(rule.covers("bcast", Shape(nodes), size) for rule in rules) <= 1


def chosen(a_ratios, b_ratios, spread=1.05):
    cells = list(row(4, *[A] * 4))
    confirmed = {
        cell.point(candidate): Speedup(ratio, ratio / spread, ratio * spread)
        for candidate, ratios in ((A, a_ratios), (B, b_ratios))
        for cell, ratio in zip(cells, ratios, strict=True)
    }
    return list(winners(dict.fromkeys(cells, (A, B)), confirmed, DEFAULT).values())


def test_a_difference_within_noise_makes_no_new_rule():
    assert chosen([2, 2, 2, 2], [1.5, 2.02, 1.9, 3]) == [A, A, A, B]


def test_the_default_stays_unless_beaten_beyond_noise():
    assert chosen([1.02, 1.2, 1.4, 0.5], [1, 1, 1, 1], spread=1.3) == [DEFAULT, DEFAULT, A, DEFAULT]


def test_an_applications_calls_weigh_the_nearest_size():
    weigh = weigher([("bcast", 100, 1e6), ("reduce", 8, 1e9)], "bcast", SIZES, [Shape(4)])
    assert [weigh(size, Shape(4)) for size in SIZES] == [0.05, 0.05, 4, 0.05]
    assert weigher([], "bcast", SIZES, [Shape(4)])(8, Shape(4)) == 1
