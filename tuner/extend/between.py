"""Serve the counts between a folder's layouts, once it has several extensions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from topology.regions import Region
from tuner.clock import Clock
from tuner.cluster.site import Site
from tuner.extend.problem import evidence_in, goal_of, problem_for
from tuner.pipeline.one_choice import for_every_size
from tuner.pipeline.rig import Rig
from tuner.plan import Plan
from tuner.run import Run
from tuner.search.carry import Times
from tuner.search.interpolation import Interpolation
from tuner.search.problem import Cell, Estimate, Problem, Ranking
from tuner.search.rules import bridged, down_to_one_byte
from tuner.storage.extensions import latest
from tuner.workload.weights import size_distance
from tuning_json.table import Rule

_WIDEST_GAP = 4  # the ratio of the ranks at its ends; beyond, winners too often lose


def rules_between(before: Run, run: Run, site: Site, clock: Clock) -> Plan:
    """Return the rules of every region that no search covered, as far as the time lasts.

    `run` is `before` with a further extension. Only the regions next to that are chosen anew.
    """
    if len(latest(run.extensions)) < 2:
        return Plan()
    shape, earlier = run.extensions[-1].shape, before.extensions[-1].between
    rig, evidence = Rig(run.library, site, run.folder), evidence_in(run)
    names = dict.fromkeys(row.collective for row in run.result.rows)
    measured = {name: evidence(name).measured_us for name in names}
    until_s, plan = clock.spent_s + clock.interpolating_s, Plan()
    for region in reversed([region for region in run.setup.regions if _is_ours(run, region)]):
        own = earlier.where(lambda rule: rule.across(region) == rule)  # noqa: B023
        if shape in region.neighbours or not own.rules:
            own, around = Plan(), run.result.plan + plan
            for name in names if clock.spent_s < until_s else ():
                problem = problem_for(rig, max(region.neighbours), name, goal_of(run, name))
                own += Plan(tuple(_rules(run, problem, measured[name], region, around.only(name))))
        plan += own
    return run.library.without_known_faults(plan)[0]


def _is_ours(run: Run, region: Region) -> bool:
    ranks = [shape.ranks for shape in region.neighbours]
    is_narrow = bool(ranks) and max(ranks) <= _WIDEST_GAP * min(ranks)
    return is_narrow and not run.searched.setup.covers(region.check)


def _rules(
    run: Run, problem: Problem, measured: Times, region: Region, around: Plan
) -> Iterator[Rule]:
    """Yield one collective's rules for a region, from the rules `around` it."""
    selected = bridged(around.in_selector, [shape.nodes for shape in region.neighbours])
    yield from (rule.across(region) for rule in selected if rule.covers_shape(region.check))
    if not problem.cells:
        return
    if takes_one_choice(problem.baseline.collective):
        files: Sequence[Rule] = for_every_size(around.in_files, [region])[len(around.in_files) :]
    else:
        largest = problem.cells[-1].size_bytes
        # Which algorithms can run hardly depends on the size, and listing them takes long.
        quick = replace(problem, candidates=lambda c: problem.candidates(Cell(c.shape, largest)))
        ranking = _winners(run, problem, measured, region)
        files = Interpolation(quick, ranking, lambda _: True).rules_between(
            around.in_files, [region]
        )
    yield from down_to_one_byte(Plan(tuple(files)), problem.cells[0].size_bytes).rules


def _winners(run: Run, problem: Problem, measured: Times, region: Region) -> Ranking:
    """Rank on each neighbour what the files choose on any: only those have proven right."""
    default, files = problem.baseline, run.result.plan.by(Delivery.FILE)
    ranking: Ranking = {}
    for size_bytes in (cell.size_bytes for cell in problem.cells):
        cells = [Cell(shape, size_bytes) for shape in region.neighbours]
        chosen = {cell: files.choice_at(cell.point(default))[1] for cell in cells}
        for cell in cells:
            seen = measured.get(cell, {})
            shares: dict[Candidate, float] = {default: 1.0}
            shares |= {
                c: seen[c] / seen[default] for c in chosen.values() if {c, default} <= seen.keys()
            }
            rows = [r for r in run.result.rows if (r.shape, r.choice) == (cell.shape, chosen[cell])]
            if rows and not chosen[cell].is_default:
                nearest = min(rows, key=lambda row: size_distance(row.size_bytes, size_bytes))
                shares[chosen[cell]] = 1 / nearest.speedup.ratio
            in_order = sorted(shares, key=shares.__getitem__)
            ranking[cell] = [Estimate(c, shares[c], 0.0, 1) for c in in_order]
    return ranking
