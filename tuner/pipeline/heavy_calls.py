"""The steps that an application's calls add: heavy calls come first, and get a second chance."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from topology.units import counted
from tuner.clock import Step
from tuner.pipeline.choose import Confirmed
from tuner.pipeline.prove import as_dropped, launches_to_prove, split_rows
from tuner.pipeline.search import Leaders
from tuner.pipeline.work import Work
from tuner.plan import Note, Plan
from tuner.report.application import prediction_of, without_selector
from tuner.search import rules
from tuner.search.problem import Cell, delivered_by
from tuner.search.steady import steadiest, tie_in
from tuner.storage.records import Result, Row
from tuner.validation import verify as verification
from tuner.validation.points import points_to_verify
from tuner.validation.statistics import LEAST_GAIN
from tuner.workload.shares import LEAST_SAVING
from tuner.workload.weights import calls_of, own_time_of, size_distance
from tuning_json.table import Rule

_CHECKING_PART = 0.4  # of the time that is left for the runners-up


def weigh_calls(work: Work) -> None:
    """Tell the bench the share of the application's time that each searched call stands for."""
    times: dict[Point, float] = defaultdict(float)
    for call in calls_of(work.attempt.goal.weights):
        if call.is_tunable and call.collective in work.collectives:
            sizes = work.setup.sizes_of(call.collective)
            size_bytes = min(sizes, key=lambda size: size_distance(size, call.size_bytes))
            for shape in work.setup.shapes:
                if call.shape in (shape, None):
                    times[Point(shape, Candidate(call.collective), size_bytes)] += own_time_of(call)
    total = sum(times.values())
    work.bench.shares = {point: time / total for point, time in times.items() if time}


def kept_for_runners_up_s(work: Work) -> float:
    """Return the time that it takes to prove further rules on the heaviest call's layout."""
    shares = work.bench.shares
    return _proof_s(work, [max(shares, key=shares.__getitem__).shape]) if shares else 0.0


def with_runners_up(
    work: Work, leaders: Mapping[str, Leaders], confirmed: Confirmed, tried: Plan, result: Result
) -> Result:
    """Give each heavy call that is left with no rule its next best candidate, if that holds.

    The rules that are proven already stay, whatever happens.
    """
    rig, bench, clock = work.rig, work.bench, work.bench.clock
    new = Plan()
    for name in filter(leaders.__contains__, work.collectives):
        new += Plan(tuple(_runners_up(work, leaders[name], confirmed, tried, result.plan)))
    new = rig.library.without_known_faults(new)[0]
    if not new.rules:
        return result
    names = list(dict.fromkeys(rule.collective for rule in new.rules))
    shapes = [shape for shape in work.setup.shapes if any(r.covers_shape(shape) for r in new.rules)]
    if clock.spent_s + _proof_s(work, shapes) > clock.last_s:
        text = "there was no time to try a heavy call's runner-up."
        return replace(result, notes=(*result.notes, *((name, text) for name in names)))

    until_s = clock.begin(Step.VERIFY, counted(len(new.rules), "runner-up rule"))
    checked_s = clock.spent_s + _CHECKING_PART * (clock.last_s - clock.spent_s)
    tuned = [*work.kept, *work.collectives]
    plan, wrong = rig.conforming(result.plan + new, tuned, clock, checked_s, set(tuned) - {*names})
    plan, rows, slower = verification.verify(
        plan,
        _changed_points(work, result, plan),
        bench,
        rig.under,
        rig.library.reaches,
        f"verify {work.attempt.number} runners-up",
        until_s,
        new=names,
    )
    timed = {row.point for row in rows}
    rows += [row for row in result.all_rows if row.point not in timed]
    plan, unverified = verification.without_unverified(plan, rows)
    if not set(plan.rules) > set(result.plan.rules):
        plan, rows = result.plan, list(result.all_rows)
    notes = [
        (rule.collective, f"{rule} is that of a runner-up, since the first choice did not hold.")
        if rule in plan.rules
        else (rule.collective, f"a runner-up for {rule.sizes} on {rule.layouts} did not hold.")
        for rule in new.rules
    ]
    late = [(name, text) for name, text in wrong + slower + unverified if "in time" in text]
    notes += ((name, "there was no time to prove a runner-up.") for name, _ in late)
    return _amended(work, result, plan, rows, notes)


def without_a_needless_selector(work: Work, result: Result) -> Result:
    """Leave out the selector if it saves the application too little to be worth preloading."""
    prediction = prediction_of(work.setup, result)
    saving = prediction.selector_saving if prediction else None
    if not prediction or saving is None or saving >= LEAST_SAVING or work.kept_plan.in_selector:
        return result
    text = (
        f"it saves only {max(0.0, saving):.1%} of the application's {prediction.time_name} over "
        f"files alone (predicted), and needs to save {LEAST_SAVING:.0%}."
    )
    lean = without_selector(result.plan)
    return _amended(work, result, lean, result.all_rows, as_dropped([("selector", text)]))


def _proof_s(work: Work, shapes: Sequence[Shape]) -> float:
    launches = launches_to_prove(work.rig.library, shapes).values()
    return work.bench.clock.launches_s(shape for each in launches for shape in each)


def _runners_up(
    work: Work, leaders: Leaders, confirmed: Confirmed, tried: Plan, kept: Plan
) -> Iterator[Rule]:
    """Yield one collective's rules for the heavy calls that have none, of untried candidates."""
    default = leaders.problem.baseline
    name = default.collective
    if takes_one_choice(name):
        return
    for_selector = delivered_by(leaders.ranking, Delivery.PRELOAD)
    gains: dict[Cell, dict[Candidate, float]] = {cell: {} for cell in leaders.in_files}
    for cell, in_files in leaders.in_files.items():
        call = cell.point(default)
        if call not in work.bench.heavy or kept.choice_at(call)[0] is not Delivery.DEFAULT:
            continue
        dropped = {
            rule.candidate for rule in tried.rules if rule.covers(name, cell.shape, cell.size_bytes)
        }
        default_us = next((e.time_us for e in in_files if e.candidate.is_default), 0.0)
        ours = [estimate for estimate in for_selector[cell] if is_selectors(estimate.candidate)]
        for estimate in (*in_files, *ours):
            point, gain = cell.point(estimate.candidate), default_us / estimate.time_us
            is_refuted = point in confirmed and confirmed[point].high < LEAST_GAIN
            is_out = is_refuted or estimate.candidate in dropped or work.bench.has_failed(point)
            if gain >= LEAST_GAIN and estimate.samples and not is_out:
                gains[cell][estimate.candidate] = gain
    chosen = dict.fromkeys(gains, default) | steadiest(gains, tie_in(leaders.ranking))
    plan = rules.down_to_one_byte(Plan(rules.rules_from(chosen)), min(c.size_bytes for c in gains))
    for rule in plan.rules:
        parts = [replace(rule, delivery=Delivery.PRELOAD) if is_selectors(rule.candidate) else rule]
        for other in filter(rule.meets, kept.rules):
            parts = [p for part in parts for p in part.outside(other.min_bytes, other.max_bytes)]
        yield from parts


def _changed_points(work: Work, earlier: Result, plan: Plan) -> list[Point]:
    """Return the calls that the plan treats otherwise than the earlier result did."""
    library, before = work.rig.library, earlier.plan
    new = plan.without(before.rules)
    elsewhere = work.rig.site.source.launches and bool(library.mpi)
    points = points_to_verify(work.setup, plan, [*work.kept, *work.collectives], elsewhere)
    untuned = (row for row in earlier.rows if row.route is Delivery.DEFAULT)
    reached = {row.point for row in untuned if any(library.reaches(r, row) for r in new.in_files)}
    return [
        point
        for point in points
        if point in reached
        or plan.choice_at(point) != before.choice_at(point)
        or plan.inner_calls(point) != before.inner_calls(point)
    ]


def _amended(
    work: Work, result: Result, plan: Plan, rows: Sequence[Row], notes: Sequence[Note]
) -> Result:
    rows = verification.rows_of(plan, {(row.point, row.route): row for row in rows})
    own, others = split_rows(work.setup, plan, rows, [*work.kept, *work.collectives])
    return replace(
        result,
        plan=plan,
        rows=own,
        other_rows=others,
        notes=(*result.notes, *notes),
        spent_s=work.bench.at_s - work.attempt.began_s,
    )
