"""Verifying a finished run again, as its files now lie and on the nodes at hand."""

import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from benchmarks.evaluators.interface import Evaluator, Source
from topology.errors import TunerError
from tuner.clock import Clock, Step
from tuner.export.publish import restore
from tuner.messages import log
from tuner.mpi.survey import site_to_verify_on
from tuner.pipeline.deliver import deliver, keep_earlier_export
from tuner.pipeline.prove import as_dropped, launches_to_prove, split_rows
from tuner.pipeline.rig import Rig
from tuner.plan import Note, Plan
from tuner.request import Machine
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.storage.records import RESULT, Row
from tuner.storage.store import Store
from tuner.validation.points import points_to_verify
from tuner.validation.prune import prune
from tuner.validation.verify import put_on_trial, verify


@dataclass(frozen=True)
class Verification:
    source: Source
    rows: Sequence[Row]
    findings: list[Note]


def reverify(run: Run, machine: Machine, drop: bool, clock: Clock) -> Verification:
    """Try the folder's files again. With `drop`, export them anew less what is not borne out."""
    whole, (run, rig) = run, _as_far_as_the_nodes_go(run, machine, drop)
    folder, library, setup, plan = run.folder, run.library, run.setup, run.result.plan
    edited = [] if drop else restore(whole)
    if errors := [(name, e) for name in edited for e in run.export.errors_in(folder / name)]:
        return Verification(rig.site.source, [], errors)
    collectives = list(dict.fromkeys(row.collective for row in run.result.rows))
    points = points_to_verify(setup, plan, collectives, elsewhere=True)
    has_fallbacks = plan.in_files != plan.rules
    clock.reserve(
        run.result.attempt.launch_s, launches_to_prove(library, setup.layouts, has_fallbacks)
    )

    def under(tried: Plan) -> AbstractContextManager[Evaluator]:
        return rig.under_files(plan, folder) if tried == plan and not drop else rig.under(tried)

    home = folder.parent if run.is_replaced else folder
    with Store.write(home) as store, rig.baseline() as baseline:
        until_s = clock.begin(Step.CONFORM, "export")
        conforming, wrong = rig.conforming(plan, collectives, clock, until_s)
        # Samples from another place or day are no part of the run's own record.
        bench, series = Bench(baseline, Store(), clock), f"verify again {secrets.token_hex(4)}"
        means = (points, bench, under, library.reaches, series, clock.begin(Step.VERIFY, "export"))
        if not drop:
            trial = put_on_trial(plan, *means)
            rows, _ = split_rows(setup, plan, list(trial.ratios), collectives)
            return Verification(rig.site.source, rows, wrong + prune(plan, trial)[1])
        plan, timed, pruned = verify(conforming, *means)
        rows, others = split_rows(setup, plan, timed, collectives)
        if not rows:
            raise TunerError("nothing could be timed within the budget", "give a longer --budget")
        keep_earlier_export(replace(whole, store=store))
        notes = (*run.result.notes, *as_dropped(wrong + pruned))
        store.add(RESULT, replace(run.result, plan=plan, rows=rows, other_rows=others, notes=notes))
        deliver(folder, store, type(library))
        return Verification(rig.site.source, rows, wrong + pruned)


def _as_far_as_the_nodes_go(run: Run, machine: Machine, drop: bool) -> tuple[Run, Rig]:
    """Leave out the extensions where the nodes are too few, or a new result will end them."""
    if run.extensions and not drop:
        try:
            return run, _rig_for(run, machine, drop)
        except TunerError as error:
            log.info(f"The extensions are not verified: {error}.")
    return run.searched, _rig_for(run.searched, machine, drop)


def _rig_for(run: Run, machine: Machine, drop: bool) -> Rig:
    folder, setup = run.folder, run.setup
    if drop and run.is_replaced:
        raise TunerError(f"{folder} keeps a replaced export as it was; leave out --drop")
    if not run.library.mpi:
        raise TunerError(
            f"{folder} tuned {setup.environment['library']}, which is verified only by its "
            "search; tuner export prints its file"
        )
    site = site_to_verify_on(setup, run.library.mpi, machine, folder)
    if drop and site.source != setup.source:
        raise TunerError(
            f"{site.source} times cannot amend a run of {setup.source} ones; "
            "search here, with another --out"
        )
    return Rig(run.library, site, folder)
