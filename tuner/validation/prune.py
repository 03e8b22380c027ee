"""Taking out of a plan whatever its verification did not bear out."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.errors import TunerError
from topology.units import format_size
from tuner.plan import Note, Plan, Route
from tuner.search.rules import outside
from tuner.storage.records import Row, Speedup
from tuner.validation.confirm import LEAST_GAIN
from tuner.validation.statistics import geometric_mean, is_slower, speedups
from tuner.validation.verify import FEWEST_CONTROLS, PutOnTrial, Ratios, Trial
from tuning_json.table import Rule

# Two-sided: of rules that gain nothing, 1 in 20 passes the first, and 1 in 250 the second.
_CONFIDENCE, _CONTROLLED_CONFIDENCE = 0.9, 0.992
# To stop early takes far more, so that looking after every round adds under 1 in 500.
_EARLY_CONFIDENCE = 0.9995
_HOLDS_ELSEWHERE = 0.97  # communicators that run at once disturb each other


def prune(plan: Plan, trial: Trial) -> tuple[Plan, list[Note]]:
    notes: list[Note] = []
    for failure in trial.failures:
        collective = failure.point.candidate.collective
        plan = _without_top_layer(plan, collective)
        notes.append(
            (collective, f"a launch under the files failed ({failure.kind}): {failure.reason}")
        )
    failed = {collective for collective, _ in notes}
    rows = [row for row in trial.rows if row.collective not in failed]

    def kept(rules: Sequence[Rule], route: Route) -> tuple[Rule, ...]:
        groups = [_rows_under(rule, route, rows) for rule in rules]
        shown = _gain_is_shown(trial, [[row for row in group if not row.job] for group in groups])
        parts = []
        for rule, group, is_shown in zip(rules, groups, shown, strict=True):
            unreached = [
                point.size_bytes
                for point in trial.unreached
                if rule.collective not in failed and not point.job
                if rule.covers(point.candidate.collective, point.shape, point.size_bytes)
                if plan.choice_at(point)[0] == route
                if not (group and _gains_above(point, rule.candidate, rows))
            ]
            reached = group + [row for row, by in trial.side_effects.items() if rule in by]
            left, reason = (
                _trimmed(rule, reached, unreached) if is_shown else ([], "showed no gain")
            )
            if left != [rule]:
                notes.append(_note_on(rule, reason, left))
            parts += left
        return tuple(parts)

    pins = []
    for pin in plan.pins:
        collective = pin.candidate.collective
        pinned = [row for row in rows if row.route == "pin" and row.collective == collective]
        if not pinned and any(p.candidate.collective == collective for p in trial.unreached):
            notes.append((collective, "the pinned tree could not be verified in time."))
        elif (
            any(is_slower(row.speedup) for row in pinned) or not _gain_is_shown(trial, [pinned])[0]
        ):
            notes.append((collective, "the pinned tree was not faster at every size."))
        else:
            pins.append(pin)
    return Plan(kept(plan.rules, "file"), tuple(pins), kept(plan.selector_rules, "selector")), notes


def _gains_above(point: Point, choice: Candidate, rows: Sequence[Row]) -> bool:
    """Whether a later rule makes the same choice, so that this point lies between timed ones."""
    return any(
        (row.shape, row.choice) == (point.shape, choice) and row.size_bytes > point.size_bytes
        for row in rows
        if not row.job and row.speedup.low > 1
    )


def without_rules(plan: Plan, idle: Sequence[Rule]) -> tuple[Plan, list[Note]]:
    kept = tuple(rule for rule in plan.rules if rule not in idle)
    return replace(plan, rules=kept), [_note_on(rule, "does not take effect") for rule in idle]


def still_open(plan: Plan, trial: Trial) -> set[Point]:
    """The points that further launches could still change the verdict on."""
    rows = [row for row in trial.rows if row.route != "default"]
    at_home = [row for row in rows if not row.job]
    groups = [_rows_under(rule, "file", at_home) for rule in plan.rules]
    groups += [_rows_under(rule, "selector", at_home) for rule in plan.selector_rules]
    groups += [[r for r in rows if r.collective == pin.candidate.collective] for pin in plan.pins]
    clear = _are_faster(trial.rows, groups, _EARLY_CONFIDENCE)
    clear &= _are_faster(_controlled(trial.rows), groups, _EARLY_CONFIDENCE)
    doubtful = [row for index, group in enumerate(groups) if index not in clear for row in group]
    if not any(row.speedup.high > LEAST_GAIN for row in doubtful):
        doubtful = []
    controlled = {(row.collective, row.shape) for row in doubtful}
    controls = [
        r for r in trial.rows if r.route == "default" and (r.collective, r.shape) in controlled
    ]
    near_one = [row for row in rows if row.speedup.low < 1 < row.speedup.high]
    return {row.point for row in (*doubtful, *controls, *near_one)}


def _rows_under(rule: Rule, route: Route, rows: Sequence[Row]) -> list[Row]:
    return [
        r for r in rows if r.route == route and rule.covers(r.collective, r.shape, r.size_bytes)
    ]


def _note_on(rule: Rule, verdict: str, left: Sequence[Rule] = ()) -> Note:
    text = f"the rule for {_span(rule)} on {rule.layouts} {verdict}"
    stays = f"; it stays for {' and '.join(map(_span, left))}" if left else ""
    return rule.collective, f"{text}{stays}."


def _span(rule: Rule) -> str:
    return " to ".join(dict.fromkeys(map(format_size, (rule.min_bytes, rule.max_bytes))))


def _gain_is_shown(trial: Trial, groups: Sequence[Sequence[Row]]) -> list[bool]:
    """Both as measured and beyond the untouched sizes. A group with no rows was not on trial."""
    as_measured = _are_faster(trial.rows, groups, _CONFIDENCE)
    controlled = _are_faster(_controlled(trial.rows), groups, _CONTROLLED_CONFIDENCE)
    return [not rows or i in as_measured & controlled for i, rows in enumerate(groups)]


def _are_faster(ratios: Ratios, groups: Sequence[Sequence[Row]], confidence: float) -> set[int]:
    """By index, over each group's sizes, the clearly slower aside."""
    overall = {}
    for index, rows in enumerate(groups):
        by_size = [ratios[row] for row in rows if row.speedup.high >= 1]
        overall[index] = [geometric_mean(launch) for launch in zip(*by_size, strict=False)]
    # Single sizes take part to lend their noise, where there are few rules.
    found = speedups({**ratios, **overall}, confidence)
    return {index for index in overall if index in found and found[index].low > 1}


def _controlled(ratios: Ratios) -> Ratios:
    """Without what sizes that no rule touches gained in the same pair of launches."""
    controls = defaultdict(list)
    for row, values in ratios.items():
        if row.route == "default":
            controls[row.collective, row.shape].append(values)
    controlled = dict(ratios)
    for row, values in ratios.items():
        if len(untouched := controls[row.collective, row.shape]) >= FEWEST_CONTROLS:
            launches = zip(values, *untouched, strict=False)  # a failure cuts a size's short
            controlled[row] = [own / median(others) for own, *others in launches]
    return controlled


def _trimmed(rule: Rule, rows: Sequence[Row], unreached: Sequence[int]) -> tuple[list[Rule], str]:
    """Around each size that was slower, everything goes up to the next sizes that were not.

    So does all above the largest size that was timed, if there was no time for a larger one.
    """
    slow = [row for row in rows if row.speedup.ratio < (_HOLDS_ELSEWHERE if row.job else 1)]
    slower = sorted({row.size_bytes for row in slow})
    good = [row.size_bytes for row in rows if not row.job and row.size_bytes not in slower]
    largest = max((row.size_bytes for row in rows if not row.job), default=-1)
    reasons = [f"was slower at {', '.join(map(format_size, slower))}"] if slower else []
    if slower and all(row.job for row in slow):
        reasons[0] += " on other nodes"
    parts = [rule]
    if max(unreached, default=-1) > largest:
        parts = outside(rule, largest + 1, sys.maxsize)
        reasons.append(f"could not be verified{' whole' * bool(parts)} in time")
    for size_bytes in slower:
        first = max((size + 1 for size in good if size < size_bytes), default=0)
        last = min((size - 1 for size in good if size > size_bytes), default=sys.maxsize)
        parts = [piece for part in parts for piece in outside(part, first, last)]
    return parts, " and ".join(reasons)


def _without_top_layer(plan: Plan, collective: str) -> Plan:
    """The collective's topology trees if it has any, or else its rules."""
    files_only = replace(plan.without(collective), rules=plan.rules)
    return plan.without(collective) if files_only == plan else files_only


def verify_and_prune(
    plan: Plan, points: Sequence[Point], put_on_trial: PutOnTrial
) -> tuple[Plan, list[Row], list[Note]]:
    """Until all that is left has been borne out. A second trial takes only new choices."""
    rows: dict[Point, Row] = {}
    notes: list[Note] = []
    pending = points
    while pending:
        trial = put_on_trial(plan, pending)
        rows |= {row.point: row for row in trial.rows}
        pruned, reasons = prune(plan, trial)
        failed = {failure.point.candidate.collective for failure in trial.failures}
        if failed and pruned == plan:
            raise TunerError(f"the library fails even with no rule: {trial.failures[0].reason}")
        changed = [point for point in points if pruned.choice_at(point) != plan.choice_at(point)]
        by_default = {point for point in changed if pruned.choice_at(point)[0] == "default"}
        again = {*changed} - by_default | {row.point for row in trial.side_effects}
        pending = [p for p in points if p in again or p.candidate.collective in failed]
        rows = {p: _untuned(row) if p in by_default else row for p, row in rows.items()}
        for point in pending:
            rows.pop(point, None)
        plan, notes = pruned, notes + reasons
    return plan, [rows[point] for point in points if point in rows], notes


def _untuned(row: Row) -> Row:
    """The row of a size whose rule has gone."""
    default, same = row.point.candidate, Speedup(1.0, 1.0, 1.0)
    return replace(row, route="default", choice=default, tuned_us=row.default_us, speedup=same)


def as_dropped(findings: Sequence[Note]) -> list[Note]:
    return [(collective, f"dropped, since {text}") for collective, text in findings]
