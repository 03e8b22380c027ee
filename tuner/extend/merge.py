"""Add an extension's rules to a folder, so that all the rules that it has stay in effect."""

from dataclasses import replace

from algorithms.candidate import Delivery
from benchmarks.evaluators.interface import Point, Source
from topology.placement import Shape
from tuner.clock import Clock
from tuner.cluster.site import Site
from tuner.export.publish import publish
from tuner.extend.between import rules_between
from tuner.extend.folder import Covered, locked
from tuner.extend.heat import Heat
from tuner.library import AnySite
from tuner.messages import log
from tuner.pipeline.deliver import write_summary
from tuner.pipeline.rig import Rig, is_same_reach
from tuner.plan import Plan
from tuner.report.summary import summary_of
from tuner.run import Run
from tuner.storage.records import EXTENSION, RESULT, Extension, Row
from tuner.storage.store import Store
from tuning_json.table import Rule

_TRIES = 3  # each with the next best where a winner does not fit


def fitting_plan(run: Run, rig: Rig, heat: Heat) -> Plan:
    """Return the rules of the race's best among those that fit the folder's."""
    [shape], barred = rig.library.setup.shapes, list[Rule]()

    def is_barred(point: Point) -> bool:
        call = (point.candidate.collective, point.shape, point.size_bytes)
        return any(rule.candidate == point.candidate and rule.covers(*call) for rule in barred)

    for _ in range(_TRIES):
        plan = heat.plan(run.result.plan, is_barred)
        kept = fitting(run, shape, plan, rig.site)
        if not (lost := _missing(plan, kept)):
            break
        barred += lost
    for rule in lost:
        log.info(
            f"{rule.collective}: {rule} is left out, since files cannot keep it to that layout."
        )
    return kept


def fitting(run: Run, shape: Shape | None, plan: Plan, site: AnySite) -> Plan:
    """Return the rules that take effect beside the run's, and that change none of its calls.

    A file cannot always tell two layouts apart, or the levels within them. `shape` is the plan's
    layout, if it is new or replaces the run's rules there.
    """
    assert isinstance(site, Site)
    held = run.result.plan.by(Delivery.FILE).where(lambda r: not (shape and r.covers_shape(shape)))
    setup = replace(run.setup, shapes=tuple({*run.setup.shapes, *filter(None, [shape])}))
    library, on_paper = replace(run.library, setup=setup), replace(site, source=Source.PREDICTED)
    tuned = {row.collective for row in run.result.rows}
    untuned = [r for r in run.result.rows if r.route is Delivery.DEFAULT and r.shape != shape]
    plan = plan.without(
        [
            rule
            for rule in plan.in_files
            if any(_may_meet(rule, row) and library.reaches(rule, row) for row in untuned)
        ]
    )
    while plan.in_files:
        followed = library.followed(held + plan, tuned, on_paper, run.folder)
        hidden = _missing(held, followed)
        hiding = [
            rule
            for rule in plan.in_files
            if any(rule.outside(old.min_bytes, old.max_bytes) != [rule] for old in hidden)
        ]
        if not hiding:
            return followed.without(_missing(followed, plan))
        named = {old.collective for old in hidden}
        plan = plan.without([rule for rule in hiding if rule.collective in named] or hiding)
    return plan


def add_to_folder(before: Run, extension: Extension, site: Site, clock: Clock) -> Run:
    """Store and export the extension, beside what other jobs have added since `before` was read."""
    folder, shape = before.folder, extension.shape
    with locked(folder, to_write=True), Store.write(folder) as store:
        run = Run.read(folder, store, [type(before.library)])
        if run.extensions != before.extensions or run.store.all(RESULT) != before.store.all(RESULT):
            if Covered(summary_of(run)).includes(shape, extension.budget_s):
                log.info(f"Another job has just tuned {shape}, and its rules stay.")
                return run
            extension = _refitted(run, extension, site)
        is_largest = all(shape.nodes > s.nodes or shape.ranks > s.ranks for s in run.setup.shapes)
        has_more = shape.nodes > len(run.setup.nodes)
        extension = replace(extension, nodes=extension.nodes if is_largest or has_more else ())
        grown = run.extended_by([*run.extensions, extension])
        between = rules_between(run, grown, site, clock)
        extension = replace(extension, between=fitting(grown, None, between, site))
        grown = run.extended_by([*run.extensions, extension])
        export = grown.export  # which refuses what would be unsafe, before anything is stored
        store.add(EXTENSION, extension)
        publish(grown.library, grown.result.plan, folder, export)
        write_summary(grown)
    return grown


def _refitted(run: Run, extension: Extension, site: Site) -> Extension:
    """Drop what does not fit the rules and pins that came while it was being measured."""
    plan, held = fitting(run, extension.shape, extension.plan, site), run.result.plan
    if held.pins and set(held.pins) != set(plan.pins):
        plan = plan.without(plan.pins)
    tuned = {row.collective for row in run.result.rows}
    rows = (row for row in extension.rows if plan.choice_at(row.point)[0] is row.route)
    return replace(extension, plan=plan, rows=tuple(r for r in rows if r.collective in tuned))


def _missing(plan: Plan, other: Plan) -> list[Rule]:
    """Return the rules for whose calls the other plan has none."""
    return [r for r in plan.rules if not any(is_same_reach(r, each) for each in other.rules)]


def _may_meet(rule: Rule, row: Row) -> bool:
    """Tell whether the two layouts share any count that a file can see: of nodes or of ranks."""
    counts = {row.shape.nodes, row.shape.ppn, row.shape.ranks} - {1}
    nodes = range(rule.min_nodes, rule.max_nodes + 1)
    return any(
        count in nodes or count == ppn or (count % ppn == 0 and count // ppn in nodes)
        for count in counts
        for ppn in rule.ppns
    )
