"""The pass that every search makes on the user's own library before it delivers."""

import os
from functools import reduce

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.terms import WAVE
from benchmarks.conformance.cases import cases_within
from benchmarks.evaluators.interface import Source
from benchmarks.launch.launchers import Mpiexec
from benchmarks.launch.profile import load_profile
from benchmarks.preload.compiler import shared_library
from benchmarks.worker.conformance.buffers import Buffer
from benchmarks.worker.conformance.data import DATA, reduction
from tests.programs import HERE
from tests.safety.support import rule, tree
from tests.tuner.runs import mpich_on
from topology.example import EXAMPLE_NETWORK
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.libraries.mpich.runner import MpichRunner
from tuner.messages import log
from tuner.plan import Pin, Plan
from tuner.validation.conformance import conforming

SHAPE = Shape(5)
RING = Candidate("allreduce", "ring")
PAIR = Shape(2)
INNOCENT = rule(Candidate("allreduce", "recursive_doubling"), PAIR, 8, 64)
GUILTY = rule(RING, PAIR, 65, 4096)


def checked(library, plan, folder, shape=SHAPE):
    tuned = mpich_on(library, shape, "emulated")
    site = Site(
        source=Source.EMULATED,
        library=library,
        launcher=Mpiexec(library.program("mpiexec"), binding="none"),
        environment=os.environ | {"MPI4PY_LIBMPI": str(library.path)},
        thread_level="single",
        profile=load_profile(None),
        allocation=None,
        hosts=(),
        nodes=tuned.setup.nodes,
        network=EXAMPLE_NETWORK,
    )
    return MpichRunner(tuned, tuned.mpich, site, folder).conforming(plan)


def test_a_fault_that_the_catalogue_does_not_know_is_dropped_and_named(
    library_43, tmp_path, monkeypatch
):
    monkeypatch.setattr("algorithms.mpich.faults.KNOWN_FAULTS", ())
    faulty = rule(Candidate.of("allreduce", "recursive_multiplying", k=4), SHAPE, 8, 4096)
    good = rule(RING, SHAPE, 4097, 65536)
    plan, [(collective, note)] = checked(library_43, Plan((faulty, good)), tmp_path)
    assert (plan, collective) == (Plan((good,)), "allreduce")
    assert "8 B to 4 KiB on 5x1 (recursive_multiplying k=4) gave a wrong result" in note
    assert "MPI_LONG_DOUBLE_INT" in note


@pytest.mark.slow
def test_that_fault_shows_in_a_single_pair_on_three_ranks(library_43, tmp_path, monkeypatch):
    monkeypatch.setattr("algorithms.mpich.faults.KNOWN_FAULTS", ())
    faulty = rule(Candidate.of("allreduce", "recursive_multiplying", k=3), Shape(3), 8, 32)
    assert checked(library_43, Plan((faulty,)), tmp_path, Shape(3))[0] == Plan()


@pytest.mark.parametrize(
    "shape", [SHAPE, pytest.param(Shape(3, 2), marks=pytest.mark.slow)], ids=str
)
def test_good_rules_of_every_collective_pass(each_library, shape, tmp_path, caplog):
    caplog.set_level("INFO", log.name)
    candidates = [
        tree("allreduce", "tree", "kary", k=3, chunk_size=8192),
        tree("bcast", "pipelined_tree", "knomial_1"),
        Candidate("reduce", "reduce_scatter_gather"),
        tree("ireduce", "tsp_tree", "knomial_2", k=4),
        Candidate("allgather", "ring"),
        Candidate("allgatherv", "brucks"),
        Candidate("alltoall", "pairwise"),
        Candidate("reduce_scatter", "recursive_doubling"),
        Candidate("reduce_scatter_block", "pairwise"),
        Candidate.of("barrier", "k_dissemination", k=4),
        Candidate.of("iallreduce", "tsp_recexch_multiple_buffer", k=3),
        tree("ibcast", "tsp_tree", "knomial_1", chunk_size=0),
    ]
    assert {candidate.collective for candidate in candidates} == set(COLLECTIVES)
    plan = Plan(tuple(rule(candidate, shape, 8, 1 << 20) for candidate in candidates))
    assert checked(each_library, plan, tmp_path, shape) == (plan, [])
    assert not caplog.messages  # no case was excused, as a wrong expected answer would be


@pytest.mark.slow
def test_a_pin_and_the_selector_pass_with_the_rules_under_them(each_library, tmp_path):
    plan = Plan(
        (rule(RING, SHAPE), rule(Candidate("bcast", "binomial"), SHAPE)),
        (Pin(tree("bcast", "tree", "topology_aware")),),
        (rule(tree("allreduce", "tree", WAVE), SHAPE, 8, 4096),),
    )
    assert checked(each_library, plan, tmp_path) == (plan, [])


@pytest.mark.slow
def test_an_allreduce_pin_passes_only_by_the_users_promise(library, tmp_path, monkeypatch):
    plan = Plan((rule(RING, SHAPE),), (Pin(tree("allreduce", "tree", "topology_aware")),))
    assert checked(library, plan, tmp_path) == (plan, [])
    monkeypatch.setattr("benchmarks.conformance.cases.Case.has_user_operation", False)
    left, [(_, note)] = checked(library, plan, tmp_path)
    assert left == Plan(plan.rules)
    assert note.startswith("the pinned tree (tree ") and "non-commutative" in note


@pytest.fixture
def with_fault(library, monkeypatch, tmp_path):
    """Checks two rules on a library that has this fault of faulty_rule.c's."""
    preloaded = shared_library([HERE / "faulty_rule.c"], library.program("mpicc"))
    monkeypatch.setenv("LD_PRELOAD", str(preloaded))
    monkeypatch.setenv("FAULT_MARK", str(tmp_path / "mark"))
    monkeypatch.setattr("benchmarks.conformance.driver.PATIENCE_S", 2)

    def check(fault):
        monkeypatch.setenv("FAULT", fault)
        return checked(library, Plan((INNOCENT, GUILTY)), tmp_path, PAIR)

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "verb"), [("wrong", "gave a wrong result"), ("crash", "crashed"), ("hang", "hung")]
)
def test_the_blame_goes_to_the_rule_that_fails_alone(with_fault, fault, verb):
    plan, [(_, note)] = with_fault(fault)
    assert plan == Plan((INNOCENT,))
    assert f"(ring) {verb} in allreduce of 8 elements of MPI_C_BOOL with MPI_LXOR" in note


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "said"), [("untuned", "Even untuned"), ("once", "again")])
def test_no_rule_is_blamed_for_the_default_or_for_bad_luck(with_fault, fault, said, caplog):
    caplog.set_level("INFO", log.name)
    assert with_fault(fault) == (Plan((INNOCENT, GUILTY)), [])
    assert said in caplog.text


@pytest.mark.parametrize("name", DATA)
def test_expected_answers_are_the_plain_fold_over_all_ranks(name):
    data = DATA[name]
    for ranks in (1, 16, 61, 62, 200, 367):
        columns = zip(*map(data.contribution, range(ranks)), strict=True)
        assert reduction(data, ranks) == [reduce(data.operation.combine, c) for c in columns]


def test_a_buffer_notices_every_byte_but_padding():
    for data in (DATA["short pair"], DATA["strided"]):
        values, unnoticed = data.contribution(3), []
        for offset in range(9 * 8 + 1):
            buffer = Buffer(data.element, 9, values, gap=7)
            buffer.memory[offset] ^= 1
            unnoticed += [offset % 8] * buffer.holds(values)
        assert unnoticed == ([2, 3] * 9 if data is DATA["short pair"] else [])


@pytest.mark.parametrize("collective", [c.name for c in COLLECTIVES.values() if c.size_key])
@pytest.mark.parametrize("sizes", [(8, 8), (17, 64), (5000, 9000), (1 << 29, 1 << 30)])
def test_every_range_gets_cases_inside_it(collective, sizes):
    cases = cases_within(collective, 100_000, *sizes, budget_bytes=1 << 20)
    assert len(cases) >= 4
    assert all(sizes[0] <= case.size_bytes <= sizes[1] for case in cases)


def made_in(calls_s, library, monkeypatch):
    """The cases of two rules with one algorithm, where each call takes a second."""
    made = []
    monkeypatch.setattr("tuner.validation.conformance.time.monotonic", lambda: len(made))

    def first_fault(shape, plan, cases):
        for case in cases:
            made.append(case)

    plan = Plan((rule(RING, SHAPE, 1024, 4096), rule(RING, SHAPE, 4097, 8192)))
    setup = mpich_on(library, SHAPE, "emulated").setup
    assert conforming(setup, plan, Source.MEASURED, first_fault, calls_s) == (plan, [])
    return made


def test_with_no_time_each_rule_still_meets_the_likeliest_faults(library, monkeypatch, caplog):
    caplog.set_level("INFO", log.name)
    made = made_in(0, library, monkeypatch)
    assert {c.data for c in made if 1024 <= c.size_bytes <= 4096} == {"plain", "padded", "ordered"}
    assert [c.data for c in made if c.size_bytes > 4096] == ["plain", "padded"]
    assert "tuner verify makes them all" in caplog.text


def test_an_algorithm_meets_every_kind_of_call_before_a_second_rule_does(library, monkeypatch):
    whole, part = (made_in(calls_s, library, monkeypatch) for calls_s in (1000, 40))
    assert len(whole) > 60 and len(part) == 40
    assert {case.data for case in part} == {case.data for case in whole}
