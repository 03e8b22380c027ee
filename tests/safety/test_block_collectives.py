"""The faults of the collectives beyond bcast and the plain reductions, and what obeys them."""

import pytest

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import needs_coordinates
from algorithms.mpich.faults import faults_of, needs_contiguous
from tests.programs import HERE, build_program, launch
from tests.safety.support import pin, rule, tree
from tests.safety.test_conformance import checked
from tests.tuner.runs import mpich_on
from topology.placement import Shape
from tuner.plan import Plan
from tuner.request import Policy
from tuner.search.problem import Cell

SHAPE = Shape(4)
BRUCKS = Candidate.of("allgather", "k_brucks", k=4)
EXCHANGE = Candidate.of("allgather", "recexch_halving", k=2, single_phase_recv=0)


def layouts(library, candidates, folder, *names):
    program = build_program(library.program("mpicc"), HERE / "layouts.c")
    return launch(library, SHAPE, pin(*candidates), [program, *names], folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("candidate", "name"),
    [
        (BRUCKS, "columns"),
        (EXCHANGE, "gaps"),
        (Candidate("reduce_scatter", "noncommutative"), "pairs"),
        (Candidate("reduce_scatter_block", "noncommutative"), "equal-pairs"),
    ],
)
def test_these_fail_where_the_default_is_right(each_library, candidate, name, tmp_path):
    assert layouts(each_library, [], tmp_path, name).returncode == 0
    assert layouts(each_library, [candidate], tmp_path, name).returncode  # or the heap gives way
    assert faults_of(candidate, each_library.version, Delivery.FILE)


@pytest.mark.slow
@pytest.mark.parametrize("chunk_bytes", [0, 8192])
def test_ibcast_in_chunks_needs_one_size_of_datatype(each_library, chunk_bytes, tmp_path):
    candidate = tree("ibcast", "tsp_tree", "kary", chunk_size=chunk_bytes)
    is_known = bool(faults_of(candidate, each_library.version, Delivery.FILE))
    assert bool(layouts(each_library, [candidate], tmp_path, "sizes").returncode) == is_known


@pytest.mark.slow
def test_promised_rules_pass_with_contiguous_datatypes(library, tmp_path):
    plan = Plan((rule(BRUCKS, SHAPE, 8, 64), rule(EXCHANGE, SHAPE, 65, 4096)))
    assert checked(library, plan, tmp_path, SHAPE) == (plan, [])


@pytest.mark.parametrize("promised", [False, True])
def test_allgathers_with_a_radix_need_the_promise(library, promised):
    policy = Policy(assume_contiguous=promised)
    offered = mpich_on(library, SHAPE).candidates("allgather", Cell(SHAPE, 8), policy)
    assert any(map(needs_contiguous, offered)) == promised


def test_no_topology_tree_is_offered_that_nothing_could_deliver(library):
    tuned, policy = mpich_on(library, SHAPE), Policy(selector=True)
    offered = {name: tuned.candidates(name, Cell(SHAPE, 8), policy) for name in COLLECTIVES}
    with_trees = {name for name in offered if any(map(needs_coordinates, offered[name]))}
    assert with_trees == {"allreduce", "bcast", "reduce", "ireduce"}
