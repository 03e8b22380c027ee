"""Verifying a finished run again, as its files now lie and on the nodes at hand."""

import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.evaluators.interface import Source
from benchmarks.launch.slurm.allocation import current_allocation
from topology.errors import TunerError
from topology.files import read_text
from topology.model import Topology
from tuner.cluster.site import Site, open_site
from tuner.libraries.mpich.overlaps import baseline_evaluator, trials, with_side_effects
from tuner.libraries.mpich.script import ENV_SCRIPT, LAYER_FILES
from tuner.libraries.mpich.survey import located
from tuner.messages import log
from tuner.pipeline.attempt import Progress
from tuner.pipeline.deliver import deliver, keep_earlier_export, mpich_files, restore
from tuner.request import DEFAULT_BUDGET_S, Machine
from tuner.run import RESULT, Row, Run
from tuner.search.bench import Bench
from tuner.storage.store import Store
from tuner.validation.conformance import conforming
from tuner.validation.prune import Note, as_dropped, prune, verify_and_prune
from tuner.validation.verify import compare, points_to_verify
from tuning_json.mpich.lint import lint_file

_VERIFY_SHARE = 0.3


@dataclass(frozen=True)
class Verification:
    source: Source
    rows: list[Row]
    findings: list[Note]


def reverify(
    folder: Path, machine: Machine, budget_s: float | None, drop: bool, progress: Progress
) -> Verification:
    """With `drop`, the files are exported again from the store, less what is not borne out."""
    run = Run.open(folder)
    setup, plan = run.setup, run.result.plan
    if drop and run.is_replaced:
        raise TunerError(f"{folder} keeps a replaced export as it was; leave out --drop")
    site = _site_for(run, machine)
    faults = [] if drop else _faults_in_files(run)
    collectives = list(dict.fromkeys(row.collective for row in run.result.rows))
    points = points_to_verify(setup, plan, collectives)
    searches = len(collectives) * len(setup.shapes)
    progress.budget_s = budget_s or _VERIFY_SHARE * DEFAULT_BUDGET_S * searches
    progress.on_phase("verify")
    stage = f"verify again {secrets.token_hex(4)}"
    home = run.folder.parent if run.is_replaced else folder
    with Store.write(home) as store, baseline_evaluator(site, setup, run.folder) as baseline:
        # Samples from another place or day are no part of the run's own record.
        bench = Bench(baseline, Store(), on_progress=progress.on_time, calls_are_cheap=True)
        if not drop:
            if faults:
                return Verification(site.source, [], faults)
            _, wrong = conforming(site, setup, run.folder, plan)
            tuned = site.evaluator(run.folder, run.folder / ENV_SCRIPT)
            trial = compare(bench, tuned, plan, points, stage, progress.budget_s)
            _, findings = prune(plan, with_side_effects(setup, plan, trial))
            return Verification(site.source, list(trial.rows), wrong + findings)
        if site.source != setup.source:
            raise TunerError(
                f"{site.source} times cannot amend a run of {setup.source} ones; "
                "search here, with another --out"
            )
        on_trial = trials(site, setup, run.folder, bench, stage, progress.budget_s)
        plan, wrong = conforming(site, setup, run.folder, plan)
        plan, rows, pruned = verify_and_prune(plan, points, on_trial)
        notes = wrong + pruned
        keep_earlier_export(run.folder, store, mpich_files)
        all_notes = (*run.result.notes, *as_dropped(notes))
        store.add(RESULT, replace(run.result, plan=plan, rows=tuple(rows), notes=all_notes))
        deliver(Run.open(folder, store))
        return Verification(site.source, rows, notes)


def _site_for(run: Run, given: Machine) -> Site:
    """As the run was made, except where the command or a new allocation says otherwise."""
    stored, setup = run.mpich.machine, run.setup
    if given.backend == "model":
        raise TunerError("the model verifies nothing; choose --backend mpi or emulated")
    is_elsewhere = given.backend or given.hosts or given.launcher or current_allocation(os.environ)
    backend = {"measured": "mpi", "emulated": "emulated"}.get(setup.source)
    machine = Machine(
        given.backend if is_elsewhere else backend,
        given.hosts if is_elsewhere else stored.hosts,
        given.launcher or stored.launcher,
        given.profile or stored.profile,
        given.topology or (stored.topology if setup.source == "measured" else None),
        stored.thread_level,
    )
    imagined = Topology(setup.nodes, run.mpich.described_network)
    site = located(open_site(machine, setup.shapes, imagined=imagined), setup, run.folder)
    if site.library.build != run.mpich.library.build:
        log.warning(f"the run tuned another build of MPICH than {site.library.path}")
    return site


def _faults_in_files(run: Run) -> list[Note]:
    """What would keep a launch from trying the folder's rules at all."""
    faults = []
    for name, text in restore(run, mpich_files).items():
        if name in LAYER_FILES.values() and read_text(run.folder / name) != text:
            _, findings = lint_file(run.folder / name, run.mpich.library.version)
            faults += [(name, finding.problem) for finding in findings if finding.is_error]
    return faults
