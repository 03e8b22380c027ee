"""Taking out of a plan whatever its verification did not bear out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from algorithms.candidate import Candidate, Delivery
from benchmarks.evaluators.interface import Failure, Point
from topology.units import format_size
from tuner.plan import Note, Plan
from tuner.storage.records import Row
from tuner.validation.statistics import LEAST_GAIN, geometric_mean, is_slower, speedups
from tuning_json.table import EVERY_SIZE, Rule

# Two-sided: of rules that gain nothing, 1 in 20 passes the first, and 1 in 100 the second.
_CONFIDENCE, _CONTROLLED_CONFIDENCE = 0.9, 0.98
# To stop early takes far more, so that looking after every round adds under 1 in 500.
_EARLY_CONFIDENCE = 0.9995
_HOLDS_ELSEWHERE, _FAR_BEHIND = 0.97, 0.85  # communicators that run at once disturb each other

Ratios = dict[Row, Sequence[float]]  # one from each pair of launches


@dataclass(frozen=True)
class Trial:
    """What the launches under a plan's export showed."""

    ratios: Ratios
    controlled: Ratios  # beyond what the sizes that no rule touches gained
    failures: list[Failure]
    unreached: list[tuple[Point, Delivery]]  # for lack of time
    # Rows with no rule that are slower, since these rules for other calls reach them too.
    side_effects: Mapping[Row, Sequence[Rule]] = field(default_factory=dict)
    unchanged: Collection[Row] = ()  # under a file's rule that names the default's own choice


def prune(plan: Plan, trial: Trial, new: Collection[str] = ()) -> tuple[Plan, list[Note]]:
    """Return what is left of the plan, and why the rest went. Rules not on trial stay.

    The `new` collectives' rules must gain enough to last. Others did so once, and need only gain.
    """
    notes: list[Note] = []
    failures = {failure.point.candidate.collective: failure for failure in trial.failures}
    for collective, failure in failures.items():
        own = plan.only(collective)
        plan = plan.without(own.by(Delivery.ENVIRONMENT, Delivery.PRELOAD).rules or own.rules)
        text = f"a launch under the files failed ({failure.kind}): {failure.reason}"
        notes.append((collective, text))
    rules = [rule for rule in plan.parts if rule.collective not in failures]
    groups = _rows_at_home(rules, trial)
    shown = _are_faster(trial.ratios, groups, _CONFIDENCE)
    shown &= _are_faster(trial.controlled, groups, _CONTROLLED_CONFIDENCE)
    alone = speedups(trial.controlled, _CONTROLLED_CONFIDENCE)
    left: dict[Rule, list[Rule]] = {}
    for index, rule in enumerate(rules):
        if index in shown or not groups[index]:
            parts, reason = _trimmed(rule, trial)
        else:  # it may still stay around a size that gains beyond doubt
            weak = [r for r in groups[index] if min(r.speedup.low, alone[r].low) < LEAST_GAIN]
            parts = _trimmed(rule, trial, weak)[0] if weak != groups[index] else []
            reason = _why_not_shown(groups[index])
        left_rows = [row for row in groups[index] if any(map(row.is_under, parts))]
        if rule.collective in new and left_rows and _is_slight(left_rows):
            parts, reason = [], f"gained under {LEAST_GAIN - 1:.0%}, which seldom lasts"
        if parts != [rule]:
            left[rule] = parts
            notes.append(note_on(rule, reason, left[rule]))
    plan = plan.without([rule for rule in left if not left[rule]])
    return Plan(tuple(part for rule in plan.rules for part in left.get(rule, [rule]))), notes


def still_open(plan: Plan, trial: Trial) -> set[Point]:
    """Return the points that further launches could still change the verdict on."""
    groups = _rows_at_home(plan.parts, trial)
    clear = _are_faster(trial.ratios, groups, _EARLY_CONFIDENCE)
    clear &= _are_faster(trial.controlled, groups, _EARLY_CONFIDENCE)
    doubtful = [row for index, group in enumerate(groups) if index not in clear for row in group]
    if not any(row.speedup.high > LEAST_GAIN for row in doubtful):
        doubtful = []
    controlled = {(row.collective, row.shape) for row in doubtful}
    points = {row.point for row in doubtful}
    for row in trial.ratios:
        if row.route is Delivery.DEFAULT:
            is_open = (row.collective, row.shape) in controlled
        else:
            is_open = row.speedup.low < 1 < row.speedup.high
        points |= {row.point} if is_open else set()
    failed = {failure.point.candidate.collective for failure in trial.failures}
    return {point for point in points if point.candidate.collective not in failed}


def note_on(rule: Rule, verdict: str, left: Sequence[Rule] = ()) -> Note:
    stays = f"; it stays for {' and '.join(part.sizes for part in left)}" if left else ""
    return rule.collective, f"{rule} {verdict}{stays}."


def _rows_at_home(rules: Sequence[Rule], trial: Trial) -> list[list[Row]]:
    return [[row for row in trial.ratios if row.is_under(rule) and not row.job] for rule in rules]


def _is_slight(rows: Sequence[Row]) -> bool:
    """Tell whether they gain too little together, and none of them clearly gains enough."""
    mean = geometric_mean(row.speedup.ratio for row in rows)
    return max(mean, *(row.speedup.low for row in rows)) < LEAST_GAIN


def _why_not_shown(rows: Sequence[Row]) -> str:
    """Tell a rule that gains nothing from one whose gain the noise still hid."""
    mean = geometric_mean(row.speedup.ratio for row in rows)
    if mean < LEAST_GAIN:
        return "showed no gain"
    return f"seemed to gain {mean:.2f}x, but that could not be told from noise in time"


def _are_faster(ratios: Ratios, groups: Sequence[Sequence[Row]], confidence: float) -> set[int]:
    """Return the indices of the groups that gain over all their sizes, the clearly slower aside."""
    overall: dict[Row | int, Sequence[float]] = {}
    sizes: dict[Row | int, int] = {}
    for index, rows in enumerate(groups):
        by_size = [ratios[row] for row in rows if row.speedup.high >= 1]
        overall[index] = [geometric_mean(launch) for launch in zip(*by_size, strict=False)]
        sizes[index] = max(1, len(by_size))
    # Single sizes take part to lend their noise, where there are few rules.
    found = speedups(dict([*ratios.items(), *overall.items()]), confidence, sizes=sizes)
    return {index for index in range(len(groups)) if index in found and found[index].low > 1}


def _trimmed(rule: Rule, trial: Trial, weak: Sequence[Row] = ()) -> tuple[list[Rule], str]:
    """Cut out all around each size that was slower or is `weak`, up to the next other sizes.

    All above the largest size that was timed goes too, if there was no time for a larger one.
    """
    rows = [row for row in trial.ratios if row.is_under(rule)]
    unreached = [
        point.size_bytes
        for point, route in trial.unreached
        if route is rule.delivery and not point.job
        if rule.covers(point.candidate.collective, point.shape, point.size_bytes)
        if not (rows and _gains_above(point, rule.candidate, trial))
    ]
    rows += [row for row, causes in trial.side_effects.items() if rule in causes]
    in_files = {row.point: row.speedup.ratio for row in trial.ratios if row.route is Delivery.FILE}
    changed = (row for row in rows if row not in trial.unchanged)
    slow = [row for row in changed if _is_too_slow(rule, row, in_files.get(row.point, 0))]
    slower = sorted({row.size_bytes for row in (*slow, *weak)})
    good = [row.size_bytes for row in rows if not row.job and row.size_bytes not in slower]
    largest = max((row.size_bytes for row in rows if not row.job), default=-1)
    reasons = [f"was slower at {', '.join(map(format_size, slower))}"] if slower else []
    if slower and all(row.job for row in slow):
        reasons[0] += " on other nodes"
    parts = [rule]
    if max(unreached, default=-1) > largest:
        parts = rule.outside(largest + 1, EVERY_SIZE)
        reasons.append(f"could not be verified{' whole' * bool(parts)} in time")
    for size_bytes in slower:
        first = max((size + 1 for size in good if size < size_bytes), default=0)
        last = min((size - 1 for size in good if size > size_bytes), default=EVERY_SIZE)
        parts = [piece for part in parts for piece in part.outside(first, last)]
    return parts, " and ".join(reasons)


def _is_too_slow(rule: Rule, row: Row, files_gain: float) -> bool:
    """Tell whether the row is behind the default, or clearly behind what the files alone gain."""
    if rule.is_for_every_size:  # it falls whole, so noise is excused
        return is_slower(row.speedup)
    if row.job:  # no gain is asked there, so noise alone would cut every second size out
        return row.speedup.ratio < (_HOLDS_ELSEWHERE if row.speedup.high < 1 else _FAR_BEHIND)
    return row.speedup.ratio < 1 or row.speedup.high < files_gain


def _gains_above(point: Point, choice: Candidate, trial: Trial) -> bool:
    """Tell whether a later rule makes the same choice, so that timed sizes enclose the point."""
    return any(
        (row.shape, row.choice) == (point.shape, choice) and row.size_bytes > point.size_bytes
        for row in trial.ratios
        if not row.job and row.speedup.low > 1
    )
