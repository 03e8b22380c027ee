"""The audit's flow: scan for cliffs, confirm them, and with a folder go on to an export."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, zip_longest
from statistics import median

from algorithms.candidate import Candidate
from algorithms.collectives import sizes_for
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.launch import deadline
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import counted
from tuner.clock import AUDIT_BUDGET_S, AUDIT_SHARES, EXPORTING_SHARES, Clock, Step, predicting_s
from tuner.library import Library, layouts_of
from tuner.messages import log
from tuner.pipeline.audit_request import AuditRequest
from tuner.pipeline.deliver import deliver
from tuner.pipeline.large_sizes import sizes_above
from tuner.pipeline.mend import mend
from tuner.pipeline.prove import launches_to_prove
from tuner.pipeline.shortlist import most_promising, ranked_by_model, shortlisted
from tuner.pipeline.tune import opened, replace_result
from tuner.pipeline.work import Work, goal_of, working
from tuner.report.cliffs import Cliff, slow_spans
from tuner.request import Request
from tuner.run import Run
from tuner.search.problem import Cell, Ranking
from tuner.search.scan import scan
from tuner.storage.records import ATTEMPT, AUDIT, MEASUREMENT, Attempt, Audit, AuditedSize
from tuner.validation.race import Raced, one_launch, race

_STARTS_TO_AFFORD_ONE = 8  # that would fit in the budget
_FEWEST_ROUNDS, _FEWEST_WHEN_SHORT, _SHORT_US = 2, 6, 1000
_WIDEST_INTERVAL = 2.5  # the ratio of its ends, beyond which a speed-up says little


def audit_into_folder(
    kind: type[Library], request: Request, asked: AuditRequest, clock: Clock
) -> tuple[Audit, Run | None]:
    """Survey the site and audit it. If an export is asked for, prove that and write its files."""
    if asked.takes_all:
        request = replace(request, collectives=tuple(filter(kind.tunes, request.collectives)))
    goal = replace(goal_of(request), sampler="audit")
    with opened(kind, request) as (rig, store, earlier):
        with working(rig, request, goal, store, earlier, clock) as work:
            found = audit(work, request.shapes[0], asked.bar, asked.exports)
            if not asked.exports:
                return found, None
            result = mend(work, found)
        if result is not work.earlier:
            replace_result(earlier, result, store)
        return found, deliver(request.out, store, kind)


def audit(work: Work, shape: Shape, bar: float, exports: bool) -> Audit:
    """Find where a rival is at least `bar` times as fast as the default, and store that."""
    bench, clock = work.bench, work.bench.clock
    known = len(bench.store.all(MEASUREMENT))
    rankings = _rankings(work, shape)
    rivals = [point for ranking in rankings.values() for point in most_promising(ranking)]
    first = min(rivals, key=lambda point: point.size_bytes).under_default
    with one_launch(bench.evaluator, rivals) as served:
        _start(work, first, exports)
        problems = [shortlisted(work, name, rankings[name], served) for name in rankings]
        until_s = clock.begin(Step.SEARCH, counted(len(problems), "collective"))
        suspected = scan(problems, work.rig.library.default_choice, bench, until_s, bar)
        findings = _confirmed(work, shape, suspected, bar)
    bench.close()
    if all(each.choice.is_default for each in findings):
        raise TunerError("the time ran out before any rival was timed", "give a longer --budget")
    outcomes = (measurement.outcome for measurement in bench.store.all(MEASUREMENT)[known:])
    launches = {each.launch for each in outcomes if isinstance(each, Sample)}
    facts = (work.setup.source, shape, tuple(rankings), bar, work.request.weights)
    found = Audit(*facts, tuple(findings), clock.spent_s, len(launches))
    bench.store.add(AUDIT, found)
    return found


def _rankings(work: Work, shape: Shape) -> dict[str, Ranking]:
    clock, request = work.bench.clock, work.request
    end_s = clock.spent_s + predicting_s(min(AUDIT_BUDGET_S, clock.budget_s))
    clock.label, rankings = "ranking by the model", {}
    clock.on_step()
    for index, name in enumerate(request.collectives):
        usual = sizes_for(name, request.sizes, shape.ranks, request.most_buffer_bytes)
        is_open_ended = request.most_buffer_bytes and not request.weights
        large = sizes_above(work, name, usual[-1]) if is_open_ended else ()
        cells = [Cell(shape, size_bytes) for size_bytes in (*usual, *large)]
        until_s = clock.spent_s + (end_s - clock.spent_s) / (len(request.collectives) - index)
        ranking = ranked_by_model(work, name, cells, until_s)
        if most_promising(ranking):
            rankings[name] = ranking
    if others := ", ".join(name for name in request.collectives if name not in rankings):
        if not rankings:
            raise TunerError(f"this library has no other choice for {others}", "leave out --coll")
        log.info(f"Left out, since nothing could take the default's place: {others}.")
    return rankings


def _start(work: Work, first: Point, exports: bool) -> None:
    """Start the ranks, and tell the clock what that took and which launches are ahead."""
    bench, clock, library = work.bench, work.bench.clock, work.rig.library
    began_s = clock.spent_s
    bench.sample(first)
    deadline.check("the first launch")
    # An audit never resumes, or an interrupted one's samples would pass for fresh ones.
    number, start_s = len(bench.store.all(ATTEMPT)) + 1, clock.spent_s - began_s
    work.attempt = Attempt(number, work.attempt.goal, bench.at_s - clock.spent_s, start_s)
    bench.store.add(ATTEMPT, work.attempt)
    proof = launches_to_prove(library, layouts_of(library)) if exports else {}
    clock.shares = EXPORTING_SHARES if exports else AUDIT_SHARES
    fresh = [first.shape] * _affords_a_launch(work)
    clock.reserve(work.attempt.launch_s, {Step.CONFIRM: fresh, **proof})
    clock.check_fits(chain(*proof.values()))
    work.end_with_the_job()


def _affords_a_launch(work: Work) -> bool:
    """Tell whether confirmation gets a launch of its own, or else goes on in the scan's."""
    return _STARTS_TO_AFFORD_ONE * work.attempt.launch_s <= work.bench.clock.budget_s


def _confirmed(
    work: Work, shape: Shape, findings: Sequence[AuditedSize], bar: float
) -> Sequence[AuditedSize]:
    """Time the slow sizes again, race after race, until all are settled or the time is up."""
    bench, clock, spans = work.bench, work.bench.clock, slow_spans(findings, bar)
    if not spans:
        return findings
    until_s = clock.begin(Step.CONFIRM, counted(len(spans), "suspect"))
    if _affords_a_launch(work):
        bench.close()
        bench.sample(Point(shape, Candidate(findings[0].collective), findings[0].size_bytes))
    races = Counter[Point]()
    for number in count():
        points = _next_race(slow_spans(findings, bar), shape, races)
        own_us = [each.choice_us for each in findings if each.point_on(shape) in points]
        fewest = 1 + _rounds_to_confirm(min(own_us, default=0))
        most = (fewest + 1) * (1 + any(map(races.get, points)))  # a second try gets twice as many
        series, least = f"audit {work.attempt.number}.{number}", math.sqrt(bar)
        raced = race(bench, points, series, until_s, least, fewest_rounds=fewest, most_rounds=most)
        findings = [_retimed(work, each, each.point_on(shape), raced, bar) for each in findings]
        races.update(raced.keys())
        if not (raced or any(map(bench.has_failed, points))):
            break
    return findings


def _next_race(spans: Sequence[Cliff], shape: Shape, races: Counter[Point]) -> list[Point]:
    """Return the spans' worst sizes, those again if noise hid them, or else ends and the rest."""

    def promise(each: AuditedSize) -> float:
        return math.log(each.ratio) / math.sqrt(each.default_us + usual_us)

    def raced_at_most(times: int, sizes: Iterable[AuditedSize]) -> list[Point]:
        points = (each.point_on(shape) for each in sizes if not each.confirmed)
        return [point for point in points if races[point] <= times]

    if not spans:
        return []
    usual_us = median(span.worst.default_us for span in spans)
    worst = sorted((span.worst for span in spans), key=promise, reverse=True)
    turns = zip_longest(*([span.sizes[0], span.sizes[-1], *span.sizes] for span in spans))
    others = (each for turn in turns for each in turn if each)
    return raced_at_most(0, worst) or raced_at_most(1, worst) or raced_at_most(0, others)


def _retimed(
    work: Work, found: AuditedSize, point: Point, raced: Mapping[Point, Raced], bar: float
) -> AuditedSize:
    """Return what a race has made of one size's finding."""
    if work.bench.has_failed(point):
        default = point.under_default.candidate
        return replace(found, choice=default, choice_us=found.default_us, confirmed=None)
    if not (fresh := raced.get(point)):
        return found
    gain = fresh.speedup
    is_repeated = fresh.rounds >= _rounds_to_confirm(fresh.own_us)
    is_repeated |= not work.setup.source.has_noise
    is_clear = math.sqrt(bar) < gain.low and gain.high < _WIDEST_INTERVAL * gain.low
    confirmed = gain if is_repeated and is_clear and gain.ratio >= bar else None
    return replace(found, default_us=fresh.default_us, choice_us=fresh.own_us, confirmed=confirmed)


def _rounds_to_confirm(time_us: float) -> int:
    """Ask more of short calls, which are cheap, and which a busy core can slow for a while."""
    return _FEWEST_WHEN_SHORT if time_us < _SHORT_US else _FEWEST_ROUNDS
