"""Run folders for tests: the setup of a real library, with a plan that the test chooses."""

import os

from benchmarks.evaluators.interface import Source
from benchmarks.launch.shell import source_script
from tests.safety.support import placement_of
from topology.example import EXAMPLE_NETWORK
from tuner.libraries.mpich.export import export
from tuner.request import Machine, Policy
from tuner.run import RESULT, SETUP, Attempt, Goal, MpichSetup, Result, Run, Setup
from tuner.storage.store import Store
from tuning_json.mpich.builtin import read_builtin


def exported_run(library, shape, plan, folder, source="measured"):
    trees = read_builtin(library.path)
    mpich = MpichSetup(library, trees, trees, Machine(), EXAMPLE_NETWORK, EXAMPLE_NETWORK)
    setup = Setup(Source(source), {}, (shape,), (8, 1 << 20), placement_of(shape).nodes, mpich)
    attempt = Attempt(1, Goal(("bcast",), Policy(), 90, 0), 0)
    with Store.write(folder) as store:
        store.add(SETUP, setup)
        store.add(RESULT, Result(attempt, plan, (), (), True, 0))
    export(setup, plan, folder)
    return Run.open(folder)


def variables_after(script, **inherited):
    """What sourcing this script sets."""
    before = {"PATH": os.environ["PATH"]} | inherited
    after = source_script(script, before)
    return {name: after[name] for name in after if name.startswith(("MPI", "LD_"))}
