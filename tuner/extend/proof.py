"""Prove an extension's rules in a fresh launch under its files: their gain, then their results."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from algorithms.candidate import Delivery
from benchmarks.evaluators.interface import Evaluator, Failure, Point
from tuner.clock import Step
from tuner.extend.heat import Heat
from tuner.pipeline.prove import as_dropped
from tuner.pipeline.rig import Rig
from tuner.plan import Note, Plan
from tuner.search.bench import Bench
from tuner.storage.records import Row, Speedup, Stage
from tuner.validation.prune import note_on
from tuner.validation.race import Raced
from tuner.validation.statistics import LEAST_GAIN, geometric_mean, is_slower, median_us, speedups
from tuning_json.table import EVERY_SIZE, Rule

_UNDER_EXPORT = Stage("verify", under_export=True)
_REPEATS, _FOR_REPEATS = 5, 0.4  # they end when this share of the time left is gone
# The race has shown the gain. This launch is to show that the files bring it, despite its own luck.
_LEAST_SHOWN = math.sqrt(LEAST_GAIN)


def proven(
    plan: Plan, held: Plan, heat: Heat, rig: Rig, bench: Bench
) -> tuple[Plan, tuple[Row, ...], list[Note]]:
    """Return the rules that are right and show their gain, the layout's rows, and what went."""
    clock, is_real = bench.clock, rig.site.source.is_real
    plan, notes = rig.library.without_known_faults(plan)
    rows: list[Row] = []
    if plan.rules:
        with rig.under(plan) as evaluator:
            rows = _timed(plan, heat, bench, evaluator)
            plan, unproven = _pruned(plan, rows, bench.failures(_UNDER_EXPORT).values())
            if not is_real:  # emulated ranks check results far sooner without their network
                evaluator.close()
            clock.begin(Step.CONFORM, "export")
            until_s = clock.planned_end_s + is_real * clock.launches_s(rig.library.setup.shapes)
            worth = partial(_worth, heat, rows)
            plan, wrong = rig.right(plan, clock, until_s, worth=worth, running=evaluator)
        notes += as_dropped([*unproven, *wrong])
    if not set(held.pins) <= set(plan.pins):  # a folder's pins are set all together, or not at all
        plan = plan.without(held.pins)
    return plan, _all_rows(plan, rows, heat), notes


def _pruned(plan: Plan, rows: list[Row], failures: Iterable[Failure]) -> tuple[Plan, list[Note]]:
    """Return what the launch under the export bore out, and why the rest went."""
    notes: list[Note] = []
    for failure in failures:
        plan = plan.without(plan.only(name := failure.point.candidate.collective).rules)
        notes.append((name, f"a launch under the files failed ({failure.kind}): {failure.reason}"))
    for rule in plan.parts:
        left, verdict = _borne_out(rule, [row for row in rows if row.is_under(rule)])
        if left != [rule]:
            plan = plan.without([rule]) + Plan(tuple(left))
            notes.append(note_on(rule, verdict, left))
    return plan, notes


def _worth(heat: Heat, rows: list[Row], rule: Rule) -> float:
    """Return a rule's gain over all its sizes, by which it is checked sooner."""
    [problem] = (each.problem for each in heat.contests if each.name == rule.collective)
    cells = (c for c in problem.cells if rule.covers(rule.collective, c.shape, c.size_bytes))
    gain = geometric_mean([row.speedup.ratio for row in rows if row.is_under(rule)] or [1.0])
    return math.log(max(gain, _LEAST_SHOWN)) * (sum(map(problem.weigh, cells)) or 1.0)


def _won(plan: Plan, heat: Heat) -> dict[Point, Raced]:
    """Return the race of each call that the plan tunes."""
    tuned = (p for p in heat.raced if not (p.root or plan.choice_at(p)[1].is_default))
    chosen_last = sorted(tuned, key=lambda point: plan.choice_at(point)[1] == point.candidate)
    return {point.under_default: heat.raced[point] for point in chosen_last}


def _timed(plan: Plan, heat: Heat, bench: Bench, evaluator: Evaluator) -> list[Row]:
    """Time the raced sizes under the export, against the default's times in the race."""
    won, is_usual = _won(plan, heat), {each.name: each.is_usual for each in heat.contests}
    for point in list(won):
        if is_usual[point.candidate.collective](replace(point, candidate=plan.choice_at(point)[1])):
            del won[point]  # only noise could refute its rule here
    by_gain = sorted(won, key=lambda point: won[point].speedup.ratio)
    # Each rule's clearest gain comes first, in case the time runs out.
    best = {rule: point for point in by_gain for rule in plan.parts if _is_under(point, rule)}
    points = [*dict.fromkeys([*best.values(), *sorted(won, key=lambda point: point.size_bytes)])]
    clock = bench.clock
    until_s = clock.begin(Step.VERIFY, "export", _FOR_REPEATS)
    end_s = clock.planned_end_s if evaluator.source.launches else math.inf
    bench.measure(dict.fromkeys(points, 1), _UNDER_EXPORT, end_s, evaluator)
    if evaluator.source.has_noise:
        bench.measure(dict.fromkeys(points, _REPEATS), _UNDER_EXPORT, until_s, evaluator)
    tuned_us = {point: median_us(each) for point, each in bench.samples(_UNDER_EXPORT).items()}
    ratios = {point: [won[point].default_us / us] for point, us in tuned_us.items()}
    for point in ratios:
        if raced := heat.raced.get(replace(point, candidate=plan.choice_at(point)[1])):
            ratios[point].append(raced.speedup.ratio)
    rows = []
    for point, speedup in speedups(ratios, exact=not evaluator.source.has_noise).items():
        call = (point.candidate.collective, point.shape, point.size_bytes)
        rows.append(
            Row(*call, *plan.choice(*call), won[point].default_us, tuned_us[point], speedup)
        )
    return rows


def _is_under(point: Point, rule: Rule) -> bool:
    return rule.covers(point.candidate.collective, point.shape, point.size_bytes)


def _borne_out(rule: Rule, rows: list[Row]) -> tuple[list[Rule], str]:
    """Return what is left of a rule without the sizes that were slower, and why the rest went."""
    if not rows:
        return [], "could not be verified in time"
    gains = {row.size_bytes: row.default_us / row.tuned_us for row in rows}
    if rule.is_for_every_size:  # it falls whole, so noise is excused
        slower = [row.size_bytes for row in rows if is_slower(row.speedup)]
    else:
        slower = [size_bytes for size_bytes, gain in gains.items() if gain < 1]
    good = {size_bytes: gain for size_bytes, gain in gains.items() if size_bytes not in slower}
    if not good or geometric_mean(good.values()) < _LEAST_SHOWN:
        return [], "showed no gain in a fresh launch"
    parts = [rule]
    for size_bytes in slower:
        first = max((size + 1 for size in good if size < size_bytes), default=0)
        last = min((size - 1 for size in good if size > size_bytes), default=EVERY_SIZE)
        parts = [piece for part in parts for piece in part.outside(first, last)]
    return parts, "was slower at some sizes in a fresh launch"


def _all_rows(plan: Plan, verified: list[Row], heat: Heat) -> tuple[Row, ...]:
    """Return the rows of the rules that stay, and one for each size that keeps the default."""
    rows = [row for row in verified if plan.choice_at(row.point)[0] is row.route]
    defaults_us = {
        p.under_default: raced.default_us for p, raced in heat.raced.items() if not p.root
    }
    for point, time_us in defaults_us.items():
        call = (point.candidate.collective, point.shape, point.size_bytes)
        if plan.choice(*call)[0] is Delivery.DEFAULT:
            rows.append(Row(*call, *plan.choice(*call), time_us, time_us, Speedup(1.0, 1.0, 1.0)))
    return tuple(sorted(rows, key=lambda row: (row.collective, row.size_bytes)))
