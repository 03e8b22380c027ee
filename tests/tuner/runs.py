"""Run folders for tests: the setup of a real library, with a plan that the test chooses."""

import os
from dataclasses import replace

from benchmarks.evaluators.interface import Source
from benchmarks.launch.commands import source_script
from tests.safety.support import placement_of
from topology.example import EXAMPLE_NETWORK
from tuner.export.publish import publish
from tuner.libraries import open_run
from tuner.libraries.mpich.library import Mpich
from tuner.request import Machine, Policy
from tuner.storage.records import (
    MPICH_SETUP,
    RESULT,
    SETUP,
    Attempt,
    Goal,
    MpichSetup,
    Result,
    Setup,
)
from tuner.storage.store import Store
from tuning_json.mpich.builtin import read_builtin


def mpich_on(library, shape, source="measured", nodes=None, sizes=(8, 1 << 20)):
    trees = read_builtin(library.path)
    mpich = MpichSetup(library, Machine(), EXAMPLE_NETWORK, EXAMPLE_NETWORK, trees, trees)
    return Mpich(
        Setup(Source(source), {}, (shape,), sizes, nodes or placement_of(shape).nodes), mpich
    )


def export(library, plan, folder):
    publish(library, plan, folder)


def exported_run(library, shape, plan, folder, source="measured", rows=(), smaller=()):
    tuned = mpich_on(library, shape, source)
    tuned = replace(tuned, setup=replace(tuned.setup, shapes=(*smaller, shape)))
    attempt = Attempt(1, Goal(("bcast",), Policy(), 90, 0), 0)
    with Store.write(folder) as store:
        store.add(MPICH_SETUP, tuned.mpi)
        store.add(SETUP, tuned.setup)
        store.add(RESULT, Result(attempt, plan, rows, (), True, 0))
    run = open_run(folder)
    export(run.library, plan, folder)
    return run


def variables_after(script, **inherited):
    """Return what sourcing this script sets."""
    before = {"PATH": os.environ["PATH"]} | inherited
    after = source_script(script, before)
    return {name: after[name] for name in after if name.startswith(("MPI", "LD_"))}
