"""The pass that every search makes on the user's own library before it delivers."""

import math
import os
from dataclasses import replace
from functools import reduce

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES, takes_one_choice
from algorithms.hierarchical.entries import LEVELS, Scheme
from algorithms.mpich.terms import WAVE
from benchmarks.conformance.cases import cases_within
from benchmarks.conformance.driver import FailedCase
from benchmarks.evaluators.interface import Source
from benchmarks.launch.launchers import Mpiexec
from benchmarks.launch.profile import load_profile
from benchmarks.preload.compiler import shared_library
from benchmarks.worker.conformance.buffers import Buffer
from benchmarks.worker.conformance.data import DATA, reduction
from tests.programs import HERE
from tests.safety.support import pin_plan, rule, selector_plan, tree
from tests.tuner.runs import mpich_on
from topology.example import EXAMPLE_NETWORK
from topology.placement import Shape
from tuner.clock import Clock
from tuner.cluster.site import Site
from tuner.messages import log
from tuner.pipeline.rig import Rig
from tuner.plan import Plan
from tuner.validation.conformance import conforming
from tuning_json.table import EVERY_SIZE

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
    return Rig(tuned, site, folder).conforming(plan, (), Clock(), math.inf)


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
    plan = Plan(tuple(rule(candidate, shape, 8, 1 << 20) for candidate in candidates))
    for name in filter(takes_one_choice, COLLECTIVES):
        plan += Plan((rule(Candidate(name, "nb"), shape, 0, EVERY_SIZE),))
    assert {each.collective for each in plan.rules} == set(COLLECTIVES)
    assert checked(each_library, plan, tmp_path, shape) == (plan, [])
    assert not caplog.messages  # no case was excused, as a wrong expected answer would be


@pytest.mark.slow
def test_a_pin_and_the_selector_pass_with_the_rules_under_them(each_library, tmp_path):
    plan = Plan((rule(RING, SHAPE), rule(Candidate("bcast", "binomial"), SHAPE)))
    plan += pin_plan(tree("bcast", "tree", "topology_aware"))
    plan += selector_plan(rule(tree("allreduce", "tree", WAVE), SHAPE, 8, 4096))
    assert checked(each_library, plan, tmp_path) == (plan, [])


@pytest.mark.slow
def test_an_allreduce_pin_passes_only_by_the_users_promise(library, tmp_path, monkeypatch):
    plan = Plan((rule(RING, SHAPE),)) + pin_plan(tree("allreduce", "tree", "topology_aware"))
    assert checked(library, plan, tmp_path) == (plan, [])
    monkeypatch.setattr("benchmarks.conformance.cases.Case.has_user_operation", False)
    left, [(_, note)] = checked(library, plan, tmp_path)
    assert left == Plan(plan.in_files)
    assert note.startswith("the pinned tree (tree ") and "non-commutative" in note


@pytest.fixture
def with_fault(library, monkeypatch, tmp_path):
    """Check two rules on a library that has this fault of faulty_rule.c's."""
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
@pytest.mark.parametrize("fault", ["later", "hurry"])
def test_a_crash_that_no_single_call_repeats_still_costs_the_rule(with_fault, fault):
    plan, [(_, note)] = with_fault(fault)
    assert plan == Plan((INNOCENT,))
    assert "(ring) crashed in allreduce" in note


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


@pytest.mark.parametrize("name", ["reduce_scatter", "reduce_scatter_block", "allreduce"])
def test_no_reduce_scatter_meets_the_case_that_corrupts_mpichs_heap(name):
    ordered = [case for case in cases_within(name, 2, 1, 4096, 1 << 20) if not case.is_commutative]
    assert {case.is_contiguous for case in ordered} == {True, name != "allreduce"}


def test_a_buffer_notices_every_byte_but_padding():
    for data in (DATA["short pair"], DATA["strided"]):
        values, unnoticed = data.contribution(3), []
        for offset in range(9 * 8 + 1):
            buffer = Buffer(data.element, [9], values, gap=7)
            buffer.memory[offset] ^= 1
            unnoticed += [offset % 8] * buffer.holds(values)
        assert unnoticed == ([2, 3] * 9 if data is DATA["short pair"] else [])


@pytest.mark.parametrize("collective", [c.name for c in COLLECTIVES.values() if c.size_key])
@pytest.mark.parametrize("sizes", [(8, 8), (17, 64), (5000, 9000), (1 << 29, 1 << 30)])
def test_every_range_gets_cases_inside_it(collective, sizes):
    cases = cases_within(collective, 100_000, *sizes, budget_bytes=1 << 20)
    assert len(cases) >= 4
    assert all(sizes[0] <= case.size_bytes <= sizes[1] for case in cases)


SMALL, LARGE = rule(RING, SHAPE, 1024, 4096), rule(RING, SHAPE, 4097, 8192)


@pytest.fixture
def on_paper(library):
    """Check a plan with no ranks. Return what is left, the notes and the calls that were made."""

    def check(plan, calls_s=math.inf, each_s=None, fails=lambda plan, case: False):
        each_s, made = each_s or {SHAPE: 1}, []
        clock = Clock(lambda: sum(each_s[shape] for shape, _, _ in made))

        def first_fault(shape, plan, cases):
            for case in cases:
                made.append((shape, plan, case))
                if fails(plan, case):
                    return FailedCase(case, "wrong result", "on 1 rank")

        setup = replace(mpich_on(library, SHAPE, "emulated").setup, shapes=tuple(each_s))
        return *conforming(setup, plan, 64 << 20, first_fault, clock, calls_s), made

    return check


def kinds_met(made, rule):
    return {case.data for *_, case in made if rule.min_bytes <= case.size_bytes <= rule.max_bytes}


def test_a_rule_stays_only_if_it_has_met_its_last_case(on_paper):
    plan = Plan((LARGE, SMALL))
    first, both = (len(on_paper(each)[2]) for each in (Plan((SMALL,)), plan))
    kept = [on_paper(plan, calls_s)[0].rules for calls_s in (0, first - 1, first, both - 1, both)]
    assert kept == [(), (), (SMALL,), (SMALL,), (LARGE, SMALL)]
    [(collective, note)] = on_paper(plan, first)[1]
    assert collective == "allreduce"
    assert "to 8 KiB on 5x1 (ring) was not checked in time" in note


@pytest.mark.parametrize("slow", [PAIR, SHAPE], ids=str)
def test_a_slow_layout_does_not_starve_another(on_paper, slow):
    rules = {shape: rule(RING, shape, 1024, 4096) for shape in (PAIR, SHAPE)}
    each_s = {PAIR: 1, SHAPE: 1, slow: 1000}
    left, _, _ = on_paper(Plan(tuple(rules.values())), 200, each_s)
    assert left.rules == tuple(rules[shape] for shape in rules if shape != slow)


def test_a_further_rule_of_a_candidate_meets_only_what_depends_on_size(on_paper):
    made = on_paper(Plan((SMALL, LARGE)))[2]
    assert len(kinds_met(made, SMALL)) > 20
    assert kinds_met(made, LARGE) == {"plain", "padded", "ordered", "strided"}


def test_another_radix_meets_every_padded_pair_and_user_operation_again(on_paper):
    made = on_paper(Plan((replace(SMALL, candidate=RING.with_params(k=3)), LARGE)))[2]
    tricky = {n for n, d in DATA.items() if d.is_reducible and (d.is_users or "pair" in n)}
    padded = {name for name in DATA if name.startswith("padded")}
    assert kinds_met(made, LARGE) == {"plain", *padded, *tricky} - {"int pair"}


def test_a_further_shape_of_our_own_meets_each_communicator_with_data_that_it_takes(on_paper):
    shapes = (Scheme(LEVELS, modes, 4).candidate("reduce") for modes in ("mtmt", "msms"))
    small, large = (replace(r, candidate=c) for r, c in zip((SMALL, LARGE), shapes, strict=True))
    made = on_paper(selector_plan(small, large))[2]
    assert {"double", "padded", "ordered", "user's", "strided"} < kinds_met(made, small)
    later = {(c.data, c.communicator) for *_, c in made if c.size_bytes >= large.min_bytes}
    assert later == {("plain", name) for name in ("world", "reversed", "interleaved", "split")}


def test_rules_that_share_their_cases_go_before_a_cheaper_one_alone(on_paper):
    lone = rule(Candidate("allreduce", "recursive_doubling"), SHAPE, 256, 1023)
    calls = len(on_paper(Plan((SMALL, LARGE)))[2])
    assert on_paper(Plan((lone, SMALL, LARGE)), calls)[0].rules == (SMALL, LARGE)


@pytest.mark.parametrize(
    "first", [rule(RING, SHAPE, 8, 15), replace(SMALL, candidate=RING.with_params(chunk_size=64))]
)
def test_too_few_elements_or_other_parameters_prove_nothing_for_another_rule(on_paper, first):
    assert {"double", "complex"} < kinds_met(on_paper(Plan((first, LARGE)))[2], LARGE)


def test_what_a_dropped_rule_did_not_prove_falls_to_the_next(on_paper):
    def fails(plan, case):
        return case.data == "double" and plan.choice("allreduce", SHAPE, case.size_bytes)[1] == RING

    left, notes, _ = on_paper(Plan((SMALL, LARGE)), fails=fails)
    assert left == Plan()
    assert ["MPI_DOUBLE with" in note for _, note in notes] == [True, True]


@pytest.mark.parametrize("route", ["pin", "selector"])
def test_a_file_rule_is_checked_without_what_hides_it(on_paper, route):
    aware = tree("bcast", "tree", "topology_aware")
    above = pin_plan(aware) if route == "pin" else selector_plan(rule(aware, SHAPE))
    made = on_paper(Plan((rule(Candidate("bcast", "binomial"), SHAPE),)) + above)[2]
    routes = {plan.choice("bcast", shape, case.size_bytes)[0] for shape, plan, case in made}
    assert routes == {route, "file"}
