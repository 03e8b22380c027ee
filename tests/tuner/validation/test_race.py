"""The race in one launch, on simulated time."""

import math
import random
from contextlib import nullcontext

import pytest

from algorithms.candidate import Candidate, Delivery
from algorithms.hierarchical.entries import Mode, hierarchical
from benchmarks.evaluators.interface import Failure, Point, Sample, Source
from benchmarks.evaluators.mpi import MpiEvaluator
from benchmarks.libraries import load_mpi
from topology.placement import Shape
from tuner.clock import Clock
from tuner.pipeline.raced import rules_from_race
from tuner.search.bench import Bench
from tuner.search.problem import Cell
from tuner.storage.records import Speedup
from tuner.storage.store import Store
from tuner.validation.race import one_launch, race

SHAPE, SIZES = Shape(8), (8, 512, 32768)
FAST, SLOW, BROKEN = (Candidate("bcast", name) for name in ("fast", "slow", "broken"))
OWN = hierarchical("bcast", (Mode.TREE,) * 4, 4)


class Cluster:
    source = Source.MEASURED

    def __init__(self, stalls=()):
        self.now_s, self.launches, self.is_running, self.timed = 0.0, 0, False, []
        self.random, self.stalls = random.Random(0), stalls

    def launch_key(self, point):
        return None

    def close(self):
        self.is_running = False

    def measure(self, points):
        self.launches += not self.is_running
        self.is_running = True
        for point in points:
            self.now_s += 0.1
            self.timed.append(point)
            time_us = {FAST: 50, SLOW: 200}.get(point.candidate, 100)
            time_us *= 5 if len(self.timed) in self.stalls else 1
            if point.candidate == BROKEN:
                yield Failure(point, "wrong result", "as the test wishes")
            else:
                yield Sample(point, time_us * math.exp(self.random.gauss(0, 0.02)), "one")

    def race(self, rivals, until_s):
        points = [Point(SHAPE, rival, size) for size in SIZES for rival in rivals]
        return race(Bench(self, Store(), Clock(lambda: self.now_s)), points, "race", until_s)


def test_a_race_takes_one_launch_and_drops_losers_and_failures_at_once():
    cluster = Cluster()
    found = cluster.race([FAST, SLOW, BROKEN], until_s=60)
    assert cluster.launches == 1
    assert {(p.candidate, raced.rounds) for p, raced in found.items()} == {(FAST, 3), (SLOW, 1)}
    winner = found[Point(SHAPE, FAST, 512)]
    assert (winner.speedup.ratio, winner.own_us) == pytest.approx((2, 50), rel=0.05)


def test_a_short_race_times_its_first_points_twice_and_ends_in_time():
    cluster = Cluster()
    found = cluster.race([FAST], until_s=0.75)
    assert {p.size_bytes: raced.rounds for p, raced in found.items()} == {8: 2, 512: 2}
    assert cluster.now_s < 0.85


def test_one_stalled_call_does_not_change_a_speed_up():
    found = Cluster(stalls=[8]).race([FAST], until_s=1.9)  # three rounds, too few to trim
    assert found[Point(SHAPE, FAST, 8)].speedup.ratio == pytest.approx(2, rel=0.05)


def test_one_launch_serves_all_whose_start_up_variables_agree():
    def tree(collective, kind):
        return Point(SHAPE, Candidate.of(collective, "tree", tree_type=kind, k=2), 8)

    library = load_mpi()
    evaluator = MpiEvaluator(library, lambda shape, variables: nullcontext(), Source.MEASURED)
    plain = {"chunk_size": 0, "buffer_per_child": 0, "is_non_blocking": 1}
    kary, knomial, other = (
        Point(p.shape, p.candidate.with_params(**plain), 8)
        for p in (tree("bcast", "kary"), tree("bcast", "knomial_1"), tree("allreduce", "knomial_1"))
    )
    own = Point(SHAPE, OWN, 8)
    with one_launch(evaluator, [kary, knomial, other, own]) as served:
        assert served == [kary, other, own]
        assert len({evaluator.launch_key(p) for p in served}) == 1
    assert evaluator.launch_key(own.under_default) is None


def test_the_selector_gets_a_rule_only_where_it_is_well_ahead_of_a_file():
    gains = {(FAST, 8): 2.0, (OWN, 8): 2.1, (FAST, 512): 2.0, (OWN, 512): 3.0}
    found = {Point(SHAPE, *call): Speedup(x, x / 1.05, x * 1.05) for call, x in gains.items()}
    plan = rules_from_race("bcast", [Cell(SHAPE, size) for size in SIZES], found)
    assert [(r.candidate, r.delivery, r.min_bytes, r.max_bytes) for r in plan.rules] == [
        (FAST, Delivery.FILE, 1, 64),
        (OWN, Delivery.PRELOAD, 65, 4096),
    ]
