import json
import shutil

import pytest

pytestmark = pytest.mark.slurm


def test_a_larger_job_extends_a_run_in_two_launches(testbed, tmp_path):
    options = "--coll allreduce --nodes 3 --sizes 8,8k --budget 20s --out site"
    searched = testbed.run(f"salloc -N3 tuner search {options}", cwd=tmp_path)
    assert searched.returncode == 0, searched.stderr
    (srun := tmp_path / "bin/srun").parent.mkdir()
    srun.write_text(
        f'#!/bin/sh\necho "$*" >>{tmp_path}/launches\nexec {shutil.which("srun")} "$@"\n'
    )
    srun.chmod(0o755)
    extend = f"PATH={srun.parent}:$PATH tuner extend site --out mine --budget 40s --json"
    script = f"{extend} >first.json && {extend} >second.json && tuner env mine"
    job = testbed.run(["salloc", "-N5", "--ntasks-per-node=2", "sh", "-c", script], cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"{n}.json").read_text()) for n in ("first", "second"))
    assert first["extend"] == {"state": "extended", "reason": None, "nodes": 5, "ppn": 2}
    assert second["extend"]["state"] == "covered"
    assert first["results"][-1]["speedup"] > 1.1
    launches = (tmp_path / "launches").read_text().splitlines()
    assert len(launches) == 2 and all("--ntasks=10" in launch for launch in launches)
    assert f"{tmp_path}/mine/exports" in job.stdout and "no rule" not in job.stderr
