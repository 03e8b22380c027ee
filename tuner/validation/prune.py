"""Taking out of a plan whatever its verification did not bear out."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from benchmarks.evaluators.interface import Point
from topology.errors import TunerError
from topology.units import format_size
from tuner.plan import Note, Plan, Route
from tuner.search.rules import outside
from tuner.storage.records import Row
from tuner.validation.statistics import geometric_mean, is_slower, speedups
from tuner.validation.verify import FEWEST_CONTROLS, PutOnTrial, Ratios, Trial
from tuning_json.table import Rule

# Two-sided: of rules that gain nothing, 1 in 20 passes the first, and 1 in 250 the second.
_CONFIDENCE, _CONTROLLED_CONFIDENCE = 0.9, 0.992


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

    def rows_of(route: Route, covers: Callable[[Row], bool]) -> list[Row]:
        return [row for row in rows if row.route == route and covers(row)]

    def cover(rule: Rule) -> Callable[[Row], bool]:
        return lambda row: rule.covers(row.collective, row.shape, row.size_bytes)

    def kept(rules: Sequence[Rule], route: Route) -> tuple[Rule, ...]:
        groups = {rule: rows_of(route, cover(rule)) for rule in rules}
        parts = []
        for rule, is_shown in zip(
            groups, _gain_is_shown(trial, list(groups.values())), strict=True
        ):
            reached = groups[rule] + [row for row, by in trial.side_effects.items() if rule in by]
            left, reason = _trimmed(rule, reached) if is_shown else ([], "showed no gain")
            if left != [rule]:
                notes.append(_note_on(rule, reason))
            parts += left
        return tuple(parts)

    pins = []
    for pin in plan.pins:
        collective = pin.candidate.collective
        pinned = [row for row in rows if row.route == "pin" and row.collective == collective]
        if any(is_slower(row.speedup) for row in pinned) or not _gain_is_shown(trial, [pinned])[0]:
            notes.append((collective, "the pinned tree was not faster at every size."))
        else:
            pins.append(pin)
    return Plan(kept(plan.rules, "file"), tuple(pins), kept(plan.selector_rules, "selector")), notes


def without_rules(plan: Plan, idle: Sequence[Rule]) -> tuple[Plan, list[Note]]:
    kept = tuple(rule for rule in plan.rules if rule not in idle)
    return replace(plan, rules=kept), [_note_on(rule, "does not take effect") for rule in idle]


def _note_on(rule: Rule, verdict: str) -> Note:
    span = f"{format_size(rule.min_bytes)} to {format_size(rule.max_bytes)}"
    return rule.collective, f"the rule for {span} on {rule.min_nodes}x{rule.ppn} {verdict}."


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
        overall[index] = [geometric_mean(launch) for launch in zip(*by_size, strict=True)]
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


def _trimmed(rule: Rule, rows: Sequence[Row]) -> tuple[list[Rule], str]:
    """Around each size that was slower, everything goes up to the next sizes that were not."""
    good = [row.size_bytes for row in rows if row.speedup.ratio >= 1]
    slower = [row.size_bytes for row in rows if row.speedup.ratio < 1]
    parts = [rule]
    for size_bytes in slower:
        first = max((size + 1 for size in good if size < size_bytes), default=0)
        last = min((size - 1 for size in good if size > size_bytes), default=sys.maxsize)
        parts = [piece for part in parts for piece in outside(part, first, last)]
    return parts, f"was slower at {', '.join(map(format_size, slower))}"


def _without_top_layer(plan: Plan, collective: str) -> Plan:
    """The collective's topology trees if it has any, or else its rules."""
    files_only = replace(plan.without(collective), rules=plan.rules)
    return plan.without(collective) if files_only == plan else files_only


def verify_and_prune(
    plan: Plan, points: Sequence[Point], put_on_trial: PutOnTrial
) -> tuple[Plan, list[Row], list[Note]]:
    """Until all that is left has been borne out. A second trial takes only what has changed."""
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
        pending = [
            point
            for point in points
            if point.candidate.collective in failed
            or point in {row.point for row in trial.side_effects}
            or pruned.choice_at(point) != plan.choice_at(point)
        ]
        plan, notes = pruned, notes + reasons
    return plan, [rows[point] for point in points], notes


def as_dropped(findings: Sequence[Note]) -> list[Note]:
    return [(collective, f"dropped, since {text}") for collective, text in findings]
