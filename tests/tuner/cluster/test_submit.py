import json
import shlex
import sys

import pytest

from tests.support import tuner

SEARCH = ("--coll", "allreduce", "--nodes", "8,16")


@pytest.fixture
def submit(tmp_path):
    """With no Slurm on the path."""

    def submit(*words, profile='[slurm]\npartition = "compute"'):
        (tmp_path / "cluster.toml").write_text(profile)
        words = ("submit", "--profile", "cluster.toml", *SEARCH, *words)
        return tuner(*words, cwd=tmp_path, env={"PATH": str(tmp_path)})

    return submit


def test_a_dry_run_prints_the_script_and_its_cost(submit, tmp_path):
    result = submit("--dry-run", "--ppn", "1,4", "--budget", "20m", "--no-pin", "--out", "it's $x")
    assert result.returncode == 0
    assert (
        "#SBATCH --nodes=16\n#SBATCH --ntasks-per-node=4\n#SBATCH --time=00:30:00" in result.stdout
    )
    assert "at most 8.00 node-hours" in result.stdout
    assert "the job was not checked" in result.stderr
    assert shlex.split(result.stdout.partition("\nexec ")[2].replace("\\\n", "")) == [
        *(sys.executable, "-P", "-m", "tuner", "search"),
        *("--coll=allreduce", "--nodes=8,16", "--ppn=1,4", f"--profile={tmp_path}/cluster.toml"),
        *("--budget=20m", "--no-pin", f"--out={tmp_path}/it's $x"),
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["cluster.toml"]


def test_the_profiles_time_bounds_the_cost(submit):
    result = submit("--dry-run", "--json", "--budget", "1h", profile='slurm.time = "14:01"')
    assert json.loads(result.stdout)["node_hours"] == 4
    assert "stop early" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("words", "profile", "message"),
    [
        ((), "", "Slurm does not answer"),
        (("--hosts", "n[1-16]"), "", "drop --hosts"),
        (("--topology", "absent.conf"), "", "absent.conf"),
        (("--out", "two\nlines"), "", "control characters"),
        ((), "slurm.shared_folder = false", "under salloc"),
    ],
)
def test_what_would_waste_the_job_is_refused(submit, words, profile, message):
    result = submit(*words, profile=profile)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
