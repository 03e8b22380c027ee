"""MPICH's faults that the exports steer round. They also prove that the awkward calls can fail."""

import json

import pytest

from algorithms.candidate import Candidate
from algorithms.mpich.terms import WAVE
from tests.programs import ProgramFailed, run_awkward_calls
from tests.safety.support import DEEP_WAVE, coordinates, files, grafted, pin, rule, tree
from topology.placement import Shape
from tuning_json.mpich.builtin import Layer, read_builtin

SHAPE = Shape(5)
WAIT_FOR_A_HANG_S = 3


def failure(library, environment, step, shape=SHAPE, **options):
    """Return the kind of failure in this step."""
    with pytest.raises(ProgramFailed) as caught:
        run_awkward_calls(library, shape, environment, steps=step.split(), **options)
    assert caught.value.step == step
    return caught.value.kind


def unguarded(library, collective, branch, folder):
    trees = read_builtin(library.path)
    document = json.loads(trees.mpir)
    document[f"collective={collective}"]["comm_type=intra"] = branch
    return files(trees.with_layer(Layer.MPIR, json.dumps(document)), folder)


def test_an_unguarded_ring_is_caught_and_a_grafted_one_is_right(each_library, tmp_path):
    step = "world allreduce non-commutative"
    leaf = {"algorithm=MPIR_Allreduce_intra_ring": {}}
    environment = unguarded(each_library, "allreduce", leaf, tmp_path)
    assert failure(each_library, environment, step) == "wrong result"
    environment = grafted(each_library, [rule(Candidate("allreduce", "ring"), SHAPE)], tmp_path)
    run_awkward_calls(each_library, SHAPE, environment, steps=step.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("collective", "chunk_size", "step"),
    [
        ("allreduce", 0, "world allreduce non-commutative"),
        ("allreduce", 0, "world allreduce shifted-op"),
        ("allreduce", 8192, "world allreduce interleaved-op"),
        ("ireduce", 8192, "world ireduce interleaved-op"),
        ("ireduce", 0, "self reduce_init restarted"),
        ("reduce", 0, "inter-to-one across sum"),
    ],
)
def test_a_pinned_reduction_breaks_a_correct_call(
    each_library, tmp_path, collective, chunk_size, step
):
    algorithm = "tree" if collective == "allreduce" else "tsp_tree"
    candidate = tree(collective, algorithm, "topology_aware", chunk_size=chunk_size)
    environment = pin(candidate) | coordinates(SHAPE, tmp_path)
    # Hydra can overlook the rank that aborts, and then the others wait for it.
    assert failure(each_library, environment, step, seconds_per_step=10)


@pytest.mark.slow
def test_topology_aware_k_blocks_inside_ireduce(each_library, tmp_path):
    candidate = tree("ireduce", "tsp_tree", "topology_aware_k", k=3)
    environment = pin(candidate) | coordinates(SHAPE, tmp_path)
    step = "world ireduce left-open"
    assert failure(each_library, environment, step, seconds_per_step=WAIT_FOR_A_HANG_S) == "hang"


@pytest.mark.slow
def test_a_pinned_bcast_wave_fails_if_its_latencies_vary_by_size(each_library, tmp_path):
    step = "world bcast mixed-layouts"
    larger = rule(tree("bcast", "tree", "knomial_1", **DEEP_WAVE), SHAPE, min_bytes=100)
    environment = grafted(each_library, [larger], tmp_path) | coordinates(SHAPE, tmp_path)
    varying = environment | pin(tree("bcast", "tree", WAVE))
    # Ranks with different trees wait for ever, or take each other's later messages.
    kind = failure(each_library, varying, step, seconds_per_step=WAIT_FOR_A_HANG_S)
    assert kind in ("hang", "crash")
    uniform = environment | pin(tree("bcast", "tree", WAVE, **DEEP_WAVE))
    run_awkward_calls(each_library, SHAPE, uniform, steps=step.split())


@pytest.mark.slow
def test_an_smp_allreduce_leaf_crashes_the_start_of_mpich_43(library_43, tmp_path):
    branch = {
        "comm_hierarchy=parent": {"algorithm=MPIR_Allreduce_intra_smp": {}},
        "comm_hierarchy=any": {"algorithm=MPIR_Allreduce_intra_recursive_doubling": {}},
    }
    environment = unguarded(library_43, "allreduce", branch, tmp_path)
    with pytest.raises(ProgramFailed, match=r"(?s)crash in 'start'.*: csel_"):
        run_awkward_calls(library_43, Shape(2, 2), environment)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["shifted-op", "interleaved-op"])
def test_untuned_shared_memory_gets_some_datatypes_wrong(each_library, variant):
    kind = failure(each_library, {}, f"world allreduce {variant}", Shape(3, 2))
    assert kind in ("crash", "wrong result")
