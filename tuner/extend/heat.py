"""Race all collectives' shortlists in one launch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from algorithms.candidate import Delivery
from algorithms.mpich.faults import Promise
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.launch import deadline
from topology.errors import TunerError
from topology.units import counted
from tuner.clock import Step
from tuner.extend.contest import Contest
from tuner.plan import Note, Plan
from tuner.search import rules
from tuner.search.bench import Bench
from tuner.storage.records import MEASUREMENT, Speedup
from tuner.validation.race import Raced, one_launch, race
from tuning_json.table import Rule

_SERIES = "extend"
_LEAST_FOR_OTHERS = 0.12  # of the race's time, also where the opening took it all


@dataclass(frozen=True)
class Heat:
    """What the race showed."""

    contests: Sequence[Contest]
    raced: Mapping[Point, Raced]
    is_partial: bool  # some rival was never timed
    notes: Sequence[Note]

    @property
    def samples(self) -> tuple[Sample, ...]:
        times_us = {point.under_default: each.default_us for point, each in self.raced.items()}
        times_us |= {point: each.own_us for point, each in self.raced.items()}
        return tuple(Sample(point, time_us, "race") for point, time_us in times_us.items())

    def plan(self, held: Plan, barred: Callable[[Point], bool] = lambda point: False) -> Plan:
        """Return the winners' rules, with the `held` pins or else with new ones if those gain."""
        found = {p: as_judged(raced) for p, raced in self.raced.items() if not barred(p)}
        plan = sum((contest.plan(found) for contest in self.contests), Plan())
        pins: list[Rule] = []
        for contest in self.contests:
            bundle = contest.bundle
            if (
                bundle
                and bundle.delivery is Delivery.ENVIRONMENT
                and contest.pin_gains(plan, found)
            ):
                new = rules.pinned(bundle.choices, Promise.NO_SPAWN in bundle.promises)
                pins += held.only(contest.name).pins or new.rules
        if not set(held.pins) <= set(pins):
            return plan
        return (plan + Plan(tuple(pins))).without_fallbacks()


def as_judged(raced: Raced) -> Speedup:
    """Take a gain that there was time to see only once as it is: a fresh launch tries it again."""
    speedup = raced.speedup
    return replace(speedup, low=speedup.ratio) if raced.rounds == 1 else speedup


def race_all(contests: Sequence[Contest], bench: Bench, may_lengthen: bool) -> Heat:
    """Start the one launch, learn from it what the others will cost, and race.

    The opening is timed once, the most promising first. The other rivals follow, first where it
    left most to gain.
    """
    clock = bench.clock
    for contest in contests if bench.evaluator.source.launches else ():
        contest.drop_calls_over(clock.longest_raced_call_s * 1e6)
    urgencies = {point: each.urgency(point) for each in contests for point in each.opening}
    opening = sorted(urgencies, key=lambda point: -urgencies[point])
    contest_of = {point: contest for contest in contests for point in contest.rivals}
    if not (opening or contest_of):
        return Heat(contests, {}, False, [])
    with one_launch(bench.evaluator, [*opening, *contest_of]) as served:
        if not served:
            raise TunerError("the site's own rules keep one launch from timing any rival")
        proof = [served[0].shape] * (1 if bench.evaluator.source.is_real else 2)
        clock.reserve_for_extending(_start_s(bench, served), proof, may_lengthen)
        until_s = clock.begin(Step.CONFIRM, counted(len(set(served)), "rival"))
        opening = [point for point in opening if point in served]
        least_s = _LEAST_FOR_OTHERS * (until_s - clock.spent_s)
        raced = race(bench, opening, _SERIES, until_s, bar=math.inf, planned_rounds=1)
        others = [point for point in served if point not in opening]
        others.sort(key=lambda point: -contest_of[point].worth(point, raced))
        until_s = max(until_s, min(until_s, clock.spent_s) + least_s)
        # The same series goes on with the opening's samples.
        raced = race(bench, [*raced, *others], _SERIES, until_s, planned_rounds=1)
    if not raced:
        raise TunerError("the time ran out before any rival was timed", "give a longer --budget")
    failures = bench.failures().values()
    notes = [(f.point.candidate.collective, f"{f.point.candidate}: {f.reason}") for f in failures]
    is_partial = any(point not in raced and not bench.has_failed(point) for point in served)
    return Heat(contests, raced, is_partial, notes)


def _start_s(bench: Bench, points: Sequence[Point]) -> float:
    """Start the launch with a small call, and return how long that took."""
    if not bench.evaluator.source.launches:
        return 0.0
    began_s = bench.at_s
    small = sorted(points, key=lambda point: point.size_bytes)
    first = small[0].under_default
    sets_its_kind = next(filter(bench.evaluator.launch_key, [first, *small]), first)
    bench.measure({first: 1, sets_its_kind: 1})
    deadline.check("the first launch")
    return bench.store.all(MEASUREMENT)[0].at_s - began_s
