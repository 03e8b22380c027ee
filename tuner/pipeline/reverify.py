"""Verifying a finished run again, as its files now lie and on the nodes at hand."""

import secrets
from dataclasses import dataclass, replace

from benchmarks.evaluators.interface import Source
from topology.errors import TunerError
from tuner.export.restore import restore
from tuner.pipeline.attempt import Progress
from tuner.pipeline.deliver import deliver, keep_earlier_export
from tuner.pipeline.trials import verified, with_side_effects
from tuner.plan import Note
from tuner.request import DEFAULT_BUDGET_S, Machine
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.storage.records import RESULT, Row
from tuner.storage.store import Store
from tuner.validation.prune import as_dropped, prune
from tuner.validation.verify import compare, points_to_verify

_VERIFY_SHARE = 0.3


@dataclass(frozen=True)
class Verification:
    source: Source
    rows: list[Row]
    findings: list[Note]


def reverify(
    run: Run, machine: Machine, budget_s: float | None, drop: bool, progress: Progress
) -> Verification:
    """With `drop`, the files are exported again from the store, less what is not borne out."""
    folder, library, setup, plan = run.folder, run.library, run.setup, run.result.plan
    if drop and run.is_replaced:
        raise TunerError(f"{folder} keeps a replaced export as it was; leave out --drop")
    runner = library.runner(machine, folder)
    if drop and runner.source != setup.source:
        raise TunerError(
            f"{runner.source} times cannot amend a run of {setup.source} ones; "
            "search here, with another --out"
        )
    edited = [] if drop else restore(run)
    if errors := [(name, error) for name in edited for error in library.errors_in(folder / name)]:
        return Verification(runner.source, [], errors)
    collectives = list(dict.fromkeys(row.collective for row in run.result.rows))
    points = points_to_verify(setup, plan, collectives)
    searches = len(collectives) * len(setup.shapes)
    progress.budget_s = until_s = budget_s or _VERIFY_SHARE * DEFAULT_BUDGET_S * searches
    progress.on_phase("verify")
    series = f"verify again {secrets.token_hex(4)}"
    home = folder.parent if run.is_replaced else folder
    with Store.write(home) as store, runner.baseline() as baseline:
        # Samples from another place or day are no part of the run's own record.
        bench = Bench(baseline, Store(), on_progress=progress.on_time, calls_are_cheap=True)
        conforming, wrong = runner.conforming(plan)
        if not drop:
            trial = compare(bench, runner.under(plan, folder), plan, points, series, until_s)
            _, findings = prune(plan, with_side_effects(runner, plan, trial))
            return Verification(runner.source, list(trial.rows), wrong + findings)
        plan, rows, pruned = verified(runner, conforming, points, folder, bench, series, until_s)
        keep_earlier_export(replace(run, store=store))
        notes = (*run.result.notes, *as_dropped(wrong + pruned))
        store.add(RESULT, replace(run.result, plan=plan, rows=tuple(rows), notes=notes))
        deliver(folder, store, type(library))
        return Verification(runner.source, rows, wrong + pruned)
