from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.launch.gpu import gpus_in
from benchmarks.launch.launchers import Mpiexec
from benchmarks.launch.slurm.allocation import Allocation, current_allocation
from benchmarks.launch.slurm.launchers import MpiexecInAllocation, Srun
from topology.errors import TunerError
from topology.placement import Shape

JOB = {
    "PATH": "/nonexistent",
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "n[8-10]",
    "SLURM_TASKS_PER_NODE": "4(x2),1",
}
THREE = Allocation("7", ("n8", "n9", "n10"))


def test_a_task_layout_counts_only_where_the_job_asked_for_one():
    assert current_allocation({}) is None
    assert current_allocation(JOB).hosts == THREE.hosts
    assert current_allocation(JOB).tasks_per_node is None
    assert current_allocation(JOB | {"SLURM_NTASKS": "9"}).tasks_per_node == (4, 4, 1)
    in_a_step = JOB | {"SLURM_NTASKS": "1", "SLURM_TASKS_PER_NODE": "1"}
    assert current_allocation(in_a_step).tasks_per_node is None


@given(st.lists(st.sampled_from([1, 2, 128]), min_size=1))
def test_cpu_counts_are_read_as_slurm_writes_them(counts):
    runs = [(count, len(list(run))) for count, run in groupby(counts)]
    text = ",".join(f"{count}(x{n})" if n > 1 else str(count) for count, n in runs)
    job = JOB | {"SLURM_JOB_NODELIST": f"n[1-{len(counts)}]", "SLURM_JOB_CPUS_PER_NODE": text}
    allocation = current_allocation(job)
    assert allocation.cpus_per_node == tuple(counts)
    assert bool(allocation.crowding_warning(2)) == (1 in counts)


@pytest.mark.parametrize(
    "launcher", [Srun(THREE), MpiexecInAllocation(THREE, Mpiexec(Path("mpiexec")))]
)
@pytest.mark.parametrize(
    ("shape", "hosts", "message"),
    [
        (Shape(2), ["n8", "n1"], "job 7 does not hold n1"),
        (Shape(4), [], "4 nodes are needed"),
        (Shape(2, 2), ["n10", "n8"], "list them in Slurm's order"),
    ],
)
def test_a_placement_that_would_not_hold_is_refused(launcher, shape, hosts, message):
    with pytest.raises(TunerError, match=message):
        launcher.command(shape, hosts)


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("(null)", {}),
        ("gpu", {"": 1}),
        ("gpu:8", {"": 8}),
        ("gpu:mi300x", {"mi300x": 1}),
        ("gpu:a100:2(S:0,2),nic:4,gpu:1g.5gb:7(S:1)", {"a100": 2, "1g.5gb": 7}),
    ],
)
def test_gpu_requests_and_offers(gres, gpus):
    assert gpus_in(gres) == gpus
