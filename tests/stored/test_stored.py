"""What users stored with an earlier release opens whole."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from benchmarks.launch.profile import load_profile
from tests.support import tuner
from topology.sources import load_topology
from tuner.libraries import open_run
from tuner.mpi.survey import digest
from tuner.report.summary import summary_of

VERSION_1 = Path(__file__).with_name("version-1")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "stored")


def output(*words):
    result = tuner(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["mpich-run", "nccl-run"])
def test_a_run_keeps_its_results_and_every_sample(stored, name):
    run = stored / name
    then, now = json.loads((run / "summary.json").read_text()), summary_of(open_run(run))
    for key in then.keys() - {"remarks"}:
        assert now[key] == then[key]
    output("report", run)
    assert "<svg" in (run / "report.html").read_text()
    output("report", run, "--csv", stored / "samples.csv")
    rows = list(csv.DictReader((stored / "samples.csv").read_text().splitlines()))
    assert len(rows) == (run / "store.jsonl").read_text().count('{"measurement"')


def test_an_mpich_run_exports_its_rules_pin_and_trees(stored):
    run = stored / "mpich-run"
    assert "MPIR_Allreduce_intra_recursive_multiplying" in output("export", run)
    lines = output("env", run, "--hosts", "a1,b1", "--topology", stored / "topology.toml")
    assert "export MPIR_CVAR_BCAST_TREE_TYPE=topology_aware\n" in lines
    assert "topology_aware" in output("trees", "list", run)


def test_an_nccl_run_exports_its_rules(stored):
    assert "broadcast,8,32,ring,ll,4,2,4\n" in output("export", stored / "nccl-run")


def test_a_topology_and_a_profile_keep_their_meaning():
    topology = load_topology(VERSION_1 / "topology.toml")
    places = [(node.name, node.group, node.switch) for node in topology.nodes]
    assert places[:2] + places[4:] == [("a1", 0, 0), ("b1", 1, 2), ("a3", 0, 1), ("b3", 1, 2)]
    assert topology.network.links[3].bandwidth_bytes_per_us == 2500
    profile = load_profile(VERSION_1 / "profile.toml")
    assert (profile.slurm.partition, profile.gpu.compute_mode) == ("mi300x", "SPX")
    assert profile.container.mounts == ("/shared:/shared",)


def test_a_network_keeps_the_digest_by_which_a_run_resumes():
    stored = open_run(VERSION_1 / "mpich-run").setup.environment["network"]
    assert digest(load_topology(VERSION_1 / "topology.toml").network) == stored
