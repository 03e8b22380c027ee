"""The commands in a PBS job: real mpiexec on the testbed's nodes, and a stand-in for qstat."""

import json

import pytest

from tests.standins import path_with_standins
from tests.testbed import SCRIPT
from tests.tuner.libraries.mpich.test_baseline import site_files
from tuner.libraries import open_run

pytestmark = pytest.mark.slurm
HOSTS = ["n3", "n0", "n4"]


def pbs_job(library, folder, **standins):
    (nodefile := folder / "nodefile").write_text("".join(f"{host}\n" for host in HOSTS))
    return site_files(library, folder) | {
        "PATH": path_with_standins(folder, qstat="standin-pbs", **standins),
        "PBS_JOBID": "7.head",
        "PBS_NODEFILE": str(nodefile),
        "STANDIN_JOB": "Resource_List.walltime = 01:00:59\nresources_used.walltime = 01:00:00",
        "STANDIN_HYDRA": str(library.program("mpiexec")),
        "HYDRA_LAUNCHER": "rsh",
        "HYDRA_LAUNCHER_EXEC": str(SCRIPT),
    }


def test_a_search_takes_the_jobs_hosts_time_and_files(testbed, library, tmp_path):
    job = pbs_job(library, tmp_path)
    search = "tuner search --coll bcast --nodes 3 --sizes 8 --budget 1h"
    result = testbed.run(f"{search} && tuner env tuner-out", job, tmp_path, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "the job's time limit leaves" in " ".join(result.stderr.split())
    run = open_run(tmp_path / "tuner-out")
    assert (run.setup.source, [node.name for node in run.setup.nodes]) == ("measured", HOSTS)
    assert run.setup.environment["baseline"] != "built-in"
    [kept] = run.folder.glob("exports/*/ch4.json")
    assert f"={kept}\n" in result.stdout
    assert (run.folder / "ch4.json").read_text().strip() == (tmp_path / "site-ch4.json").read_text()


def test_the_doctor_checks_the_nodes_through_pals(testbed, library, tmp_path):
    job = pbs_job(library, tmp_path, mpiexec="standin-pbs")
    result = testbed.run("tuner doctor --json", job, tmp_path)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert (result.returncode, checks["tuning file"]["status"]) == (0, "ok"), checks
    assert "(PALS) forms one world" in checks["launcher"]["finding"]
    assert checks["run's folder"]["finding"].startswith("every node can read")
    assert "job 7.head has 00:00:" in checks["time limit"]["finding"]
