"""The built wheel, installed outside the checkout, does the main job."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def run(*words, cwd):
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_wheel_carries_its_c_sources_and_templates(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build")
    )
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", "-w", tmp_path, cwd=source)
    shutil.rmtree(source)
    [wheel] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    run("environment/bin/pip", "install", f"{wheel}[mpich]", cwd=tmp_path)
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").write_text("raise SystemExit('a folder of the user')")

    words = "search --coll bcast --nodes 4 --sizes 4k --budget 30s --selector --json"
    summary = json.loads(run("environment/bin/tuner", *words.split(), cwd=tmp_path))
    assert (summary["source"], summary["verified"]) == ("emulated", True)
    assert "<svg" in (tmp_path / "tuner-out/report.html").read_text()
    examples = tmp_path / "environment/share/mpi-tuner/examples"
    assert (examples / "profiles/gke.toml").exists()
    run(tmp_path / "environment/bin/python", "-P", examples / "api.py", cwd=examples)
    run("environment/bin/tuner", "check", "tuner-out/tuning.json", cwd=tmp_path)
