"""The flow of one extension, from a finished run to the rules of a further layout."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.libraries import build_of
from topology.errors import TunerError
from topology.files import scratch_folder
from topology.model import Node
from topology.placement import Shape
from tuner.clock import EXTENDING_BUDGET_S, Clock
from tuner.cluster.site import Site, open_site
from tuner.export.publish import edited_files, restore
from tuner.extend.contest import Contest
from tuner.extend.folder import Covered, locked
from tuner.extend.heat import race_all
from tuner.extend.merge import add_to_folder, fitting_plan
from tuner.extend.problem import with_unseen_levels
from tuner.extend.proof import proven
from tuner.libraries import open_run
from tuner.messages import log
from tuner.mpi.job_env import locate_as_the_run_did
from tuner.pipeline.deliver import write_summary
from tuner.pipeline.rig import Rig
from tuner.report.summary import summary_of
from tuner.request import BACKENDS, Machine
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.storage.records import Extension
from tuner.storage.store import Store
from tuner.workload.scope import loading


def extension_of(run: Run, rig: Rig, clock: Clock, may_lengthen: bool) -> Extension:
    """Shortlist, race, and prove the winners. `rig` has the job's layout alone."""
    [shape], asked_s = rig.library.setup.shapes, clock.budget_s
    with rig.baseline() as evaluator:
        bench = Bench(evaluator, Store(), clock)
        contests = Contest.all_of(run, rig, evaluator.launch_key, clock)
        heat = race_all(contests, bench, may_lengthen)
        bench.close()
        plan, rows, notes = proven(fitting_plan(run, rig, heat), run.result.plan, heat, rig, bench)
    for subject, text in (*heat.notes, *notes):
        log.info(f"{subject}: {text}")
    is_late = any(" in time" in text for _, text in notes)
    if is_late and not plan.rules:
        raise TunerError("the time ran out before any gain was proven", "give a longer --budget")
    nodes = rig.library.setup.nodes
    return Extension(shape, nodes, plan, rows, heat.samples, asked_s, is_late or heat.is_partial)


def extend_folder(
    folder: Path, shape: Shape, machine: Machine, budget_s: float | None, clock: Clock
) -> Run | None:
    """Return the extended run, or None if it covers the layout already.

    It measures beside any other jobs, in a place of its own, and only then waits for the folder.
    """
    with locked(folder):
        run = open_run(folder)
        edited = edited_files(run)
        if Covered(summary_of(run)).includes(shape, budget_s):  # since its summary was read
            restore(run)
            write_summary(run)
            return None
    if edited:
        raise TunerError(f"an extension would undo the edits of {', '.join(edited)}")
    if run.is_replaced:
        raise TunerError(f"{folder} keeps a replaced export as it was")
    (run.folder / "jobs").mkdir(exist_ok=True)
    with (
        clock.running(budget_s or EXTENDING_BUDGET_S),
        loading(run.library_path),
        scratch_folder(run.folder / "jobs") as scratch,
    ):
        site = site_for(run, shape, machine)
        if site.allocation and site.allocation.ends_at:
            clock.spare_the_job(site.allocation.ends_at - time.time())
        setup = replace(run.setup, shapes=(shape,), nodes=site.nodes)
        rig = Rig(replace(run.library, setup=setup, mpi=with_unseen_levels(run)), site, scratch)
        extension = extension_of(run, rig, clock, may_lengthen=not budget_s)
        return add_to_folder(run, extension, site, clock)


def site_for(run: Run, shape: Shape, given: Machine) -> Site:
    """Open the job's site, with the run's library and options. It takes no launch of its own."""
    if not (mpi := run.library.mpi):
        raise TunerError(f"only the tuning of an MPI library extends, and {run.folder} is not one")
    stored, setup, tuned = mpi.machine, run.setup, mpi.installed
    if setup.source.launches and build_of(tuned.path) != tuned.build:
        raise TunerError(f"{tuned} at {tuned.path} has changed since the search", "tune it again")
    machine = replace(
        stored,
        backend=next(name for name, source in BACKENDS.items() if source is setup.source),
        hosts=given.hosts,
        launcher=given.launcher or stored.launcher,
        profile=given.profile or stored.profile,
        topology=given.topology or (None if setup.source.is_real else stored.topology),
    )
    site = open_site(machine, [shape], library=tuned)
    if site.nodes:
        return site
    nodes = locate_as_the_run_did(setup, mpi, site.hosts)
    return replace(site, nodes=tuple(nodes) or _guessed(site.hosts, setup.nodes))


def _guessed(hosts: Sequence[str], known: Sequence[Node]) -> tuple[Node, ...]:
    """Put the hosts that the run has not met under one further switch."""
    log.info("No --topology: the switches of the job's nodes are unknown, and taken to be one.")
    places, switch = {node.name: node for node in known}, max(node.switch for node in known) + 1
    return tuple(places.get(host) or Node(host, known[0].group, switch) for host in hosts)
