"""The catalogue, the schedules and the export, held to a real Open MPI."""

import json
import math
import os
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.openmpi.catalog import FANOUT, FLAT_TUNED, HAN_SIMPLE, SEGSIZE, TUNED
from algorithms.openmpi.faults import COUNTS_ELEMENTS, ONLY_FOR_TWO_RANKS, REORDERS, fault_of
from algorithms.openmpi.schedules import schedule_of
from algorithms.openmpi.variables import READ_AT_START
from benchmarks.conformance.cases import Case
from benchmarks.conformance.driver import first_fault
from benchmarks.evaluators.interface import Point
from benchmarks.launch.commands import run_command
from benchmarks.openmpi.messages import CountedCall, messages_of
from benchmarks.openmpi.parameters import Parameters
from benchmarks.preload.selector import build_selector
from benchmarks.worker.conformance.data import ORDERED
from tests.programs import HERE
from tests.safety.support import selector_plan
from tests.support import loading_openmpi, tuner
from topology.placement import Shape
from tuner.clock import Clock
from tuner.cluster.site import open_site
from tuner.libraries.openmpi import export
from tuner.libraries.openmpi.library import OpenMpi
from tuner.libraries.openmpi.reach import counted_on
from tuner.libraries.openmpi.survey import as_configured
from tuner.pipeline.rig import Rig
from tuner.plan import Plan
from tuner.request import Machine
from tuner.storage.records import OpenMpiBase, OpenMpiSetup, Setup
from tuning_json.table import Rule

pytestmark = pytest.mark.slow
SETTINGS = {FANOUT: 3, SEGSIZE: 1024}
# The root sends one element of 4,000 integers, and the others receive 4,000 elements.
MIXED_DATATYPES = """
from array import array
from mpi4py import MPI
world, data = MPI.COMM_WORLD, array("i", range(4000))
buffer = array("i", [0] * 4000) if world.rank else data
world.Bcast(buffer if world.rank else [buffer, 1, MPI.INT.Create_contiguous(4000).Commit()])
assert buffer == data
"""
# mpi4py makes these by their large-count forms, which the recorder has and Open MPI has not.
WITH_ARRAYS_OF_COUNTS = """
from mpi4py import MPI
world = MPI.COMM_WORLD
own, every = bytes([world.rank] * 2), bytes([0, 0, 1, 1, 2, 2, 3, 3])
ring = world.Create_cart([4], [True])
beside = bytes((world.rank + step) % 4 for step in (-1, -1, 1, 1))
world.Bcast(bytearray(100))
for call, given, right in [
    (world.Alltoallv, own * 4, every),
    (world.Allgatherv, own, every),
    (world.Gather, own, None if world.rank else every),
    (world.Gatherv, own, None if world.rank else every),
    (world.Scatter, every, own),
    (world.Scatterv, every, own),
    (ring.Neighbor_alltoallv, own * 2, beside),
    (ring.Neighbor_allgatherv, own, beside),
]:
    call(given, found := right and bytearray(len(right)))
    assert found == right, call
"""


@pytest.fixture(scope="module")
def site():
    with patch.dict(os.environ, loading_openmpi()):
        return open_site(Machine("emulated"), [Shape(8)])


def one_of_each(collective, version):
    for algorithm in TUNED[collective].algorithms:
        if algorithm.since <= version and algorithm.name != ONLY_FOR_TWO_RANKS:
            params = {name: SETTINGS[name] for name in algorithm.parameters}
            yield Candidate.of(collective, algorithm.name, **params)


def launches(site, shape, variables=None):
    return partial(site.launch, shape, variables or {}, is_timed=False)


def as_variables(site, candidate):
    return {f"OMPI_MCA_{n}": str(v) for n, v in site.library.forcing(candidate).switched.items()}


def rig_on(site, shape, folder, **base):
    setup = Setup(site.source, {}, (shape,), (8, 40_000), site.nodes)
    openmpi = OpenMpiSetup(site.library, Machine(), site.network, site.network, OpenMpiBase(base))
    return Rig(OpenMpi(setup, openmpi), site, folder)


def counted(rig, *launch):
    return counted_on(rig.library, rig.site, rig.folder, *launch)


def checked(rig, plan):
    return rig.conforming(plan, (), Clock(), math.inf)


def rule_on(shape, candidate, min_bytes=1, max_bytes=40_000):
    return Rule(candidate, shape.nodes, shape.nodes, shape.ppn, min_bytes, max_bytes)


@pytest.mark.parametrize(("ranks", "root"), [(7, 3), (8, 0)])
def test_schedules_send_the_real_bytes_between_each_pair(site, ranks, root):
    shape, library = Shape(ranks), site.library
    calls = [
        (candidate, size_bytes * bool(COLLECTIVES[name].size_key))
        for name in sorted(TUNED.keys() & COLLECTIVES.keys() - set(READ_AT_START))
        for candidate in (Candidate(name), *one_of_each(name, library.version))
        for size_bytes in (4, 32, 26_880)
    ]
    roots = {name: root * called.is_rooted for name, called in COLLECTIVES.items()}
    asked = [
        CountedCall(c.collective, size, library.forcing(c).switched, roots[c.collective])
        for c, size in calls
    ]
    wrong = {}
    for call, real in zip(
        calls, messages_of(launches(site, shape), ranks, "single", asked), strict=True
    ):
        planned = Counter()
        for step in schedule_of(shape, False, *call, root):
            for source, target, _, size in (m for batch in step.batches() for m in batch.messages):
                planned[source, target] += size
        sent = Counter({pair: size for pair, (_, size) in real.items() if len(set(pair)) > 1})
        # The default allgather of later releases first has its ranks agree on one integer.
        slack = 4 * (call[0] == Candidate("allgather"))
        if planned - sent or max((sent - planned).values(), default=0) > slack:
            name = f"{call[0].collective} {call[0]}, {call[1]} bytes"
            wrong[name] = f"unplanned {dict(sent - planned)}, unsent {dict(planned - sent)}"
    assert not wrong, json.dumps(wrong, indent=1)


def test_an_export_runs_within_its_fences_and_nowhere_else(site, tmp_path):
    shape, chain = Shape(5), Candidate.of("bcast", "chain", fanout=2, segsize=0)
    bruck = Candidate("alltoall", "modified_bruck")
    plan = Plan((rule_on(shape, chain, 100, 400), rule_on(shape, bruck, 100, 400)))
    count = partial(counted, rig_on(site, shape, tmp_path))
    calls = [CountedCall(c.collective, n) for c in (chain, bruck) for n in (96, 100, 400, 404)]
    for ranks, changed in [(4, [False] * 4), (5, [False, True, True, False]), (6, [False] * 4)]:
        tuned, default = (count(Shape(ranks), each, calls, {}) for each in (plan, Plan()))
        assert [a != b for a, b in zip(tuned, default, strict=True)] == 2 * changed


def test_message_counts_prove_each_component_and_catch_an_ignored_file(site, tmp_path):
    shape = Shape(3, 2)
    chosen = [
        Candidate("allreduce", "nonoverlapping"),
        Candidate.of("bcast", "pipeline", segsize=0),
        Candidate("alltoall", "modified_bruck"),
        Candidate("allgatherv", "ring"),
    ]
    if site.library.han_outranks_tuned:
        chosen += [Candidate("reduce", HAN_SIMPLE), Candidate("allgather", FLAT_TUNED)]
    plan = Plan(tuple(rule_on(shape, candidate, 1, 200_000) for candidate in chosen))
    rig = rig_on(site, shape, tmp_path)
    assert checked(rig, plan) == (plan, [])
    with patch.object(export, "file_variables", lambda component, path: {}):
        left, notes = checked(rig, plan)
    assert left == Plan()
    assert ["does not take effect" in text for _, text in notes] == [True] * len(chosen)


def test_a_sites_rules_hold_for_the_default_and_yield_to_a_candidate(site, tmp_path):
    shape, ours = Shape(3, 2), Candidate.of("bcast", "pipeline", segsize=0)
    base = {"tuned": "1\n7 1\n1 1\n0 3 0 400\n"}  # a pipeline of 400-byte segments
    if site.library.han_outranks_tuned:
        base["han"] = "1\nbcast 1 global_communicator 1\n1 2\n0 han @simple\n4000 tuned\n"
    parameters = Parameters.of(site.library.path, site.environment)
    library = as_configured(site.library, parameters, OpenMpiBase(base))
    rig = rig_on(replace(site, library=library), shape, tmp_path, **base)
    plan = Plan((rule_on(shape, ours, 100, 400),))

    def chain(messages, size_bytes):
        return {(rank, rank + 1): (messages, size_bytes) for rank in range(5)}

    calls = [CountedCall("bcast", size_bytes) for size_bytes in (400, 4000)]
    assert counted(rig, shape, plan, calls, {}) == [chain(1, 400), chain(10, 4000)]
    forcing = library.forcing(ours)
    calls = [replace(call, cvars=forcing.switched) for call in calls]
    assert counted(rig, shape, Plan(), calls, forcing.startup) == [chain(1, 400), chain(1, 4000)]
    with rig.baseline() as evaluator:
        points = [Point(shape, candidate, 400) for candidate in (ours, Candidate("bcast"))]
        forced, default = ({sample.launch for sample in evaluator.measure([p])} for p in points)
    assert len(forced | default) == 2


def test_what_is_not_known_to_reorder_keeps_the_order(site):
    shape, version = Shape(5), site.library.version
    names = ("allreduce", "reduce", "reduce_scatter")
    rules = {name: list(one_of_each(name, version)) for name in names}
    safe = [c for name in names for c in rules[name] if fault_of(c) is not REORDERS]
    for candidate in (Candidate("allreduce", "rabenseifner"), *safe[-3:], rules["reduce"][1]):
        cases = [Case(candidate.collective, ORDERED, 1000, root=2)]
        fault = first_fault(
            launches(site, shape, as_variables(site, candidate)), 5, "single", cases
        )
        assert bool(fault) == (fault_of(candidate) is REORDERS), candidate


@pytest.mark.parametrize("segsize", [0, 1024])
def test_only_a_segmented_bcast_needs_one_datatype(site, segsize):
    candidate = Candidate.of("bcast", "binomial", segsize=segsize)
    with launches(site, Shape(3), as_variables(site, candidate))() as launch:
        words = [*launch.command, sys.executable, "-c", MIXED_DATATYPES]
        job = run_command(words, launch.environment | {"MPI4PY_RC_ERRORS": "fatal"}, 20)
    assert bool(job.failure) == (fault_of(candidate) is COUNTS_ELEMENTS)


def test_the_doctor_sees_whether_a_file_is_followed(site, tmp_path):
    with launches(site, Shape(1, 2))() as launch:
        check = partial(site.library.honours_tuning_file, site.launcher, (), folder=tmp_path)
        assert check(launch.environment)
        assert not check(launch.environment | {"OMPI_MCA_coll": "^tuned"})


def test_a_whole_search_gives_a_folder_that_the_commands_read(tmp_path):
    run = partial(tuner, env=loading_openmpi(), cwd=tmp_path)
    scope = ("--coll", "bcast", "--nodes", "8:12", "--sizes", "8,1M", "--backend", "model")
    assert run("search", *scope, "--assume-same-datatype").returncode == 0
    assert "--assume-same-datatype" in run("export", "tuner-out").stdout
    assert run("check", "tuner-out/tuned.rules").returncode == 0
    assert "OMPI_MCA_coll_tuned_use_dynamic_rules=1" in run("env", "tuner-out").stdout
    call = ("--coll", "bcast", "--ranks", "10", "--bytes", "1M", "--json")
    assert json.loads(run("explain", "tuner-out", *call).stdout)["evidence"]["route"] == "file"


def test_one_rule_serves_a_scatter_also_where_it_is_the_default(tmp_path):
    run = partial(tuner, env=loading_openmpi(), cwd=tmp_path)
    scope = ("--coll", "scatter", "--nodes", "8", "--sizes", "8,1k", "--backend", "model")
    assert run("search", *scope, "--assume-same-datatype").returncode == 0
    for size in ("8", "32k", "1M"):  # the default has another algorithm at each
        call = ("--coll", "scatter", "--ranks", "8", "--bytes", size, "--json")
        assert json.loads(run("explain", "tuner-out", *call).stdout)["evidence"]["route"] == "file"


def test_the_selector_runs_its_own_algorithms_beside_the_rules(site, tmp_path):
    shape, chain = Shape(3, 2), Candidate.of("bcast", "pipeline", segsize=0)
    rig = rig_on(site, shape, tmp_path)
    own = rig.own_space("bcast", shape).candidates(4000)[0]
    files = Plan((rule_on(shape, chain),))
    plan = files + selector_plan(rule_on(shape, own, 1000, 8000))
    assert checked(rig, plan) == (plan, [])
    calls = [CountedCall("bcast", size_bytes) for size_bytes in (8, 4000)]
    alone, beside = (counted(rig, shape, each, calls, {}) for each in (files, plan))
    assert [a == b for a, b in zip(alone, beside, strict=True)] == [True, False]
    assert b"libmpi.so" not in build_selector(site.library).read_bytes()


def test_a_program_is_recorded(site, tmp_path):
    with launches(site, Shape(2, 2))() as launch:
        command = ("--", *launch.command, sys.executable, "-c", WITH_ARRAYS_OF_COUNTS)
        result = tuner("record", "-o", "calls.csv", *command, env=launch.environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    recorded = (tmp_path / "calls.csv").read_text()
    for call in ("bcast,100", "alltoallv,2", "gather,2", "scatter,2", "neighbor_alltoallv,0"):
        assert f"\n{call},1,4,2," in recorded


def test_calls_that_are_only_timed_work_without_large_count_forms(site, tmp_path):
    with launches(site, Shape(1, 2))() as launch:
        command = ("--", *launch.command, sys.executable, HERE / "other_calls.py")
        result = tuner("record", *command, env=launch.environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "other MPI calls" in result.stderr
