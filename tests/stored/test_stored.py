"""What users stored with an earlier release opens whole."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from benchmarks.launch.profile import load_profile
from tests.support import tuner
from topology.placement import Shape
from topology.sources import load_topology
from tuner.libraries import open_run
from tuner.mpi.survey import digest
from tuner.report.summary import summary_of
from tuner.workload.calls import read_recording

STORED = Path(__file__).parent
VERSION_1, VERSION_2 = STORED / "version-1", STORED / "version-2"
RUNS = sorted(str(run.relative_to(STORED)) for run in STORED.glob("version-*/*-run"))


@pytest.fixture
def stored(tmp_path):
    for version in STORED.glob("version-*"):
        shutil.copytree(version, tmp_path / version.name)
    return tmp_path


def output(*words):
    result = tuner(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", RUNS)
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
    run = stored / "version-1/mpich-run"
    assert "MPIR_Allreduce_intra_recursive_multiplying" in output("export", run)
    hosts = "a[1-3],b[1-3]"
    lines = output("env", run, "--hosts", hosts, "--topology", VERSION_1 / "topology.toml")
    assert "export MPIR_CVAR_BCAST_TREE_TYPE=topology_aware\n" in lines
    assert "topology_aware" in output("trees", "list", run)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("version-1/nccl-run", "broadcast,8,32,ring,ll,4,2,4\n"),
        ("version-2/nccl-run", "broadcast,8,32,ring,ll,4,2,4\n"),
        ("version-2/mpich-run", "MPIR_Allreduce_intra_recexch"),
        ("version-2/openmpi-run", "    1 1 0 0  # basic_linear\n    725 0 0 0  # default\n"),
        ("version-2/generic-run", "levels allreduce nodes 5 5 ppn 1 bytes 1 "),
    ],
)
def test_a_run_exports_its_rules(stored, name, text):
    assert text in output("export", stored / name)


def test_a_range_keeps_its_untimed_count_and_its_application(stored):
    run = stored / "version-2/mpich-run"
    assert open_run(run).result.plan.choice("allreduce", Shape(4), 8)[0] == "file"
    output("report", run)
    assert "./app allreduce 9 8 65536" in (run / "report.html").read_text()


def test_a_recording_keeps_its_calls_and_its_job():
    recording = read_recording(VERSION_2 / "calls.csv")
    calls = [(call.size_bytes, call.count, call.nodes, call.seconds) for call in recording.calls]
    assert calls == [(65536, 11, 5, 0.274603130), (8, 11, 5, 0.057235285)]
    assert (recording.job_ranks, recording.thread_level) == (5, "single")
    assert recording.library == Path("/opt/mpich/lib/libmpi.so.12")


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
