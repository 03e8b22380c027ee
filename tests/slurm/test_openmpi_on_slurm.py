import json

import pytest

from tests.support import loading_openmpi

pytestmark = pytest.mark.slurm


def test_the_doctor_passes_and_a_submitted_search_verifies_its_rules(testbed, tmp_path):
    def run(script):
        result = testbed.run(script, loading_openmpi(), tmp_path, timeout=240)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert "ran the algorithms that a file named" in run("COLUMNS=120 salloc -N2 tuner doctor")
    (tmp_path / "cluster.toml").write_text('[slurm]\npartition = "compute-0"\n')
    scope = "--coll allreduce --nodes 5 --ppn 2 --sizes 8k --budget 60s"
    run(f"tuner submit --profile cluster.toml {scope}")
    run('while [ -n "$(squeue -h)" ]; do sleep 0.5; done')
    summary = (tmp_path / "tuner-out/summary.json").read_text()
    assert json.loads(summary)["verified"]
    assert "other messages" not in summary
    assert "Open MPI" in (tmp_path / "tuner-out/report.html").read_text()
    assert "tuned.rules" in run("salloc -N5 --ntasks-per-node=2 tuner env tuner-out")
