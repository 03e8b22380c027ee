"""Real Slurm, with the stand-in for nccl-tests. No GPU is involved."""

import json
import shutil
from pathlib import Path

import pytest

from tests.tuner.libraries.nccl.support import csv_choice, standin_cluster

pytestmark = pytest.mark.slurm
SEARCH = "tuner nccl search --profile gpu.toml --coll bcast --nodes 2 --sizes 8,32 --budget 60s"


def test_a_search_submits_itself_and_verifies_its_file_in_a_container(testbed, tmp_path):
    container = '[container]\nimage = "/images/tests.sqsh"'
    path = standin_cluster(tmp_path, 'gres = "gpu:2"', container, srun="standin-pyxis-srun")
    env = {"PATH": path, "STANDIN_SRUN": shutil.which("srun"), "STANDIN_LOG": f"{tmp_path}/flags"}
    queued = testbed.run(f"{SEARCH} --out 'my run' --json", env, tmp_path)
    assert queued.returncode == 0, queued.stderr
    job = json.loads(queued.stdout)
    assert "JobState=COMPLETED" in testbed.wait_for_job(job["job_id"]), Path(job["log"]).read_text()
    assert json.loads((tmp_path / "my run/summary.json").read_text())["verified"]
    exported = (tmp_path / "my run/nccl-tuner.csv").read_text()
    assert csv_choice(exported, "broadcast", 8, 2, 4).startswith("ring/ll/")
    assert "--container-env=NCCL_TUNER_PLUGIN,NCCL_TUNER_CO" in (tmp_path / "flags").read_text()


def test_ranks_that_form_no_job_stop_the_search(testbed, tmp_path):
    path = standin_cluster(tmp_path, 'gres = "gpu:2"\nmpi = "none"')
    refused = testbed.run(f"salloc -N2 --ntasks-per-node=2 {SEARCH}", {"PATH": path}, tmp_path)
    assert refused.returncode == 2
    assert "srun --mpi=none: the 4 ranks formed 4 jobs" in refused.stderr
