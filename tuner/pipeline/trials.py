"""Putting a plan on trial: as exported files in fresh launches, or by the model's times."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, count
from operator import not_
from pathlib import Path

from algorithms.mpich.terms import ELEMENT_BYTES
from benchmarks.evaluators.interface import Point
from tuner.export.publish import exported
from tuner.library import Runner
from tuner.plan import Note, Plan
from tuner.search.bench import Bench
from tuner.storage.records import Row, Setup
from tuner.validation.prune import still_open, verify_and_prune
from tuner.validation.statistics import is_slower
from tuner.validation.verify import Trial, compare, predicted_rows

_SHARE_OVER_FILES = 0.6  # of the time left, where file rules may yet need a trial of their own

Verdict = tuple[Plan, list[Row], list[Note]]  # what is left, its times, and why the rest went


def verified(
    runner: Runner,
    plan: Plan,
    points: Sequence[Point],
    folder: Path,
    bench: Bench,
    series: str,
    until_s: float,
    grace_s: float = 0.0,
) -> Verdict:
    """Each trial launches the very files that an export of its plan consists of.

    To reach all of its points, the first may take all the time and `grace_s` more.
    """
    numbers = count(1)

    def put_on_trial(plan: Plan, points: Sequence[Point]) -> Trial:
        number, left_s = next(numbers), until_s - bench.spent_s
        may_fall_back = (plan.pins or plan.selector_rules) and left_s > 16 * bench.launch_s
        end_s = bench.spent_s + (_SHARE_OVER_FILES if may_fall_back else 1) * left_s
        with exported(runner.library, plan, folder) as scratch:
            tuned = runner.under(plan, scratch)
            more_s = until_s - end_s + grace_s if number == 1 else None
            trial = compare(
                bench, tuned, plan, points, f"{series}.{number}", end_s, still_open, more_s
            )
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
        for size_bytes in (max(rule.min_bytes, min(ELEMENT_BYTES, rule.max_bytes)), rule.max_bytes)
    ]
    wanted = set(points)
    plan, rows, notes = verify_and_prune(plan, list(dict.fromkeys([*points, *ends])), put_on_trial)
    return plan, [row for row in rows if row.point in wanted], notes


def split_rows(
    setup: Setup, rows: Sequence[Row], order: Sequence[str]
) -> tuple[tuple[Row, ...], ...]:
    """The result's own rows, of the searched layouts and range of sizes, and the others."""
    in_order = sorted(
        rows, key=lambda r: (order.index(r.collective), r.shape.ppn, r.shape, r.size_bytes)
    )
    is_own = [
        not row.job
        and row.shape in setup.shapes
        and row.size_bytes >= setup.sizes_of(row.collective)[0]
        for row in in_order
    ]
    return tuple(compress(in_order, is_own)), tuple(compress(in_order, map(not_, is_own)))
