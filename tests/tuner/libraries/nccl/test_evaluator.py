import os
from collections import Counter

import pytest

from algorithms import nccl
from algorithms.candidate import Candidate
from algorithms.nccl import setting
from benchmarks.evaluators.interface import Failure, Point
from benchmarks.launch.profile import load_profile
from benchmarks.launch.slurm.allocation import current_allocation
from benchmarks.nccl.evaluator import NcclEvaluator
from benchmarks.nccl.programs import Programs, Sweep, sweeps_over
from tests.tuner.libraries.nccl.support import standin_allocation
from topology.errors import TunerError
from topology.placement import Shape

SHAPE, SIZES = Shape(2, 2), (8, 128, 1 << 20)
DEFAULT, TREE = Candidate("allreduce"), setting("allreduce", "tree", "ll")


def evaluator(folder, faults="", mpi="pmi2", **options):
    environment = os.environ | standin_allocation(folder, slurm=f'mpi = "{mpi}"')
    environment |= {"STANDIN_FAULTS": faults, "STANDIN_LAUNCHES": str(folder / "launches")}
    profile = load_profile(folder / "gpu.toml")
    programs = Programs(current_allocation(environment), profile, environment)
    return NcclEvaluator(programs, SIZES, **options)


def measure(timer, candidate, sizes=SIZES):
    return list(timer.measure([Point(SHAPE, candidate, size) for size in sizes]))


def test_one_launch_serves_every_size_once(tmp_path):
    timer, narrow = evaluator(tmp_path), TREE.with_params(channels=4)
    samples = measure(timer, narrow, SIZES[:1]) + measure(timer, narrow, SIZES[1:])
    assert [s.time_us for s in samples] == pytest.approx([10.02, 10.36, 2923], rel=0.011)
    samples += measure(timer, narrow, SIZES[:1])
    timer.close()
    samples += measure(timer, narrow, SIZES[1:])
    assert list(Counter(sample.launch for sample in samples).values()) == [3, 1, 2]
    assert (tmp_path / "launches").read_text().count("WARN TREE LL") == 3


@pytest.mark.parametrize(
    ("fault", "kind", "reason"),
    [
        ("wrong", "wrong result", "8 bytes gave wrong values"),
        ("crash", "crash", "Segmentation fault"),
        ("hang", "hang", "no answer within"),
        ("ignored", "rejected", "silently ran ring/ll instead"),
    ],
)
def test_a_fault_is_a_value(tmp_path, fault, kind, reason):
    timer = evaluator(tmp_path, f"tree/ll={fault}", least_timeout_s=1 if fault == "hang" else 60)
    [failure] = measure(timer, TREE)
    assert isinstance(failure, Failure)
    assert failure.kind == kind
    assert reason in failure.reason


def test_a_rejected_pair_is_not_launched_again_with_other_channels(tmp_path):
    timer, nvls = evaluator(tmp_path), setting("allreduce", "nvls_tree", "simple")
    failures = measure(timer, nvls) + measure(timer, nvls.with_params(channels=4))
    assert [failure.kind for failure in failures] == ["rejected"] * 2
    assert "No algorithm/protocol available" in failures[0].reason
    assert (tmp_path / "launches").read_text().count("NVLSTREE") == 1


def test_ranks_that_run_alone_give_no_times(tmp_path):
    with pytest.raises(TunerError, match="the 4 ranks formed 2 jobs"):
        measure(evaluator(tmp_path, mpi="none"), DEFAULT)


def test_sizes_a_power_of_two_apart_share_a_sweep():
    fours = Sweep(8, 512, 4)
    assert sweeps_over([8, 32, 512, 1000]) == {
        **dict.fromkeys([8, 32, 512], fours),
        1000: Sweep(1000, 1000),
    }


@pytest.mark.parametrize(
    ("collective", "library", "algorithms"),
    [
        ("allreduce", "nccl", {"ring", "tree", "nvls", "nvls_tree"}),
        ("allreduce", "rccl", {"ring", "tree"}),
        ("bcast", "nccl", {"ring"}),
    ],
)
def test_the_space_holds_what_a_file_can_choose(collective, library, algorithms):
    default, *others = nccl.candidates(collective, library, SHAPE, 16, {})
    assert default.is_default
    assert {candidate.algorithm for candidate in others} == algorithms
    assert {candidate.get("channels") for candidate in others} == {None, 2, 4, 8}
