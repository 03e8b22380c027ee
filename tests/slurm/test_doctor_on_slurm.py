import json
import shlex

import pytest

from tests.standins import path_with_standins
from tests.testbed import SCRIPT

pytestmark = pytest.mark.slurm


def doctor(testbed, folder, before, profile, env=None, options=()):
    (folder / "cluster.toml").write_text(profile)
    command = f"{before} tuner doctor --json --profile cluster.toml {shlex.join(options)}"
    result = testbed.run(command, env, folder)
    return result.returncode, {c["name"]: c for c in json.loads(result.stdout)["checks"]}


def test_a_healthy_cluster_with_its_one_rank_worlds(testbed, tmp_path):
    path = path_with_standins(tmp_path, rocm_smi="standin-smi")
    profile = '[gpu]\nmodel = "MI300X"\ncompute_mode = "QPX"'
    env = {"PATH": path, "STANDIN_MODES": "QPX/NPS1"}
    status, checks = doctor(testbed, tmp_path, "salloc -N3", profile, env)
    assert status == 0, checks
    assert checks["launcher"]["finding"].startswith("srun --mpi=pmi2 ")
    assert "4 separate worlds" in checks["plain srun"]["finding"]
    assert checks["plain srun"]["fix"] == "start your programs with srun --mpi=pmi2"
    assert checks["tuning file"]["status"] == checks["run's folder"]["status"] == "ok"
    assert "32 logical GPUs on 8 devices, of which ranks 0 to 3" in checks["GPU modes"]["finding"]


def test_an_odd_node_and_an_unshared_folder(testbed, tmp_path):
    path = path_with_standins(tmp_path, amd_smi="standin-smi")
    env = {"PATH": path, "STANDIN_MODES": "CPX/NPS4", "STANDIN_MODES_n3": "SPX/NPS1"}
    (tmp_path / "tuner-out").mkdir()
    # Each command on the head has its own mounts, so the nodes do not see this one.
    before = "mount -t tmpfs none tuner-out && salloc -N5"
    status, checks = doctor(testbed, tmp_path, before, "", env)
    assert status == 1
    assert "n[0-2,4]: CPX/NPS4, n3: SPX/NPS1" in checks["GPU modes"]["finding"]
    assert checks["run's folder"]["finding"] == f"n[0-4] cannot read {tmp_path}/tuner-out"
    assert "--out" in checks["run's folder"]["fix"]

    status, checks = doctor(testbed, tmp_path, before, "slurm.shared_folder = false")
    assert (status, checks["tuning file"]["status"]) == (0, "ok")


def test_hosts_without_slurm(testbed, tmp_path):
    hydra = f"mpiexec -launcher rsh -launcher-exec {SCRIPT} -hosts {{hosts}} -n {{ranks}}"

    def examine(launcher):
        options = ["--hosts", "n[0-2]", "--launcher", launcher]
        return doctor(testbed, tmp_path, "", "", options=options)

    status, checks = examine(hydra + " -ppn {ppn}")
    assert (status, checks["tuning file"]["status"]) == (0, "ok"), checks
    assert checks["run's folder"]["finding"].startswith("every node can read")

    (tmp_path / "tuner-out").mkdir()
    hide_on_n2 = '[ "$(uname -n)" != n2 ] || mount -t tmpfs none tuner-out; exec "$@"'
    status, checks = examine(f"{hydra} -ppn {{ppn}} sh -c {shlex.quote(hide_on_n2)} sh")
    assert checks["run's folder"]["finding"] == f"n2 cannot read {tmp_path}/tuner-out"

    status, checks = examine(hydra)
    assert (status, checks["launcher"]["status"]) == (1, "problem")
    assert "{ppn}" in checks["launcher"]["fix"]


def test_the_request_is_checked_on_the_login_node(testbed, tmp_path):
    status, checks = doctor(testbed, tmp_path, "", 'slurm.partition = "compute"')
    assert (status, checks["Slurm request"]["fix"]) == (1, "did you mean 'compute-0'?")
