import json
import shutil
from pathlib import Path

import pytest

from benchmarks.launch.profile import Profile
from benchmarks.launch.slurm.batch import BatchJob
from tests.standins import path_with_standins
from topology.placement import Shape

pytestmark = pytest.mark.slurm
AWKWARD = """it's "50%j" #1 $(touch made) `touch made`"""


def submit(testbed, folder, slurm, options, env=None):
    (folder / "cluster.toml").write_text(f"[slurm]\n{slurm}")
    return testbed.run(f"tuner submit --profile cluster.toml --coll bcast {options}", env, folder)


@pytest.mark.parametrize(
    ("slurm", "options", "message"),
    [
        ('partition = "compute"', "", "'compute' does not exist; did you mean 'compute-0'?"),
        ('partition = "debug"', "--budget 1h", "time limit of 00:30:00"),
        ('partition = "debug"', "--nodes 3", "'debug' has 2 nodes, not 3"),
        ('exclude = "n[1-4]"', "", "1 nodes that are not excluded"),
        ("", "--ppn 5", "0 nodes with 5 CPUs"),
        ("gpus_per_node = 4", "", "its nodes offer gpu:standin:2"),
        ('gres = "gpu:mi300x:1"', "", "0 nodes with the GPUs asked for (gpu:mi300x:1)"),
        ('mpi = "pmi-2"', "", "did you mean 'pmi2'?"),
        ('mem = "9T"', "", "Slurm would refuse this job"),
    ],
)
def test_nothing_is_queued_that_cannot_run(testbed, tmp_path, slurm, options, message):
    result = submit(testbed, tmp_path, slurm, f"--nodes 2 {options}")
    assert result.returncode == 2
    assert message in result.stderr
    assert not testbed.run("squeue --noheader --name=mpi-tuner").stdout
    assert not (tmp_path / "tuner-out").exists()


@pytest.mark.parametrize(
    ("slurm", "options", "message"),
    [
        ('account = "fysics"', "--nodes 2", "did you mean 'physics'?"),
        ('qos = "shrt"', "--nodes 2", "did you mean 'short'?"),
        ('account = "root"\nqos = "short"', "--nodes 2", "not open to your account"),
        ('qos = "short"', "--nodes 3", "QOS 'short' allows 2 nodes"),
        ('account = "Physics"\nqos = "short"', "--nodes 2", "Nothing was queued"),
    ],
)
def test_accounts_are_checked_where_they_are_kept(testbed, tmp_path, slurm, options, message):
    standins = {"sacctmgr": "standin-accounting", "scontrol": "standin-accounting"}
    path = path_with_standins(tmp_path, **standins)
    env = {"PATH": path, "STANDIN_SCONTROL": shutil.which("scontrol")}
    assert message in submit(testbed, tmp_path, slurm, f"{options} --dry-run", env).stderr


def test_values_stay_text_for_sbatch_and_for_bash(testbed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / AWKWARD
    folder.mkdir()
    account = AWKWARD + " \\"
    show = ("sh", "-c", 'printf "%s\\n" "$SLURM_JOB_ACCOUNT" "$0"', "two\n#SBATCH lines")
    job = BatchJob(Profile(slurm={"account": account}), Shape(1), 60, folder, show)
    Path("job").write_text(job.script())
    job_id = testbed.run("sbatch --parsable job").stdout.strip()
    testbed.wait_for_job(job_id)
    assert job.log(job_id).read_text() == f"{account}\ntwo\n#SBATCH lines\n"
    assert not Path("made").exists()


def test_a_submitted_search_leaves_its_export(testbed, tmp_path):
    slurm = 'partition = "compute-0"\ngres = "gpu:1"'
    options = "--nodes 3 --sizes 8 --budget 30s --out 'my run' --json"
    result = submit(testbed, tmp_path, slurm, options, {"SBATCH_PARTITION": "debug"})
    assert result.returncode == 0, result.stderr
    job = json.loads(result.stdout)
    assert "JobState=COMPLETED" in testbed.wait_for_job(job["job_id"]), Path(job["log"]).read_text()
    assert "collective=bcast" in json.loads((tmp_path / "my run/tuning.json").read_text())
    assert (tmp_path / "my run/job.sbatch").read_text() == job["script"]
