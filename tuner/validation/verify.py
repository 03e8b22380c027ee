"""Exported files against the untouched default, in fresh launches that take turns."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from itertools import count, starmap
from operator import truediv
from statistics import median

from algorithms.candidate import Delivery
from benchmarks.evaluators.interface import Evaluator, Point
from topology.errors import TunerError
from tuner.plan import Note, Plan
from tuner.search.bench import Bench
from tuner.storage.records import Row, Speedup
from tuner.validation.paired import Arm, Pairs, compare
from tuner.validation.prune import Trial, note_on, prune, still_open
from tuner.validation.statistics import geometric_mean, is_slower, speedups
from tuning_json.table import Rule

FEWEST_PAIRS = 2
_FEWEST_CONTROLS = 4
_FEWEST_PAIRS_TO_SIFT, _DISTURBED = 5, 1.2

Under = Callable[[Plan], AbstractContextManager[Evaluator]]  # times calls under a plan's export
Reaches = Callable[[Rule, Row], bool]  # whether a rule for other calls changes a row's too
Verdict = tuple[Plan, list[Row], list[Note]]  # what is left, its times, and why the rest went


def verify(
    plan: Plan,
    points: Sequence[Point],
    bench: Bench,
    under: Under,
    reaches: Reaches,
    series: str,
    until_s: float,
    earlier: Sequence[Row] = (),
    new: Collection[str] = (),
) -> Verdict:
    """Try the plan and prune it, until all that is left has been borne out.

    A further trial takes only the calls that pruning has changed. The `earlier` rows prove their
    collectives' rules already, and stand where there is no time to take them again.
    """
    rows = {(row.point, row.route): row for row in earlier}
    proven = {row.collective for row in earlier}
    notes: list[Note] = []
    pending, numbers = points, count(1)
    while pending:
        # A resumed command may try another plan, whose calls must not pass for this one's.
        name = f"{series}.{next(numbers)} {zlib.crc32(repr(plan).encode()):08x}"
        trial = put_on_trial(plan, pending, bench, under, reaches, name, until_s)
        rows |= {(row.point, row.route): row for row in trial.ratios}
        unreached = [each for each in trial.unreached if each[0].candidate.collective not in proven]
        pruned, reasons = prune(plan, replace(trial, unreached=unreached), new)
        failed = {failure.point.candidate.collective for failure in trial.failures}
        if failed and pruned == plan:
            raise TunerError(f"the library fails even with no rule: {trial.failures[0].reason}")
        again = {row.point for row in trial.side_effects}
        for point in points:
            route, choice = pruned.choice_at(point)
            has_row = (row := rows.get((point, route))) and row.choice == choice
            is_new = not (choice.is_default or has_row or plan.choice_at(point) == (route, choice))
            inner_calls = pruned.inner_calls(point)
            is_new |= bool(inner_calls) and inner_calls != plan.inner_calls(point)
            if is_new or point.candidate.collective in failed:
                again.add(point)
        rows = {key: row for key, row in rows.items() if row.point not in again}
        plan, notes, pending = pruned, notes + reasons, [p for p in points if p in again]
    return plan, rows_of(plan, rows), notes


def without_unverified(plan: Plan, rows: Sequence[Row]) -> tuple[Plan, list[Note]]:
    """Drop every rule under which no call was timed."""
    untimed = [rule for rule in plan.parts if not any(row.is_under(rule) for row in rows)]
    return plan.without(untimed), [note_on(r, "could not be verified in time") for r in untimed]


def put_on_trial(
    plan: Plan,
    points: Sequence[Point],
    bench: Bench,
    under: Under,
    reaches: Reaches,
    series: str,
    until_s: float,
) -> Trial:
    """Time the points under the plan's export, and without it.

    File rules beneath a pin or the selector serve the jobs that lack those, so the files alone
    are a second arm.
    """
    files = plan.by(Delivery.FILE)
    hidden = [p for p in points if _is_in_files(files, p) and not _is_in_files(plan, p)]
    views = {plan: points} | ({files: hidden} if hidden else {})
    bench.close()
    with ExitStack() as stack:
        arms = {
            view: Arm(own, stack.enter_context(under(view)), _tuned(view, own))
            for view, own in views.items()
        }

        def open_points() -> set[Point]:
            return still_open(plan, _trial(arms))

        compare(
            bench, [*arms.values()], series, open_points, until_s, FEWEST_PAIRS, may_overrun=True
        )
    trial = _trial(arms)
    slower = [r for r in trial.ratios if r.route is Delivery.DEFAULT and is_slower(r.speedup)]
    causes = {row: [rule for rule in plan.in_files if reaches(rule, row)] for row in slower}
    side_effects = {row: rules for row, rules in causes.items() if rules}
    unchanged = [
        row
        for rule in plan.in_files
        for row in trial.ratios
        if rule.is_for_every_size and row.is_under(rule) and not reaches(rule, row)
    ]
    return replace(trial, side_effects=side_effects, unchanged=unchanged)


def _tuned(plan: Plan, points: Sequence[Point]) -> list[Point]:
    return [point for point in points if not (point.job or plan.choice_at(point)[1].is_default)]


def _is_in_files(plan: Plan, point: Point) -> bool:
    return plan.choice_at(point)[0] is Delivery.FILE


def _trial(arms: dict[Plan, Arm]) -> Trial:
    trial = Trial({}, {}, [], [])
    for plan, arm in arms.items():
        ratios = _ratios(plan, arm)
        trial.ratios.update(ratios)
        trial.controlled.update(_controlled(ratios))
        trial.failures.extend({f.point.candidate.collective: f for f in arm.failures}.values())
        timed = {row.point for row in ratios}
        trial.unreached.extend((p, plan.choice_at(p)[0]) for p in arm.points if p not in timed)
    return trial


def _ratios(plan: Plan, arm: Arm) -> dict[Row, Sequence[float]]:
    """Return the row of each point that was timed often enough, with each pair's speed-up."""
    times_us = defaultdict(list)
    for collective in dict.fromkeys(point.candidate.collective for point in arm.points):
        own = [point for point in arm.points if point.candidate.collective == collective]
        controls = [point for point in own if plan.choice_at(point)[1].is_default]
        for pairs in _undisturbed(arm.rounds, controls):
            for point in filter(pairs.__contains__, own):
                times_us[point].append(pairs[point])
    ratios = {
        point: list(starmap(truediv, times))
        for point, times in times_us.items()
        if len(times) >= FEWEST_PAIRS
    }
    rows: dict[Row, Sequence[float]] = {}
    for point, speedup in speedups(ratios).items():
        call = (point.candidate.collective, point.shape, point.size_bytes)
        default_us, tuned_us = map(geometric_mean, zip(*times_us[point], strict=True))
        row = Row(*call, *plan.choice(*call), default_us, tuned_us, speedup, point.job)
        rows[row] = ratios[point]
    return rows


def _undisturbed(rounds: list[Pairs], controls: Sequence[Point]) -> list[Pairs]:
    """Set aside the few rounds in which untouched sizes were far from their usual ratio."""
    controls = [point for point in controls if all(point in pairs for pairs in rounds)]
    if len(controls) < _FEWEST_CONTROLS or len(rounds) < _FEWEST_PAIRS_TO_SIFT:
        return rounds
    lucks = [median(truediv(*pairs[point]) for point in controls) for pairs in rounds]
    usual = median(lucks)
    kept = [
        pairs
        for pairs, luck in zip(rounds, lucks, strict=True)
        if 1 / _DISTURBED < luck / usual < _DISTURBED
    ]
    return kept if 2 * len(kept) > len(rounds) else rounds


def _controlled(ratios: dict[Row, Sequence[float]]) -> dict[Row, Sequence[float]]:
    """Take out what the sizes that no rule touches gained in the same pair of launches."""
    controls = defaultdict(list)
    for row, values in ratios.items():
        if row.route is Delivery.DEFAULT:
            controls[row.collective, row.shape].append(values)
    controlled = dict(ratios)
    for row, values in ratios.items():
        if len(untouched := controls[row.collective, row.shape]) >= _FEWEST_CONTROLS:
            launches = zip(values, *untouched, strict=False)  # a failure cuts a size's short
            controlled[row] = [own / median(others) for own, *others in launches]
    return controlled


def rows_of(plan: Plan, rows: dict[tuple[Point, Delivery], Row]) -> list[Row]:
    """Return the rows that describe the plan, and those of its files' fallbacks."""
    files, any_row = plan.by(Delivery.FILE), {row.point: row for row in rows.values()}
    found = []
    for point in any_row:
        route = plan.choice_at(point)[0]
        if route is Delivery.DEFAULT:
            found.append(rows.get((point, route)) or _untuned(any_row[point]))
        else:
            routes = dict.fromkeys([route, files.choice_at(point)[0]])
            found += (rows[point, each] for each in routes if (point, each) in rows)
    return found


def _untuned(row: Row) -> Row:
    """Return the row of a size whose rule has gone."""
    default, same = row.point.candidate, Speedup(1.0, 1.0, 1.0)
    return replace(
        row, route=Delivery.DEFAULT, choice=default, tuned_us=row.default_us, speedup=same
    )
