"""Turn an audit's cliffs into rules, and prove them as a search does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point
from tuner.clock import Step
from tuner.pipeline.large_sizes import keep_large_sizes, sizes_above
from tuner.pipeline.one_choice import is_usual
from tuner.pipeline.prove import conforming, verify
from tuner.pipeline.raced import rules_from_race, whole_reach
from tuner.pipeline.work import Work
from tuner.plan import Plan
from tuner.report.cliffs import cliffs_of
from tuner.search.problem import Cell
from tuner.storage.records import Audit, AuditedSize, Result, Row, Speedup
from tuner.validation.race import race
from tuner.validation.statistics import LEAST_GAIN

_FOR_EVERY_SIZE = 0.25  # of the conformance pass's time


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
    gains = {f.point_on(found.shape): f.confirmed or Speedup(*[f.ratio] * 3) for f in slow}
    gains |= _at_every_size(work, slow, cells)
    plan = work.earlier.plan if work.earlier else Plan()
    for name in names:
        plan += _beside(plan, rules_from_race(name, cells[name], gains))
        _verify_up_to(work, name, max(f.size_bytes for f in slow if f.collective == name))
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
    raced = race(bench, points, f"every size {work.attempt.number}", until_s, bar=1 / LEAST_GAIN)
    bench.close()
    # Where the choice is the default's own algorithm, only noise could tell them apart.
    usual = {point: Speedup(1, 1, 1) for point in points if is_usual(work.rig.library, point)}
    return {point: each.speedup for point, each in raced.items()} | usual


def _verify_up_to(work: Work, collective: str, size_bytes: int) -> None:
    """Add the large sizes that a cliff reaches to those which verification times."""
    above = sizes_above(work, collective, work.setup.sizes_of(collective)[-1])
    if large := tuple(size for size in above if size <= size_bytes):
        keep_large_sizes(work, {collective: work.setup.large_sizes.get(collective, ()) + large})


def _beside(earlier: Plan, new: Plan) -> Plan:
    """Return the new rules, less the sizes that the earlier ones serve."""
    rules = list(new.rules)
    for old in earlier.rules:
        ends = (old.min_bytes, old.max_bytes)
        rules = [part for r in rules for part in (r.outside(*ends) if r.meets(old) else [r])]
    return Plan(tuple(rules))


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
