"""What the tuner may export leaves every awkward call right."""

import pytest

from algorithms.mpich.terms import TOPOLOGY_TREE_TYPES
from tests.programs import run_awkward_calls
from tests.safety.support import catalogue_rules, coordinates, grafted, pin, rotation_count, tree
from topology.placement import Shape

SHAPES = (Shape(5), Shape(3, 2), Shape(4), Shape(2, 2), Shape(1, 3))


def run_rotation(library, rotation, folder, steps=()):
    shape = SHAPES[rotation % len(SHAPES)]
    environment = grafted(library, catalogue_rules(library, shape, rotation), folder)
    run_awkward_calls(library, shape, environment, steps=steps)


def test_grafted_rules(library, tmp_path):
    run_rotation(library, 0, tmp_path)


@pytest.mark.slow
def test_every_algorithm_in_every_band_of_sizes(each_library, tmp_path):
    for rotation in range(rotation_count(each_library)):
        run_rotation(each_library, rotation, tmp_path, ["-dup", "-user-op", "-wide", "-triple"])


@pytest.mark.slow
@pytest.mark.parametrize("tree_type", TOPOLOGY_TREE_TYPES)
@pytest.mark.parametrize(
    ("algorithm", "shape"), [("tree", Shape(5)), ("pipelined_tree", Shape(3, 2))], ids=str
)
def test_pinned_bcast_and_allreduce(each_library, algorithm, shape, tree_type, tmp_path):
    pins = pin(tree("bcast", algorithm, tree_type, k=3), tree("allreduce", "tree", tree_type, k=3))
    environment = pins | coordinates(shape, tmp_path)
    run_awkward_calls(each_library, shape, environment, commutative_only=True, steps=["-dup"])
