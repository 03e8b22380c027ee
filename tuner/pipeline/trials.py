"""Putting a plan on trial: as exported files in fresh launches, or by the model's times."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchmarks.evaluators.interface import Point
from tuner.export.publish import exported
from tuner.library import Runner
from tuner.plan import Note, Plan
from tuner.search.bench import Bench
from tuner.storage.records import Row
from tuner.validation.prune import verify_and_prune
from tuner.validation.statistics import is_slower
from tuner.validation.verify import Trial, compare, predicted_rows

_TRIAL_SHARE = 0.75  # of the time left; the rest is for trying again what pruning changes

Verdict = tuple[Plan, list[Row], list[Note]]  # what is left, its times, and why the rest went


def verified(
    runner: Runner,
    plan: Plan,
    points: Sequence[Point],
    folder: Path,
    bench: Bench,
    series: str,
    until_s: float,
) -> Verdict:
    """Each trial launches the very files that an export of its plan consists of."""
    numbers = count(1)

    def put_on_trial(plan: Plan, points: Sequence[Point]) -> Trial:
        end_s = bench.spent_s + _TRIAL_SHARE * (until_s - bench.spent_s)
        with exported(runner.library, plan, folder) as scratch:
            tuned = runner.under(plan, scratch)
            trial = compare(bench, tuned, plan, points, f"{series}.{next(numbers)}", end_s)
        return with_side_effects(runner, plan, trial)

    return verify_and_prune(plan, points, put_on_trial)


def with_side_effects(runner: Runner, plan: Plan, trial: Trial) -> Trial:
    """Find the rules behind each size that has none of its own, yet was slower."""
    slower = [row for row in trial.rows if row.route == "default" and is_slower(row.speedup)]
    causes = {row: runner.rules_reaching(plan, row) for row in slower}
    return replace(trial, side_effects={row: rules for row, rules in causes.items() if rules})


def predicted(plan: Plan, points: Sequence[Point], predict_us: Callable[[Point], float]) -> Verdict:
    """Prune by the model's times, also at the rules' ends, where a winner is weakest."""

    def put_on_trial(plan: Plan, points: Sequence[Point]) -> Trial:
        rows = predicted_rows(plan, points, predict_us)
        return Trial({row: [row.speedup.ratio] * 2 for row in rows}, [])

    ends = [
        replace(point, size_bytes=size_bytes)
        for rule in (*plan.rules, *plan.selector_rules)
        for point in points
        if rule.covers(point.candidate.collective, point.shape, point.size_bytes)
        for size_bytes in (rule.min_bytes, rule.max_bytes)
    ]
    plan, rows, notes = verify_and_prune(plan, list(dict.fromkeys([*points, *ends])), put_on_trial)
    return plan, rows[: len(points)], notes
