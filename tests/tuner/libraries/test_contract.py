"""What the pipeline relies on, asked of every library."""

import math
import os
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import pytest

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES, takes_one_choice
from algorithms.compositions import COMPOSITIONS
from algorithms.openmpi.catalog import TUNED
from benchmarks.evaluators.interface import Sample
from benchmarks.launch.commands import source_script
from benchmarks.launch.local_ranks import LOOPBACK, napping_ranks
from tests.support import loading_openmpi
from tests.tuner.libraries.nccl.support import standin_allocation
from topology.placement import Shape
from tuner.clock import Clock
from tuner.export.publish import exported
from tuner.libraries import LIBRARIES
from tuner.libraries.generic import GenericMpi
from tuner.libraries.mpich.library import Mpich
from tuner.libraries.nccl.library import Nccl
from tuner.libraries.openmpi.library import OpenMpi
from tuner.library import ENV_SCRIPT, NextJob
from tuner.pipeline.rig import Rig
from tuner.plan import Plan
from tuner.request import Machine, Policy, Request
from tuner.search.bench import Bench
from tuner.search.problem import Cell
from tuner.search.rules import rules_from
from tuner.storage.records import SETUP, Attempt, Goal, Result
from tuner.storage.store import Store

DEFAULT = Candidate("allreduce")
# For each library: the environment and the machine on which it can be surveyed.
SITES = {
    Mpich: lambda folder: ({}, Machine("emulated")),
    OpenMpi: lambda folder: (loading_openmpi(), Machine("emulated")),
    GenericMpi: lambda folder: (napping_ranks() | LOOPBACK, Machine("mpi")),
    Nccl: lambda folder: (standin_allocation(folder), Machine(profile=folder / "gpu.toml")),
}
MODELLED = {Mpich: COLLECTIVES, OpenMpi: sorted(TUNED.keys() & COLLECTIVES.keys())}
_EACH = [pytest.param(each, marks=[pytest.mark.slow] * (each is OpenMpi)) for each in LIBRARIES]


@pytest.fixture(scope="module", params=_EACH, ids=lambda library: library.__name__)
def surveyed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    environment, machine = SITES[request.param](folder)
    asked = Request(("allreduce",), (Shape(2, 2),), (32,), 60, folder, machine=machine)
    if request.param is GenericMpi:  # which cannot be emulated
        unknown = request.getfixturevalue("library").as_generic()
        asked = replace(
            asked, shapes=(Shape(1, 2),), policy=Policy(selector=True), installed=unknown
        )
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        store = stack.enter_context(Store.write(folder))
        rig = Rig(*request.param.survey(asked, lambda: store), folder)
        bench = Bench(stack.enter_context(rig.baseline()), Store(), Clock())
        yield rig, bench, folder, Goal(asked.collectives, asked.policy, 60, 0)


@pytest.fixture
def cell(surveyed):
    setup = surveyed[0].library.setup
    return Cell(*setup.shapes, *setup.sizes)


@pytest.fixture
def plan(surveyed, cell):
    rig = surveyed[0]
    for rival in rig.library.candidates("allreduce", cell, Policy()):
        if rival.algorithm in ("ring", "basic_linear"):
            return Plan(rules_from({cell: rival}))
    ours = rig.own_space("allreduce", cell.shape).candidates(cell.size_bytes)[0]
    return Plan(rules_from({cell: ours}, Delivery.PRELOAD))


def test_the_store_names_this_library_and_no_other(surveyed):
    rig, _, folder, _ = surveyed
    store = Store.read(folder)
    found = [library.stored_in(store, store.last(SETUP)) for library in LIBRARIES]
    assert list(filter(None, found)) == [rig.library]


def test_files_can_choose_the_default_and_the_model_tells_candidates_apart(surveyed, cell):
    rig, *_, goal = surveyed
    library = rig.library
    assert library.candidates("allreduce", cell, goal.policy)[DEFAULT] is Delivery.FILE
    assert bool(rig.predict_us) == bool(library.mpi)
    for name in MODELLED.get(type(library), ["allreduce"] if library.mpi else []):
        call = replace(cell, size_bytes=cell.size_bytes * bool(COLLECTIVES[name].size_key))
        offered = library.candidates(name, call, goal.policy)
        times_us = {rig.predict_us(call.point(candidate)) for candidate in offered}
        assert all(0 < time_us < math.inf for time_us in times_us), name
        # A single choice for all sizes is offered also where it only spells the default.
        assert len(times_us) > 1 or len(offered) == 1 or takes_one_choice(name), name


def test_the_default_and_a_rival_are_timed(surveyed, cell, plan):
    rig, bench, *_ = surveyed
    assert DEFAULT in rig.library.candidates("allreduce", cell, Policy())
    points = [cell.point(DEFAULT), cell.point(plan.rules[0].candidate)]
    bench.measure(dict.fromkeys(points, 1))
    assert all(bench.samples()[point][0].time_us > 0 for point in points)


def test_an_export_is_followed_conforms_and_can_be_timed(surveyed, cell, plan):
    rig, bench, *_ = surveyed
    bench.evaluator.close()
    assert rig.conforming(plan, ["allreduce"], bench.clock, math.inf) == (plan, [])
    with rig.under(plan) as tuned:
        outcomes = list(tuned.measure([cell.point(DEFAULT)]))
    assert outcomes and all(isinstance(outcome, Sample) for outcome in outcomes)


def test_every_composition_is_predicted_and_timed_and_one_conforms(surveyed, cell):
    rig, bench, *_ = surveyed
    if not rig.library.mpi:
        pytest.skip("only an MPI library has the selector")
    points = [cell.point(Candidate(name, c)) for name in COMPOSITIONS for c in COMPOSITIONS[name]]
    bench.measure(dict.fromkeys(points, 1))
    assert all(0 < rig.predict_us(point) < math.inf and bench.samples()[point] for point in points)
    bench.evaluator.close()
    plan = Plan(rules_from({cell: points[0].candidate}, Delivery.PRELOAD))
    assert rig.conforming(plan, ["allreduce"], bench.clock, math.inf) == (plan, [])


def test_a_job_is_pointed_at_a_tuning_file_that_holds_the_rule(surveyed, plan):
    rig, _, folder, goal = surveyed
    library, result = rig.library, Result(Attempt(1, goal, 0), plan, (), (), True, 0)
    with exported(library, plan, folder) as scratch:
        assert {path.name for path in scratch.iterdir()} <= set(library.exported_names)
        assert (
            str(scratch / library.tuning_file) in source_script(scratch / ENV_SCRIPT, {}).values()
        )
        settings = library.job_settings(
            result, scratch, NextJob([node.name for node in library.setup.nodes])
        )
        assert str(scratch / library.tuning_file) in settings.variables.values()
    texts = (library.export(each, folder).texts[library.tuning_file] for each in (plan, Plan()))
    assert len(set(texts)) == 2
    assert library.without_known_faults(plan) == (plan, [])
