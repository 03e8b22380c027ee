"""What Slurm up to 26.05 does and the testbed's does not, against a stand-in."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.launch import gpu_modes
from benchmarks.launch.commands import Finished
from benchmarks.launch.launchers import Mpiexec
from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm import launchers
from benchmarks.launch.slurm.allocation import Allocation, current_allocation, topology_text
from benchmarks.launch.slurm.launchers import MpiexecInAllocation, Srun
from tests.standins import path_with_standins
from tests.support import tuner
from tests.tuner.libraries.mpich.test_export import SELECTED, SHAPE, exported_run
from topology.errors import TunerError
from topology.placement import Shape
from topology.sources import parse_topology

LISTED, FILLED = ("n0", "n1", "n2", "n3"), ("n2", "n0", "n3", "n1")


@pytest.fixture
def job(tmp_path):
    standins = dict.fromkeys(("srun", "scontrol"), "standin-newer-slurm")
    return {
        "PATH": path_with_standins(tmp_path, **standins),
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NODELIST": "n[0-3]",
        "SLURM_JOB_PARTITION": "gpu",
        "SLURM_NTASKS": "8",
        "SLURM_TASKS_PER_NODE": "2(x4)",
    }


def test_hosts_are_in_the_order_that_srun_fills(job):
    allocation = current_allocation(job | {"SLURM_JOB_CPUS_PER_NODE": "1,2,3,4"})
    assert (allocation.hosts, allocation.cpus_per_node) == (FILLED, (3, 1, 4, 2))
    assert "--distribution=block" in Srun(allocation).command(Shape(4, 2), ())
    with pytest.raises(TunerError, match="Slurm's order"):
        MpiexecInAllocation(allocation, Mpiexec(Path("mpiexec"))).command(Shape(4, 2), ())


@pytest.mark.parametrize(
    "text", ["SLURM_VERSION = 25.11.3", "SelectTypeParameters = CR_CORE,CR_NO_DIST_TOPO_BLOCK"]
)
def test_a_slurm_that_follows_its_node_list_is_not_asked(job, text):
    assert current_allocation(job | {"STANDIN_CONFIG": text}).hosts == LISTED


@pytest.mark.parametrize(("partition", "switches"), [("gpu", 2), ("cpu", 1), ("gone", None)])
def test_the_topology_is_the_partitions(job, monkeypatch, partition, switches):
    monkeypatch.setenv("PATH", job["PATH"])
    monkeypatch.setenv("SLURM_JOB_PARTITION", partition)
    text = topology_text()
    assert (text and parse_topology(text, "").switch_count) == switches


@pytest.mark.parametrize(
    "text",
    [
        "TorusName=p Dims=3x1x1 Nodes=a[1-3]\n  TorusName=p PlacementDims=1x1x1(1) Anchors=3\n"
        "  TorusName=p PlacementDims=3x1x1(3) Anchors=1\nTorusName=q Dims=3x1x1 Nodes=a[4-6]\n",
        "- topology: f\n  cluster_default: true\n  flat: {alpha_step_rank: true}\n"
        "- topology: t\n  torus3d:\n    toruses:\n    - name: p\n      nodes: a[1-3]\n"
        "      placements:\n      - dims: {x: 1, y: 1, z: 1}\n"
        "    - name: q\n      regions:\n      - nodes: a[4-6]\n",
        "- topology: r\n  ring:\n    rings:\n    - ring: p\n      nodes: a[1-3]\n"
        "    - ring: q\n      nodes: a[4-6]\n",
    ],
)
def test_each_torus_or_ring_is_a_switch(text):
    assert [node.switch for node in parse_topology(text, "").nodes] == [0, 0, 0, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "more", "rings"),
    [
        ([], {}, "aaaabbbb"),
        (["--ppn", "1"], {}, "aabb"),
        (["--hosts", "n[0-3]", "--ppn", "1"], {}, "abab"),
        ([], {"SLURM_DISTRIBUTION": "cyclic", "STANDIN_CONFIG": "SLURM_VERSION = 23.02"}, "ab" * 4),
        ([], {"STANDIN_BUSY": "1"}, None),
        ([], {"SLURM_STEP_NUM_TASKS": "8"}, None),
        ([], {"SLURM_JOB_NODELIST_HET_GROUP_1": "n[4-5]"}, None),
    ],
)
def test_coordinates_are_right_or_left_out(job, library, tmp_path, words, more, rings):
    (folder := tmp_path / "run").mkdir()
    exported_run(library, SHAPE, SELECTED, folder)
    done = tuner("env", folder, *words, env=job | more)
    assert done.returncode == 0, done.stderr
    assert ("topology trees are left out" in done.stderr) == (not rings)
    assert ("COORDINATES_FILE" in done.stdout) == bool(rings)
    if rings:
        (file,) = (folder / "jobs").iterdir()
        switches = [line.split()[2] for line in file.read_text().splitlines() if line[0] != "#"]
        assert "".join("ab"[switch != switches[0]] for switch in switches).startswith(rings)


def seen_by_ranks(job, nodes, name):
    words = Srun(current_allocation(job)).command(Shape(nodes), ())
    echo = ["/bin/sh", "-c", f'echo "${name}"']
    return set(subprocess.check_output([*words, *echo], env=job, text=True, timeout=30).split())


@pytest.mark.parametrize("name", ["SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_NTASKS_PER_TRES"])
def test_a_step_does_not_inherit_gpu_binding(job, name):
    assert not seen_by_ranks(job | {name: "1"}, 2, name)


@pytest.mark.parametrize(
    ("nodes", "vni", "added"), [(1, "user", ",single_node_vni"), (2, "user", ""), (1, "none", "")]
)
def test_one_node_asks_slingshot_for_a_network_where_it_may(job, nodes, vni, added):
    job |= {
        "STANDIN_CONFIG": f"SwitchParameters = single_node_vni={vni}",
        "SLURM_NETWORK": "depth=8",
    }
    assert seen_by_ranks(job, nodes, "SLURM_NETWORK") == {f"depth=8{added}"}


def test_whichever_launch_is_first_has_time_to_unpack(monkeypatch):
    launches = []

    def run_command(words, environment, timeout_s):
        launches.append(("--nodes=4" in words, timeout_s))
        return Finished("", "no space left")

    srun = Srun(Allocation("7", LISTED))
    profile = Profile.model_validate({"container": {"image": "/images/a.sqsh"}})
    monkeypatch.setattr("benchmarks.launch.job.run_command", run_command)
    monkeypatch.setattr(launchers, "run_command", run_command)
    monkeypatch.setattr(launchers, "srun_launcher", lambda *_: srun)
    gpu_modes.read_gpu_modes(srun, LISTED, profile, os.environ)
    with pytest.raises(TunerError, match=r"container does not start .no space left"):
        launchers.choose_launcher(None, srun.allocation, profile, os.environ)
    assert launches == [(True, 900)] * 3  # reading the modes is tried twice
