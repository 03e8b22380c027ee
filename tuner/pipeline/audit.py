"""The audit's flow: scan for cliffs, confirm them, and with a folder go on to an export."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import chain, zip_longest

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES, sizes_for, takes_one_choice
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.launch import deadline
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import counted
from tuner.clock import AUDIT_BUDGET_S, AUDIT_SHARES, EXPORTING_SHARES, Clock, Step, predicting_s
from tuner.cluster.site import Site
from tuner.library import Library, layouts_of
from tuner.messages import log
from tuner.pipeline.audit_request import AuditRequest
from tuner.pipeline.deliver import claim_folder, deliver, keep_earlier_export
from tuner.pipeline.prove import conforming, launches_to_prove, verify
from tuner.pipeline.rig import Rig
from tuner.pipeline.shortlist import (
    most_promising,
    ranked_by_model,
    rules_from_race,
    shortlisted,
    whole_reach,
)
from tuner.pipeline.work import Work, goal_of, grown, working
from tuner.plan import Plan
from tuner.report.cliffs import cliffs_of, slow_spans
from tuner.request import GRID_STEP, LARGE_BUFFER_BYTES, Request
from tuner.run import Run
from tuner.search.problem import Cell, Ranking
from tuner.search.scan import scan
from tuner.storage.records import (
    ATTEMPT,
    AUDIT,
    MEASUREMENT,
    RESULT,
    SETUP,
    Audit,
    AuditedSize,
    Result,
    Row,
    Speedup,
)
from tuner.validation.race import one_launch, race
from tuner.validation.statistics import LEAST_GAIN

_STARTS_TO_AFFORD_ONE = 3  # that would fit in the confirmation's time
_FEWEST_ROUNDS = 2
_FOR_EVERY_SIZE = 0.25  # of the conformance pass's time


def audit_into_folder(
    kind: type[Library], request: Request, asked: AuditRequest, clock: Clock
) -> tuple[Audit, Run | None]:
    """Survey the site and audit it. If an export is asked for, prove that and write its files."""
    if asked.takes_all:
        request = replace(request, collectives=tuple(filter(kind.tunes, request.collectives)))
    folder, goal = request.out, replace(goal_of(request), sampler="audit")
    with ExitStack() as stack:
        open_store = cache(lambda: stack.enter_context(claim_folder(folder, kind)))
        library, site = kind.survey(grown(request), open_store)
        store = open_store()
        earlier = Run.read(folder, store, [kind]) if store.last(RESULT) else None
        with working(Rig(library, site, folder), request, goal, store, earlier, clock) as work:
            found = audit(work, request.shapes[0], asked.bar, asked.exports)
            if not asked.exports:
                return found, None
            result = mend(work, found)
        if result is not work.earlier:
            if earlier:
                keep_earlier_export(earlier)
            store.add(RESULT, result)
        return found, deliver(folder, store, kind)


def audit(work: Work, shape: Shape, bar: float, exports: bool) -> Audit:
    """Find where a rival is at least `bar` times as fast as the default, and store that."""
    bench, clock = work.bench, work.bench.clock
    known = len(bench.store.all(MEASUREMENT))
    rankings = _rankings(work, shape)
    rivals = [point for ranking in rankings.values() for point in most_promising(ranking)]
    first = Point(shape, Candidate(name := next(iter(rankings))), min(rankings[name]).size_bytes)
    with one_launch(bench.evaluator, [first, *rivals]) as served:
        _start(work, first, exports)
        problems = [shortlisted(work, name, rankings[name], served) for name in rankings]
        until_s = clock.begin(Step.SEARCH, counted(len(problems), "collective"))
        findings = scan(problems, work.rig.library.default_choice, bench, until_s, bar)
        findings = _confirmed(work, shape, findings, bar)
    bench.close()
    if all(each.choice.is_default for each in findings) and served[1:]:
        raise TunerError("the time ran out before any rival was timed", "give a longer --budget")
    outcomes = (measurement.outcome for measurement in bench.store.all(MEASUREMENT)[known:])
    launches = {each.launch for each in outcomes if isinstance(each, Sample)}
    facts = (work.setup.source, shape, tuple(rankings), bar, work.request.weights)
    found = Audit(*facts, tuple(findings), clock.spent_s, len(launches))
    bench.store.add(AUDIT, found)
    return found


def mend(work: Work, found: Audit) -> Result:
    """Prove rules for the cliffs alone, beside the rules that the folder has already."""
    slow = [each for cliff in cliffs_of(found) for each in cliff.sizes]
    if not slow:
        return work.earlier or _unchanged(work, found)
    names = tuple(name for name in found.collectives if any(s.collective == name for s in slow))
    work.request = replace(work.request, collectives=names)
    cells = {
        name: [Cell(found.shape, f.size_bytes) for f in found.findings if f.collective == name]
        for name in names
    }
    gains = {_point(found.shape, f): f.confirmed or Speedup(*[f.ratio] * 3) for f in slow}
    gains |= _at_every_size(work, slow, cells)
    plan = work.earlier.plan if work.earlier else Plan()
    for name in names:
        plan += _beside(plan, rules_from_race(name, cells[name], gains))
        usual, largest = (
            work.setup.sizes_of(name),
            max(r.size_bytes for r in slow if r.collective == name),
        )
        if large := tuple(s for s in sizes_above(work, name, usual[-1]) if s <= largest):
            keep_large_sizes(work, {name: (*work.setup.large_sizes.get(name, ()), *large)})
    return verify(work, conforming(work, plan))


def _at_every_size(
    work: Work, slow: Sequence[AuditedSize], cells: Mapping[str, Sequence[Cell]]
) -> dict[Point, Speedup]:
    """Race at all sizes the best choice of each collective whose file takes only one."""
    choices = {
        each.collective: each.choice
        for each in sorted(slow, key=lambda each: each.ratio)
        if takes_one_choice(each.collective) and not is_selectors(each.choice)
    }
    points = [point for name in choices for point in whole_reach(choices[name], cells[name])]
    if not points:
        return {}
    bench = work.bench
    until_s = bench.clock.begin(Step.CONFORM, "one choice for all sizes", _FOR_EVERY_SIZE)
    raced = race(bench, points, f"{_series(work)} every size", until_s, bar=1 / LEAST_GAIN)
    bench.close()
    return {point: each.speedup for point, each in raced.items()}


def _beside(earlier: Plan, new: Plan) -> Plan:
    """Return the new rules, less the sizes that the earlier ones serve."""
    rules = list(new.rules)
    for old in earlier.rules:
        ends = (old.min_bytes, old.max_bytes)
        rules = [part for r in rules for part in (r.outside(*ends) if r.meets(old) else [r])]
    return Plan(tuple(rules))


def _series(work: Work) -> str:
    """Name this command's races, so that no earlier one's samples pass for fresh ones."""
    return f"audit {len(work.bench.store.all(ATTEMPT))}"


def keep_large_sizes(work: Work, sizes: Mapping[str, tuple[int, ...]]) -> None:
    """Make these the large sizes of their collectives, in the folder too."""
    setup = work.setup
    if (grown := replace(setup, large_sizes={**setup.large_sizes, **sizes})) != setup:
        work.bench.store.add(SETUP, grown)
        work.rig = replace(work.rig, library=replace(work.rig.library, setup=grown))


def sizes_above(work: Work, collective: str, size_bytes: int) -> Iterator[int]:
    """Yield the larger sizes on the grid for which the nodes have memory."""
    site, shapes = work.rig.site, work.setup.shapes
    assert isinstance(site, Site)
    most_bytes = min(LARGE_BUFFER_BYTES, 0.5 * site.most_buffer_bytes(shapes))
    blocks = COLLECTIVES[collective].buffer_bytes(1, max(shape.ranks for shape in shapes))
    while 0 < (size_bytes := GRID_STEP * size_bytes) * blocks <= most_bytes:
        yield size_bytes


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
    bench.measure({first: len(bench.samples().get(first, ())) + 1})
    deadline.check("the first launch")
    work.attempt = replace(work.attempt, launch_s=clock.spent_s - began_s)
    bench.store.add(ATTEMPT, work.attempt)
    proof = launches_to_prove(library, layouts_of(library)) if exports else {}
    clock.shares = EXPORTING_SHARES if exports else AUDIT_SHARES
    clock.reserve(work.attempt.launch_s, {Step.CONFIRM: [first.shape], **proof})
    clock.check_fits(chain(*proof.values()))
    if (allocation := work.rig.site.allocation) and allocation.ends_at:
        clock.end_with_job(allocation.ends_at - time.time())


def _confirmed(
    work: Work, shape: Shape, findings: Sequence[AuditedSize], bar: float
) -> list[AuditedSize]:
    """Time the slow sizes again: each span's worst first, then its ends, and then the others."""
    bench, clock, spans = work.bench, work.bench.clock, slow_spans(findings, bar)
    if not spans:
        return list(findings)
    turns = ([s.worst, s.sizes[0], s.sizes[-1], *s.sizes] for s in spans)
    points = [_point(shape, each) for turn in zip_longest(*turns) for each in turn if each]
    until_s = clock.begin(Step.CONFIRM, counted(len(spans), "suspect"))
    if until_s - clock.spent_s >= _STARTS_TO_AFFORD_ONE * clock.start_s:
        bench.close()
    raced = race(bench, points, _series(work), until_s, math.sqrt(bar))

    def retimed(found: AuditedSize) -> AuditedSize:
        if bench.has_failed(point := _point(shape, found)):
            return replace(found, choice=point.under_default.candidate, choice_us=found.default_us)
        if not (fresh := raced.get(point)):
            return found
        is_repeated = fresh.rounds >= _FEWEST_ROUNDS or not work.setup.source.has_noise
        holds = is_repeated and fresh.speedup.low > math.sqrt(bar)
        confirmed = fresh.speedup if holds and fresh.speedup.ratio >= bar else None
        return replace(
            found, default_us=fresh.default_us, choice_us=fresh.own_us, confirmed=confirmed
        )

    return list(map(retimed, findings))


def _point(shape: Shape, found: AuditedSize) -> Point:
    return Point(shape, found.choice, found.size_bytes)


def _unchanged(work: Work, found: Audit) -> Result:
    """Return a result with no rule. Later searches verify its rows, so it takes few."""
    name = max(found.findings, key=lambda each: each.ratio).collective
    same = (Delivery.DEFAULT, Candidate(name))
    rows = tuple(
        Row(name, found.shape, f.size_bytes, *same, f.default_us, f.default_us, Speedup(1, 1, 1))
        for f in found.findings
        if f.collective == name
    )
    is_real = found.source.launches
    return Result(work.attempt, Plan(), rows, (), is_real, found.spent_s, has_regions=True)
