"""`tuner extend` as a job script calls it."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tuner as api
from tests.support import tuner

STORED = Path(__file__).parents[2] / "stored/version-2"


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "run"
    api.run_search("allreduce", 5, sizes="8,8k", backend="model", out=folder)
    return folder


def test_jobs_extend_and_read_one_folder_at_the_same_time(predicted, tmp_path):
    folder = shutil.copytree(predicted, tmp_path / "run")

    def job(nodes):
        extended = tuner("extend", folder, "--nodes", nodes, "--json", afresh=True)
        return extended, tuner("env", folder, "--hosts", f"n[1-{nodes}]", afresh=True)

    with ThreadPoolExecutor() as pool:
        for extended, env in pool.map(job, (27, 27, 120)):
            assert json.loads(extended.stdout)["extend"]["state"] != "failed", extended.stderr
            assert env.returncode == 0 and "no rule" not in env.stderr, env.stderr
    summary = api.extend_tuning(folder, nodes=27)
    assert summary["extend"] == {"state": "covered", "reason": None, "nodes": 27, "ppn": 1}
    assert [each["nodes"] for each in summary["results"]] == [5, 27, 120]
    assert (folder / "store.jsonl").read_text().count('{"extension"') == 2
    assert tuner("report", folder).returncode == 0
    assert "120x1" in (folder / "report.html").read_text()


def test_a_covered_layout_is_found_without_the_slow_imports(predicted, tmp_path):
    words = ["extend", predicted, "--hosts", "n[1-5]", "--out", tmp_path / "mine"]
    command = [sys.executable, "-X", "importtime", "-m", "tuner", *words]
    said = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stderr
    assert "covers 5x1 already" in " ".join(said.split())
    assert "tuner.storage" not in said and "scipy" not in said


@pytest.mark.parametrize(
    ("name", "words", "reason"),
    [
        ("mpich-run", [], "there is no job"),
        ("mpich-run", ["--hosts", "n[1-40]"], "/opt/mpich/lib"),
        ("nccl-run", ["--nodes", "40"], "only the tuning of an MPI library"),
    ],
)
def test_a_failure_warns_and_leaves_the_job_a_folder(tmp_path, name, words, reason):
    folder = shutil.copytree(STORED / name, tmp_path / "site")
    result = tuner("extend", folder, "--out", tmp_path / "mine", *words)
    assert result.returncode == 0 and reason in " ".join(result.stderr.split())
    assert tuner("export", tmp_path / "mine").stdout == tuner("export", folder).stdout != ""


def test_a_folder_without_a_run_is_an_error(tmp_path):
    result = tuner("extend", tmp_path, "--nodes", 8, "--out", tmp_path / "mine")
    assert result.returncode == 2 and "not a run's folder" in result.stderr
    assert not (tmp_path / "mine").exists()
