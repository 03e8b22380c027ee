"""Confirmation and verification, on simulated networks whose truth is known."""

import math
import random
from contextlib import closing
from dataclasses import replace

import pytest

from algorithms.candidate import Candidate, Delivery
from benchmarks.evaluators.interface import Failure, Sample, Source
from topology.placement import Shape
from tuner.clock import Clock
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.problem import Cell, Estimate, Problem
from tuner.search.rules import pinned, rules_from
from tuner.storage.records import MEASUREMENT, Row, Setup, Speedup
from tuner.storage.store import Store
from tuner.validation.confirm import (
    finalists,
    is_gain,
    speedups_over_default,
    winners,
    worth_verifying,
)
from tuner.validation.points import points_to_verify
from tuner.validation.prune import Trial, prune
from tuner.validation.statistics import speedups
from tuner.validation.verify import put_on_trial, verify
from tuning_json.table import Rule

SHAPE = Shape(8)
SETUP = Setup(Source.MEASURED, {}, (SHAPE,), (8, 128, 2048, 32768), ())
DEFAULT = Candidate("bcast")
RIVALS = [Candidate.of("bcast", "tree", k=k) for k in range(2, 10)]


class Cluster:
    """Every launch has luck of its own, as a whole and for each point; so has every call."""

    def __init__(self, seed, time_us, noise=0.05):
        self.random, self.time_us, self.noise = random.Random(seed), time_us, noise
        self.now_s = 0.0
        self.bench = Bench(Simulated(self, Plan()), Store(), Clock(lambda: self.now_s))
        self.trials, self.exported = [], self
        self.elsewhere_us, self.call_s = time_us, lambda size_bytes: 0.01

    def under(self, plan):
        self.trials.append(plan)
        return closing(Simulated(self.exported, plan))

    def means(self, left_s, overrun_s=0):
        """Return the last arguments of a trial, with the clock set to allow this much."""
        clock, until_s = self.bench.clock, self.now_s + left_s
        clock.reserve(1, {"verify": [SHAPE]})
        clock.budget_s = (until_s + overrun_s + 1) / 1.15
        assert clock.last_s == pytest.approx(until_s + overrun_s)
        return self.bench, self.under, lambda rule, row: False, "verify", until_s

    def put_on_trial(self, plan, points=None, left_s=20, overrun_s=0):
        points = points or points_to_verify(SETUP, plan, ["bcast"])
        return put_on_trial(plan, points, *self.means(left_s, overrun_s))

    def verify(self, plan, elsewhere=False, left_s=20):
        return verify(
            plan, points_to_verify(SETUP, plan, ["bcast"], elsewhere), *self.means(left_s)
        )

    def tune(self, seed):
        cells = tuple(Cell(SHAPE, size) for size in SETUP.sizes)
        problem = Problem(
            DEFAULT,
            cells,
            lambda cell: dict.fromkeys([DEFAULT, *RIVALS], Delivery.FILE),
            bisect=False,
        )
        contenders = finalists(explore(problem, self.bench, until_s=2, seed=seed))
        points = [cell.point(c) for cell, rivals in contenders.items() for c in rivals]
        confirmed = speedups_over_default(self.bench, points, "confirm", self.now_s + 4)
        return self.verify(Plan(rules_from(winners(contenders, confirmed, DEFAULT))))[0]


class Simulated:
    source = Source.MEASURED

    def __init__(self, cluster, plan):
        self.cluster, self.plan, self.launch = cluster, plan, None

    def launch_key(self, point):
        return None

    def close(self):
        self.launch = None

    def measure(self, points):
        cluster = self.cluster
        if self.launch is None:
            self.launch = cluster.random.random()
            cluster.now_s += 1
        for point in points:
            candidate = point.candidate
            if candidate.algorithm == "default":
                candidate = self.plan.choice("bcast", SHAPE, point.size_bytes)[1]
            time_us = cluster.time_us(candidate, point.size_bytes)
            if point.is_elsewhere:
                time_us = cluster.elsewhere_us(candidate, point.size_bytes)
            if not time_us:
                yield Failure(point, "wrong result", "as the test wishes")
                return
            sources = (random.Random(self.launch), random.Random(f"{self.launch}{point}"))
            luck = sum(source.gauss(0, cluster.noise) for source in (*sources, cluster.random))
            cluster.now_s += cluster.call_s(point.size_bytes)
            yield Sample(point, time_us * math.exp(luck), str(self.launch))


def test_where_nothing_beats_the_default_twenty_runs_export_at_most_one_gain():
    plans = [Cluster(seed, lambda candidate, size: 100).tune(seed) for seed in range(20)]
    assert sum(plan != Plan() for plan in plans) <= 1


def test_with_both_arms_the_same_at_most_one_rule_in_a_hundred_is_kept():
    plan = Plan(tuple(Rule(RIVALS[0], 8, 8, 1, size, size) for size in (8, 512, 32768)))
    points = points_to_verify(SETUP, plan, ["bcast"])
    trials = (
        Cluster(s, lambda candidate, size: 100).put_on_trial(plan, points) for s in range(200)
    )
    assert sum(len(prune(plan, trial)[0].rules) for trial in trials) <= 6


@pytest.mark.parametrize(("rules_us", "is_kept"), [(100, False), (80, True)])
def test_what_untouched_sizes_gain_too_is_no_gain(rules_us, is_kept):
    plan = Plan((Rule(RIVALS[0], 8, 8, 1, 8, 32),))
    usual = Cluster(0, lambda candidate, size: 100, noise=0.01)
    favoured = Cluster(1, lambda c, size: 0.85 * (100 if c.is_default else rules_us), noise=0.01)
    usual.exported = favoured
    trial = usual.put_on_trial(plan)
    assert all(row.speedup.low > 1.1 for row in trial.ratios)
    assert prune(plan, trial)[0] == (plan if is_kept else Plan())


def test_a_disturbed_launch_is_set_aside(monkeypatch):
    def time_us(candidate, size_bytes):
        return (100 if candidate.is_default else 90) * (3 if cluster.now_s < 2 else 1)

    cluster, plan = Cluster(0, time_us, noise=0.005), Plan((Rule(RIVALS[0], 8, 8, 1, 8, 32),))
    with monkeypatch.context() as patched:
        patched.setattr(
            "tuner.validation.verify.still_open",
            lambda plan, trial: {r.point for r in trial.ratios},
        )
        trial = cluster.put_on_trial(plan)
    for row in trial.ratios:
        assert row.speedup.ratio == pytest.approx(100 / 90 if row.route == "file" else 1, rel=0.02)


def test_the_tree_walk_that_forcing_skips_is_no_gain():
    cluster = Cluster(0, lambda candidate, size: 0.48 if candidate.is_default else 0.43, noise=0.01)
    confirmed = speedups_over_default(
        cluster.bench, [Cell(SHAPE, 8).point(RIVALS[0])], "confirm", 10
    )
    assert [is_gain(speedup) for speedup in confirmed.values()] == [False]


def test_a_real_gain_survives_the_same_noise():
    plan = Cluster(0, lambda candidate, size: 50 if candidate == RIVALS[3] else 100).tune(0)
    assert plan.rules == (Rule(RIVALS[3], 8, 8, 1, 8, 32768),)


def test_a_rule_loses_the_stretch_in_which_it_is_slower():
    def time_us(candidate, size_bytes):
        return 100 if candidate.is_default else 150 if size_bytes == 512 else 50

    cluster = Cluster(0, time_us, noise=0.01)
    plan, rows, notes = cluster.verify(Plan((Rule(RIVALS[0], 8, 8, 1, 8, 32768),)))
    assert [(rule.min_bytes, rule.max_bytes) for rule in plan.rules] == [(8, 128), (2048, 32768)]
    assert [row.size_bytes for row in rows if row.route == "default"] == [512]
    assert len(cluster.trials) == 1
    assert notes == [
        (
            "bcast",
            "the rule for 8 B to 32 KiB on 8x1 was slower at 512 B; "
            "it stays for 8 B to 128 B and 2 KiB to 32 KiB.",
        )
    ]


def test_a_gain_that_noise_still_hides_is_not_called_none():
    rule = Rule(RIVALS[0], 8, 8, 1, 1, 8)
    row = Row("bcast", Shape(8), 8, rule.delivery, rule.candidate, 14, 10, Speedup(1.4, 0.5, 4))
    ratios = {row: [2.0, 0.98]}
    plan, [(_, note)] = prune(Plan((rule,)), Trial(ratios, ratios, [], []))
    assert plan == Plan()
    assert "seemed to gain 1.40x" in note


def test_a_call_that_stalls_once_is_timed_again_and_cuts_no_hole():
    def time_us(candidate, size_bytes):
        if (candidate, size_bytes) == (RIVALS[0], 512) and not stalls:
            stalls.append(size_bytes)
            return 1000
        return 100 if candidate.is_default else 50

    cluster, stalls = Cluster(0, time_us, noise=0.01), []
    cluster.call_s = lambda size_bytes: 0.15  # too long to repeat them all
    plan, rows, _ = cluster.verify(WHOLE, left_s=12)
    assert (plan, stalls) == (WHOLE, [512])
    assert min(row.speedup.ratio for row in rows) > 1.8


def test_a_rule_that_gains_at_one_size_alone_stays_around_that():
    def time_us(candidate, size_bytes):
        return 70 if not candidate.is_default and size_bytes == 8 else 100

    cluster = Cluster(0, time_us, noise=0.04)
    points = points_to_verify(SETUP, WHOLE, ["bcast"])
    trial = cluster.put_on_trial(WHOLE, points, left_s=5)
    pruned, [(_, note)] = prune(WHOLE, trial, new=["bcast"])
    assert [(rule.min_bytes, rule.max_bytes) for rule in pruned.rules] == [(8, 8)]
    assert "slower" not in note


def test_a_rule_that_mpich_ignores_is_dropped():
    cluster = Cluster(1, lambda candidate, size: 100, noise=0.01)
    plan, _, [(_, note)] = cluster.verify(Plan((Rule(RIVALS[0], 8, 8, 1, 8, 32768),)))
    assert plan == Plan()
    assert "showed no gain" in note


@pytest.mark.parametrize("pinned_us_at_8", [150, None], ids=["slower", "wrong"])
def test_a_bad_pin_gives_way_to_the_files_rules(pinned_us_at_8):
    def time_us(candidate, size_bytes):
        if candidate == RIVALS[1]:
            return pinned_us_at_8 if size_bytes == 8 else 20
        return 100 if candidate.is_default else 50

    rules = (Rule(RIVALS[0], 8, 8, 1, 8, 32768),)
    plan, rows, notes = Cluster(0, time_us, noise=0.01).verify(
        Plan(rules) + pinned({Cell(SHAPE, 8): RIVALS[1]})
    )
    assert plan == Plan(rules)
    assert {row.route for row in rows} == {"file"}
    assert len(notes) == 1


@pytest.mark.parametrize("launches", [2, 3, 5])
def test_intervals_hold_the_truth_as_often_as_they_claim(launches):
    draw = random.Random(launches).lognormvariate
    runs = (
        {size: [draw(0, 0.1) for _ in range(launches)] for size in range(10)} for _ in range(60)
    )
    found = [speedup for ratios in runs for speedup in speedups(ratios).values()]
    assert 0.93 < sum(s.low < 1 < s.high for s in found) / len(found) < 0.995


def test_one_disturbed_size_does_not_void_the_gains_of_those_timed_once():
    assert speedups({"disturbed": [1.28, 1.65], "clear": [2.7]})["clear"].low > 1


WHOLE = Plan((Rule(RIVALS[0], 8, 8, 1, 8, 32768),))


def twice_as_fast(candidate, size_bytes):
    return 100 if candidate.is_default else 50


def launches_of(cluster):
    return len({m.outcome.launch for m in cluster.bench.store.all(MEASUREMENT)})


def test_an_obvious_gain_is_proven_in_the_fewest_launches():
    cluster = Cluster(0, twice_as_fast, noise=0.02)
    confirmed = speedups_over_default(
        cluster.bench, [Cell(SHAPE, 8).point(RIVALS[0])], "confirm", 100
    )
    assert (list(map(is_gain, confirmed.values())), launches_of(cluster)) == ([True], 1)
    assert (cluster.verify(WHOLE)[0], launches_of(cluster)) == (WHOLE, 1 + 4)


def test_a_slight_gain_gets_more_launches():
    cluster = Cluster(0, lambda candidate, size: 100 if candidate.is_default else 92, noise=0.02)
    assert cluster.verify(WHOLE)[0] == WHOLE
    assert launches_of(cluster) > 4


def test_where_time_is_short_the_costliest_sizes_lose_their_rule():
    cluster = Cluster(0, twice_as_fast, noise=0.01)
    cluster.call_s = lambda size_bytes: size_bytes / 4000
    plan, rows, [(_, note)] = cluster.verify(WHOLE, left_s=10)
    assert cluster.now_s < 10
    assert [(rule.min_bytes, rule.max_bytes) for rule in plan.rules] == [(8, 2048)]
    assert max(row.size_bytes for row in rows) == 2048
    assert "could not be verified whole in time; it stays for 8 B to 2 KiB" in note


@pytest.mark.parametrize(("next_choice", "last_bytes"), [(RIVALS[0], 8192), (RIVALS[1], 2048)])
def test_an_untimed_size_stays_between_two_gains_of_one_choice(next_choice, last_bytes):
    plan = Plan((Rule(RIVALS[0], 8, 8, 1, 8, 8192), Rule(next_choice, 8, 8, 1, 8193, 32768)))
    searched = [Cell(SHAPE, size).point(DEFAULT) for size in SETUP.sizes]
    trial = Cluster(0, twice_as_fast, noise=0.01).put_on_trial(plan, searched)
    pruned, _ = prune(
        plan, replace(trial, unreached=[(Cell(SHAPE, 8192).point(DEFAULT), Delivery.FILE)])
    )
    assert [rule.max_bytes for rule in pruned.rules] == [last_bytes, 32768]


def test_only_what_holds_on_other_nodes_too_is_kept():
    cluster = Cluster(0, twice_as_fast, noise=0.01)
    cluster.elsewhere_us = lambda c, size: 100 if c.is_default else 150 if size == 32768 else 50
    plan, _, [(_, note)] = cluster.verify(WHOLE, elsewhere=True)
    assert [(rule.min_bytes, rule.max_bytes) for rule in plan.rules] == [(8, 8192)]
    assert "was slower at 32 KiB on other nodes" in note


@pytest.mark.parametrize(
    ("searched_us", "confirmed", "goes_on"),
    [
        (50, None, True),
        (87, None, False),
        (50, Speedup(1, 0.9, 1.1), False),
        (50, Speedup(1.06, 1.04, 1.08), False),
        (50, Speedup(1.3, 0.96, 1.75), True),
        (95, Speedup(1.12, 0.85, 1.5), False),
        (95, Speedup(1.12, 1.05, 1.2), True),
    ],
    ids=["untimed", "slight", "refuted", "too small", "open", "open but slight", "confirmed"],
)
def test_only_a_gain_or_a_clear_leader_goes_on(searched_us, confirmed, goes_on):
    cell, leader = Cell(SHAPE, 8), RIVALS[0]
    ranking = {cell: [Estimate(leader, searched_us, 0, 1), Estimate(DEFAULT, 100, 0, 1)]}
    verdicts = {cell.point(leader): confirmed} if confirmed else {}
    assert list(worth_verifying(finalists(ranking), verdicts, ranking)[cell]) == [leader] * goes_on


def test_a_leader_within_noise_of_its_neighbours_choice_gets_no_rule_of_its_own():
    def ranked(*times_us):
        estimates = map(Estimate, [DEFAULT, *RIVALS], [200, *times_us], [0.04] * 3, [1] * 3)
        return sorted(estimates, key=lambda estimate: estimate.time_us)

    times_us = [(100, 110), (107, 100), (100, 110), (130, 100)]
    ranking = {
        Cell(SHAPE, size): ranked(*us) for size, us in zip(SETUP.sizes, times_us, strict=True)
    }
    assert [rivals[0] for rivals in finalists(ranking).values()] == [RIVALS[0]] * 3 + [RIVALS[1]]
    heavy = finalists(ranking, weigh=lambda cell: 1 if cell.size_bytes == 128 else 0.01)
    assert heavy[Cell(SHAPE, 128)][0] == RIVALS[1]


@pytest.mark.parametrize(("tuned_us", "is_kept"), [(93, False), (88, True)])
def test_a_new_rule_must_gain_a_tenth(tuned_us, is_kept):
    cluster = Cluster(0, lambda c, size: 100 if c.is_default else tuned_us, noise=0.005)
    trial = cluster.put_on_trial(WHOLE)
    assert prune(WHOLE, trial)[0] == WHOLE
    assert prune(WHOLE, trial, new=["bcast"])[0] == (WHOLE if is_kept else Plan())


@pytest.mark.parametrize(("left_s", "launches"), [(3, 1), (100, 2)])
def test_a_short_confirmation_goes_on_in_the_searchs_launch(left_s, launches):
    cluster, point = Cluster(0, twice_as_fast, noise=0.02), Cell(SHAPE, 8).point(RIVALS[0])
    cluster.bench.clock.start_s = 1
    cluster.bench.measure({point: 1})
    assert is_gain(
        speedups_over_default(cluster.bench, [point], "confirm", cluster.now_s + left_s)[point]
    )
    assert launches_of(cluster) == launches


@pytest.mark.parametrize("slow_launch", [None, 0, 1, 2, 3])
def test_one_slow_start_costs_no_rule_a_size_while_the_overrun_can_pay_for_it(
    slow_launch, monkeypatch
):
    cluster, starts, measure = Cluster(0, twice_as_fast, noise=0.01), [], Simulated.measure
    cluster.call_s = lambda size_bytes: 0.5

    def slow_once(self, points):
        if self.launch is None:
            cluster.now_s += 3 * (len(starts) == slow_launch)
            starts.append(cluster.now_s)
        return measure(self, points)

    monkeypatch.setattr(Simulated, "measure", slow_once)
    trial = cluster.put_on_trial(WHOLE, left_s=18, overrun_s=16)
    assert (prune(WHOLE, trial)[0], len(starts), cluster.now_s < 34) == (WHOLE, 4, True)


def test_the_selector_keeps_no_size_at_which_the_files_alone_are_faster():
    def time_us(candidate, size_bytes):
        ours_us = 70 if size_bytes == 32768 else 30
        return {DEFAULT: 100, RIVALS[0]: 50, RIVALS[1]: ours_us}[candidate]

    ours = Rule(RIVALS[1], 8, 8, 1, 8, 32768, delivery=Delivery.PRELOAD)
    cluster = Cluster(0, time_us, noise=0.01)
    plan, rows, _ = cluster.verify(WHOLE + Plan((ours,)))
    assert plan == WHOLE + Plan((replace(ours, max_bytes=8192),))
    assert [row.route for row in rows if row.size_bytes == 32768] == ["file"]
    assert launches_of(cluster) == 6


def test_small_layouts_leave_a_large_one_its_share_of_a_round():
    cluster, shapes = Cluster(0, twice_as_fast, noise=0.01), [Shape(2), Shape(4), SHAPE]
    cluster.call_s = lambda size_bytes: 0.5
    points = [Cell(shape, 8 << step).point(DEFAULT) for shape in shapes for step in range(9)]
    trial = cluster.put_on_trial(WHOLE, points, left_s=40)
    timed = [sum(row.shape == shape for row in trial.ratios) for shape in shapes]
    assert min(timed) >= 3 and cluster.now_s <= 41
