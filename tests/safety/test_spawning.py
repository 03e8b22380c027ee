"""Spawned worlds inherit an export. The catalogue says rightly which pins they survive."""

import pytest

from algorithms.candidate import Delivery
from algorithms.mpich.faults import Promise, faults_of
from algorithms.mpich.terms import TOPOLOGY_TREE_TYPES, WAVE
from tests.benchmarks.test_selector import OFF, rules_of_every_kind, selecting
from tests.programs import ProgramFailed, run_spawning
from tests.safety.support import coordinates, pin, placement_of, tree
from topology.coordinates import coordinates_as_written, format_coordinates
from topology.placement import Shape

SHAPE = Shape(4)
WAIT_FOR_A_HANG_S = 3
PINS = [
    tree(collective, algorithm, tree_type, k=k)
    for tree_type in TOPOLOGY_TREE_TYPES
    for collective, algorithm, k in (("bcast", "pipelined_tree", 2), ("allreduce", "tree", 3))
]


@pytest.mark.slow
@pytest.mark.parametrize("candidate", PINS, ids=lambda c: f"{c.collective}-{c.get('tree_type')}")
def test_a_pin_needs_the_promise_exactly_where_spawning_fails(each_library, candidate, tmp_path):
    environment = pin(candidate) | coordinates(SHAPE, tmp_path)
    version = each_library.version
    assert not faults_of(candidate, version, Delivery.ENVIRONMENT, list(Promise))
    if faults_of(candidate, version, Delivery.ENVIRONMENT, [Promise.COMMUTATIVE]):
        is_wave = candidate.get("tree_type") == WAVE
        kind, seconds = ("crash", 40) if is_wave else ("hang", WAIT_FOR_A_HANG_S)
        with pytest.raises(ProgramFailed) as caught:
            run_spawning(each_library, SHAPE, environment, 1, 2, seconds)
        assert caught.value.kind == kind
    else:
        run_spawning(each_library, SHAPE, environment, 1, 2)
        run_spawning(each_library, SHAPE, environment, 4, 5)
        run_spawning(each_library, Shape(2, 2), environment, 3, 6)


def test_spare_lines_save_a_larger_spawned_world(library, tmp_path):
    environment = pin(PINS[0]) | coordinates(Shape(2), tmp_path)
    run_spawning(library, Shape(2), environment, 2, 3)
    short = format_coordinates(placement_of(Shape(2)), spare=False)
    (tmp_path / "coordinates.txt").write_text(short)
    with pytest.raises(ProgramFailed, match="parse_coord_file"):
        run_spawning(library, Shape(2), environment, 2, 3, WAIT_FOR_A_HANG_S)


def test_spare_lines_are_no_nodes():
    assert len(coordinates_as_written(format_coordinates(placement_of(SHAPE))).nodes) == 4


@pytest.mark.slow
@pytest.mark.parametrize("tree_type", TOPOLOGY_TREE_TYPES)
def test_the_selector_needs_no_promise(each_library, tree_type, tmp_path):
    rules = rules_of_every_kind(each_library, tree_type, SHAPE)
    environment = selecting(each_library, rules, tmp_path, SHAPE)
    for parents, children in ((1, 2), (2, 4), (4, 5)):
        assert OFF not in run_spawning(each_library, SHAPE, environment, parents, children).stderr
    short = format_coordinates(placement_of(SHAPE), spare=False)
    (tmp_path / "coordinates.txt").write_text(short)
    run_spawning(each_library, SHAPE, environment, 4, 5)
