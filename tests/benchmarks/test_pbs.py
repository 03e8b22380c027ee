"""A PBS job's hosts and time limit, and host lists too long for one argument."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from benchmarks.launch.launchers import CustomLauncher, Mpiexec
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.launch.schedulers import current_job
from tests.standins import path_with_standins
from tests.support import tuner
from tests.tuner.libraries.mpich.test_export import SELECTED, SHAPE
from tests.tuner.runs import exported_run
from topology.errors import TunerError
from topology.placement import Shape

MANY = [f"x{index}c0s0b0n0.hsn.cm.machine.site.example" for index in range(10_000)]


def variables(folder, hosts):
    (nodefile := folder / "nodefile").write_text("".join(f"{host}\r\n" for host in hosts.split()))
    return {"PBS_JOBID": "7.head", "PBS_NODEFILE": str(nodefile)}


@pytest.mark.parametrize(("listed", "tasks"), [("b a", None), ("b b b a", (3, 1))])
def test_hosts_keep_their_order_and_repeats_are_ranks(tmp_path, listed, tasks):
    job = current_job(variables(tmp_path, listed))
    assert (job.hosts, job.tasks_per_node) == (("b", "a"), tasks)


def test_a_node_file_that_says_nothing_is_refused(tmp_path):
    with pytest.raises(TunerError, match="names no host"):
        current_job(variables(tmp_path, ""))
    with pytest.raises(TunerError, match=r"cannot read .* first node"):
        current_job({"PBS_JOBID": "7", "PBS_NODEFILE": str(tmp_path / "absent")})


@pytest.mark.parametrize(
    ("lines", "left_h"),
    [
        ("Resource_List.walltime = 30:00:00\nresources_used.walltime = 02:00:00", 28),
        ("Resource_List.walltime = 03:00:00\nresources_used.walltime = 00:00:00\nstime = {}", 2),
        ("Resource_List.walltime = 03:00:00\nstart_time = {}", 2),
        ("Resource_List.ncpus = 4", None),
        ("", None),
    ],
)
def test_the_time_left_comes_from_qstat(tmp_path, monkeypatch, caplog, lines, left_h):
    monkeypatch.setenv("PATH", path_with_standins(tmp_path, qstat="standin-pbs"))
    monkeypatch.setenv("STANDIN_JOB", lines.format(time.ctime(time.time() - 3600)))
    ends_at = current_job(variables(tmp_path, "a")).ends_at
    assert (ends_at and round((ends_at - time.time()) / 3600)) == left_h
    assert ("time limit is unknown" in caplog.text) == (not lines)


def test_coordinates_follow_the_node_file_or_are_left_out(library, tmp_path):
    (folder := tmp_path / "run").mkdir()
    exported_run(library, SHAPE, SELECTED, folder)
    assert "trees are left out" in tuner("env", folder, env=variables(tmp_path, "n4 n3 n4")).stderr
    assert "COORDINATES" in tuner("env", folder, env=variables(tmp_path, "n4 n4 n3")).stdout
    (file,) = (folder / "jobs").iterdir()
    assert file.read_text().splitlines()[1:4] == ["0: 1 2 -1", "1: 1 2 -1", "2: 0 1 -1"]


def test_a_long_list_goes_in_a_file():
    shape = Shape(len(MANY))
    counted = subprocess.check_output(CustomLauncher("cat {hostfile}").command(shape, MANY))
    assert counted.decode().split() == MANY
    words = Mpiexec(Path("mpiexec")).command(shape, MANY)
    assert Path(words[words.index("-f") + 1]).read_text().split() == MANY
    with pytest.raises(TunerError, match=r"use \{hostfile\}"):
        CustomLauncher("mpiexec -hosts {hosts}").command(shape, MANY)


def test_hydra_fills_a_files_hosts_in_blocks(library, monkeypatch):
    monkeypatch.setattr("benchmarks.launch.launchers._MOST_HOSTS_IN_A_WORD", 1)
    hydra = Mpiexec(library.program("mpiexec"), "none", ("-launcher", "fork", "-iface", "lo"))
    words = hydra.command(Shape(2, 2), ["127.0.0.3", "127.0.0.2"])
    report = ["sh", "-c", "echo $PMI_RANK:$MPI_LOCALRANKID"]
    lines = subprocess.check_output([*words, *report], env=os.environ | LOOPBACK, timeout=60)
    assert "-f" in words
    assert [line[-1] for line in sorted(lines.decode().split())] == ["0", "1", "0", "1"]
