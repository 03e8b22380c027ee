"""Verifying a finished run again, as its files now lie and on the nodes at hand."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks.evaluators.interface import Source
from topology.errors import TunerError
from tuner.export.restore import restore
from tuner.pipeline.deliver import deliver, keep_earlier_export
from tuner.pipeline.progress import Progress
from tuner.pipeline.trials import split_rows, verified, with_side_effects
from tuner.plan import Note
from tuner.request import Machine, default_budget_s
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.storage.records import RESULT, Row
from tuner.storage.store import Store
from tuner.validation.points import points_to_verify
from tuner.validation.prune import as_dropped, prune, still_open
from tuner.validation.verify import compare

_VERIFY_SHARE = 0.75


@dataclass(frozen=True)
class Verification:
    source: Source
    rows: Sequence[Row]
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
    points = points_to_verify(setup, plan, collectives, elsewhere=True)
    until_s = budget_s or _VERIFY_SHARE * default_budget_s(len(collectives), setup.shapes)
    progress.expect(until_s)
    progress.on_phase("verify")
    series = f"verify again {secrets.token_hex(4)}"
    home = folder.parent if run.is_replaced else folder
    with Store.write(home) as store, runner.baseline() as baseline:
        conforming, wrong = runner.conforming(plan)
        # Samples from another place or day are no part of the run's own record.
        bench = Bench(baseline, Store(), calls_are_cheap=True)
        if not drop:
            tuned = runner.under(plan, folder)
            trial = compare(bench, tuned, plan, points, series, until_s, still_open)
            _, findings = prune(plan, with_side_effects(runner, plan, trial))
            rows, _ = split_rows(setup, list(trial.rows), collectives)
            return Verification(runner.source, rows, wrong + findings)
        plan, timed, pruned = verified(runner, conforming, points, folder, bench, series, until_s)
        rows, others = split_rows(setup, timed, collectives)
        if not rows:
            raise TunerError("nothing could be timed within the budget", "give a longer --budget")
        keep_earlier_export(replace(run, store=store))
        notes = (*run.result.notes, *as_dropped(wrong + pruned))
        store.add(RESULT, replace(run.result, plan=plan, rows=rows, other_rows=others, notes=notes))
        deliver(folder, store, type(library))
        return Verification(runner.source, rows, wrong + pruned)
