"""The last steps: checking a plan's results, and verifying its gains in fresh launches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from operator import not_

from algorithms.candidate import Delivery
from benchmarks.evaluators.interface import Point, Sample
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import counted
from tuner.clock import Step
from tuner.library import Library, layouts_of
from tuner.pipeline.work import Work
from tuner.plan import Note, Plan
from tuner.storage.records import PREDICTION, Result, Row, Setup, Speedup
from tuner.validation import verify as verification
from tuner.validation.points import ends_of_rules, points_to_verify
from tuner.validation.statistics import median_us
from tuner.validation.verify import FEWEST_PAIRS, without_unverified


def launches_to_prove(
    library: Library, layouts: Sequence[Shape], has_fallbacks: bool = False
) -> dict[Step, list[Shape]]:
    """Return the fewest launches that prove a plan. Fallbacks in files need some of their own."""
    exports = 1 + has_fallbacks
    checks = library.launches_to_follow + (exports if library.mpi else 0)
    return {
        Step.CONFORM: [*layouts] * checks,
        Step.VERIFY: [*layouts] * (1 + exports) * FEWEST_PAIRS,
    }


def conforming(work: Work, plan: Plan) -> Plan:
    """Drop what there is no time to prove, and what is unsafe, has no effect or goes wrong."""
    plan, withdrawn = work.rig.library.without_known_faults(_affordable(work, plan))
    until_s = work.bench.clock.begin(Step.CONFORM, "export")
    tuned = [*work.kept, *work.collectives]
    plan, dropped = work.rig.conforming(
        plan, tuned, work.bench.clock, until_s, _still_proven(work, plan), work.bench.heavy
    )
    work.notes += [*withdrawn, *as_dropped(dropped)]
    return plan


def verify(work: Work, plan: Plan, spare_s: float = 0.0) -> Result:
    """Time the plan's very files against the default, and keep the rules that gain.

    Rounds beyond the fewest leave `spare_s` of the command's time for a later step.
    """
    rig, bench, clock, setup = work.rig, work.bench, work.bench.clock, work.setup
    is_real, proven = rig.site.source.launches, _still_proven(work, plan)
    # New rules can reach the calls of other collectives, which are then timed again if time lasts.
    spared = proven if rig.library.collectives_are_independent else ()
    unproven = [name for name in (*work.collectives, *work.kept) if name not in spared]
    layouts = set(_layouts_in_time(work, Step.VERIFY))
    points = points_to_verify(setup, plan, unproven, elsewhere=is_real and bool(rig.library.mpi))
    points = [point for point in points if {point.shape, point.job_shape} <= layouts]
    # Predictions cost little, so they can also be asked at the ends of each rule.
    extra = set() if is_real else set(ends_of_rules(plan, points)) - set(points)
    plan, timed, dropped = verification.verify(
        plan,
        [*points, *sorted(extra, key=repr)],
        bench,
        rig.under,
        rig.library.reaches,
        f"verify {work.attempt.number}",
        min(clock.begin(Step.VERIFY, "export"), clock.last_s - spare_s),
        earlier=[row for rows in proven.values() for row in rows],
        new=work.collectives,
    )
    plan, unverified = without_unverified(plan, timed)
    timed = [row for row in timed if row.point not in extra]
    order = [*work.kept, *work.collectives]
    if not split_rows(setup, plan, timed, order)[0]:
        raise TunerError(
            "the time ran out before anything was verified",
            "run the command again with a longer --budget, or in a longer job",
        )
    rows, others = split_rows(setup, plan, [*timed, *_unreached(work, plan, points, timed)], order)
    _store_predictions(work)
    kept_notes = (
        [note for note in work.earlier.notes if note[0] in work.kept] if work.earlier else []
    )
    notes = (*kept_notes, *work.notes, *as_dropped(dropped + unverified))
    spent_s = bench.at_s - work.attempt.began_s
    outcome = Result(work.attempt, plan, rows, notes, is_real, spent_s, clock.is_cut_short, others)
    return replace(outcome, has_regions=True, failed=tuple(work.failed))


def split_rows(
    setup: Setup, plan: Plan, rows: Sequence[Row], order: Sequence[str]
) -> tuple[tuple[Row, ...], ...]:
    """Return the result's own rows, of the searched layouts and range of sizes, and the others."""
    in_order = sorted(
        rows, key=lambda r: (order.index(r.collective), r.shape.ppn, r.shape, r.size_bytes)
    )
    is_own = [
        not row.job
        and row.shape in setup.shapes
        and row.size_bytes >= setup.sizes_of(row.collective)[0]
        and row.route is plan.choice_at(row.point)[0]
        for row in in_order
    ]
    return tuple(compress(in_order, is_own)), tuple(compress(in_order, map(not_, is_own)))


def as_dropped(findings: Sequence[Note]) -> list[Note]:
    return [(collective, f"dropped, since {text}") for collective, text in findings]


def _unreached(
    work: Work, plan: Plan, points: Sequence[Point], timed: Sequence[Row]
) -> Iterator[Row]:
    """Yield the search's time of each untuned call that has no row, so that it counts as 1."""
    samples, known = work.bench.samples(), {row.point for row in timed}
    for point in points:
        route, default = plan.choice_at(point)
        if route is Delivery.DEFAULT and point in samples and point not in known:
            call = (default.collective, point.shape, point.size_bytes)
            time_us = median_us(samples[point])
            yield Row(*call, route, default, time_us, time_us, Speedup(1.0, 1.0, 1.0))


def _affordable(work: Work, plan: Plan) -> Plan:
    """Where time is short, give up the fallbacks in files first, and then the smaller layouts."""
    own, clock = plan.only(*work.collectives), work.bench.clock
    lean, library = own.without_fallbacks(), work.rig.library
    with_fallbacks = launches_to_prove(library, layouts_of(library), has_fallbacks=True)
    if set(lean.rules) != set(own.rules) and not clock.has_room_for(
        chain(*with_fallbacks.values())
    ):
        own = lean
        text = "there was no time to verify the files' rules beneath a pin or the selector."
        work.notes += as_dropped([("export", text)])
    in_time = _layouts_in_time(work, Step.CONFORM, Step.VERIFY)
    lost = [rule for rule in own.rules if not any(map(rule.covers_shape, in_time))]
    if names := dict.fromkeys(rule.layouts for rule in lost):
        text = f"there was no time to verify {counted(len(names), 'layout')}: {', '.join(names)}."
        work.notes += as_dropped([("export", text)])
    return plan.only(*work.kept) + own.without(lost)


def _layouts_in_time(work: Work, *steps: Step) -> list[Shape]:
    """Return as many as these steps have time for: the heaviest, and then the largest searched."""

    def turn(shape: Shape) -> tuple[float, ...]:
        share = sum(each for point, each in work.bench.shares.items() if point.shape == shape)
        return -share, shape not in work.setup.shapes, -shape.ranks

    layouts = sorted(layouts_of(work.rig.library), key=turn)
    while len(layouts) > 1:
        launches = launches_to_prove(work.rig.library, layouts)
        if work.bench.clock.has_room_for(chain(*(launches[step] for step in steps))):
            break
        layouts.pop()
    return layouts


def _still_proven(work: Work, plan: Plan) -> Mapping[str, list[Row]]:
    """Return the earlier rows of the kept collectives for which they still prove every rule."""
    if not work.earlier:
        return {}
    proven, files = {}, plan.by(Delivery.FILE)
    for name in work.kept:
        rows = [row for row in work.earlier.all_rows if row.collective == name]
        hold = (
            (r.route, r.choice) in (plan.choice_at(r.point), files.choice_at(r.point))
            and plan.inner_calls(r.point) == work.earlier.plan.inner_calls(r.point)
            for r in rows
        )
        if all(hold) and not without_unverified(plan.only(name), rows)[1]:
            proven[name] = rows
    return proven


def _store_predictions(work: Work) -> None:
    """Keep the model's times of what was measured, for the report's plot."""
    store, predict_us = work.bench.store, work.rig.predict_us
    known = {sample.point for sample in store.all(PREDICTION)}
    for point in work.bench.samples() if work.rig.site.source.launches else ():
        if predict_us and point not in known:
            store.add(PREDICTION, Sample(point, predict_us(point), "model"))
