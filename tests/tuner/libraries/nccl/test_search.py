"""Whole searches against the stand-in for nccl-tests. No GPU is involved."""

import json
import shlex

import pytest

from tests.support import tuner
from tests.tuner.libraries.nccl.support import csv_choice, standin_allocation

slow = pytest.mark.slow


@pytest.fixture
def search(tmp_path):
    allocation = standin_allocation(tmp_path, slurm='gres = "gpu:2"')

    def run(*words, coll="allreduce", **env):
        options = ["--profile", "gpu.toml", "--coll", coll, "--nodes", 2, "--sizes", "8,32,64M"]
        env = allocation | {"STANDIN_LAUNCHES": str(tmp_path / "launches")} | env
        return tuner("nccl", "search", *options, "--json", *words, env=env, cwd=tmp_path)

    return run


def exported(folder, name="nccl-tuner.csv"):
    return (folder / "tuner-out" / name).read_text()


def measurements(folder):
    return [line for line in exported(folder, "store.jsonl").splitlines() if "measurement" in line]


@slow
def test_a_search_finds_the_best_that_a_file_can_choose(search, tmp_path):
    faults = "tree/ll=forced-only tree/simple=wrong"
    done = search(STANDIN_FAULTS=faults, NCCL_ALGO="Tree")
    assert done.returncode == 0, done.stderr
    assert "measuring without NCCL_ALGO" in done.stderr
    summary = json.loads(done.stdout)
    assert summary["verified"]
    assert summary["environment"]["library"] == "NCCL 2.30.7+cuda13.0"
    failures = {(f["algorithm"], f["params"]["protocol"]): f["kind"] for f in summary["failures"]}
    assert (failures["tree", "ll"], failures["tree", "simple"]) == ("rejected", "wrong result")
    assert csv_choice(exported(tmp_path), "allreduce", 8, 2, 4) == "tree/ll128/4"
    smallest, *_, largest = summary["results"][0]["sizes"]
    assert smallest["speedup"] == pytest.approx(26 / 16, rel=0.02)
    assert csv_choice(exported(tmp_path), "allreduce", 64 << 20, 2, 4) is None
    assert (largest["chosen_by"], largest["speedup"]) == ("default", pytest.approx(1, rel=0.02))
    before = measurements(tmp_path)
    assert search(STANDIN_FAULTS=faults).stdout == done.stdout
    assert measurements(tmp_path) == before


@slow
def test_a_search_that_was_stopped_resumes(search, tmp_path):
    assert search(coll="bcast", STANDIN_LIFE="20").returncode == 2
    before = measurements(tmp_path)
    resumed = search(coll="bcast")
    assert (resumed.returncode, "Resuming" in resumed.stderr) == (0, True)
    assert before
    assert not json.loads(resumed.stdout)["failures"]
    assert measurements(tmp_path)[: len(before)] == before
    assert csv_choice(exported(tmp_path), "broadcast", 8, 2, 4) == "ring/ll/4"


@slow
@pytest.mark.parametrize("is_read", [False, True])
def test_nothing_is_timed_where_a_file_has_no_effect(search, tmp_path, is_read):
    old = "" if is_read else "1"
    done = search(coll="broadcast", STANDIN_FAULTS="ring/simple=forced-only", STANDIN_OLD=old)
    assert done.returncode == 1
    assert ("did not follow it" if is_read else "the tuner plugin was not loaded") in done.stderr
    assert len((tmp_path / "launches").read_text().splitlines()) <= 6  # only the survey's


@slow
def test_rows_count_nodes_as_the_library_does(search, tmp_path):
    done = search(coll="reduce", STANDIN_NODES="1")
    assert done.returncode == 0, done.stderr
    assert csv_choice(exported(tmp_path), "reduce", 8, 1, 4) == "ring/ll/4"
    assert json.loads(done.stdout)["environment"]["binding"] == "srun --cpu-bind=none"
    assert tuner("export", tmp_path / "tuner-out").stdout == exported(tmp_path)


@slow
def test_the_sites_plugin_outlives_every_export(search, tmp_path):
    site = {"NCCL_TUNER_PLUGIN": "my tuner", "NCCL_Z": "1"}
    assert search(coll="bcast", **site).returncode == 0
    assert "export MPI_TUNER_SITE_PLUGIN='my tuner'\n" in exported(tmp_path, "env.sh")
    words = shlex.split(exported(tmp_path, "env.sh"), comments=True)
    tuned = site | dict(word.split("=", 1) for word in words[1::2])
    assert search(coll="bcast", **tuned).returncode == 0  # it finds the same default, and resumes
    for env, plugin in ((tuned, "'my tuner'"), ({"NCCL_TUNER_PLUGIN": "newer"}, "newer")):
        assert f"SITE_PLUGIN={plugin}\n" in tuner("env", tmp_path / "tuner-out", env=env).stdout


@slow
def test_where_no_rule_gains_nothing_is_loaded(search, tmp_path):
    done = search(coll="reduce", STANDIN_BEST="1")
    assert done.returncode == 0, done.stderr
    assert "export " not in exported(tmp_path, "env.sh")
    assert csv_choice(exported(tmp_path), "reduce", 8, 2, 4) is None


@slow
def test_rccl_gets_our_plugin_whatever_the_profile_names_and_its_modes_never_mix(search, tmp_path):
    profile = tmp_path / "gpu.toml"
    profile.write_text(profile.read_text() + 'tuner_plugin = "/opt/libnccl-tuner-example.so"')
    rccl = {"STANDIN_LIBRARY": "rccl", "STANDIN_MODES": "SPX/NPS1"}
    assert search(coll="bcast", **rccl, RCCL_OVERRIDE_PROTO="LL128").returncode == 0
    assert search(coll="reduce", **rccl).returncode == 0
    rows = [line.split(",") for line in exported(tmp_path).splitlines()[2:]]
    assert {(row[0], *row[6:]) for row in rows} == {("broadcast", "2", "4"), ("reduce", "2", "4")}
    assert "/libnccl-tuner-mpi-tuner.so" in exported(tmp_path, "env.sh")
    other = search(coll="bcast", **rccl | {"STANDIN_MODES": "CPX/NPS4"})
    assert other.returncode == 2
    assert "GPU mode was SPX/NPS1, now CPX/NPS4" in other.stderr


@slow
@pytest.mark.parametrize(
    ("words", "env", "message"),
    [
        ([], {"STANDIN_MEMORY": str(5 << 20)}, "messages of at most 5 MiB"),
        (["--nodes", "3"], {}, "3 nodes are needed"),
        ([], {"STANDIN_FAULTS": "ring/simple=crash"}, "--mpi=pmi2: Segmentation fault"),
    ],
)
def test_a_site_that_cannot_serve_is_refused(search, words, env, message):
    done = search(*words, **env)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_dry_run_prints_the_script_and_launches_nothing(search, tmp_path):
    script = json.loads(search("--dry-run").stdout)["script"]
    assert "#SBATCH --ntasks-per-node=2" in script
    assert "-m tuner nccl search" in script
    assert "--dry-run" not in script
    assert not (tmp_path / "launches").exists()
