"""`tuner search` from end to end."""

import json
import runpy
from dataclasses import replace

import pytest
from optuna.pruners import BasePruner

from algorithms.mpich import faults
from benchmarks.launch.commands import source_script
from benchmarks.launch.local_ranks import LOOPBACK
from tests.programs import run_awkward_calls, run_spawning
from tests.support import ROOT, tuner
from tests.topology.shapes import shuffled
from tests.tuner.runs import variables_after
from tests.tuner.simulated import OnlyRings
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.model import Link, Node, Topology
from topology.placement import Shape
from topology.toml_file import format_topology
from tuner import run_search
from tuner.libraries import open_run
from tuner.storage.records import MEASUREMENT
from tuner.storage.store import Store
from tuning_json.mpich.builtin import read_builtin
from tuning_json.mpich.resolve import resolve

MODEL = ("--backend", "model", "--sizes", "8,64k")
THIN_GLOBAL_LINKS = format_topology(
    replace(
        shuffled(Topology(tuple(Node(f"n{i}", i // 8, i // 4) for i in range(16)))),
        network=replace(EXAMPLE_NETWORK, links=(*EXAMPLE_NETWORK.links[:3], Link(30, 500))),
    )
)
# Only where bandwidth is no limit does the wave's flat tree keep up with large messages.
WIDE_LINKS = format_topology(
    replace(
        shuffled(example_dragonfly(32)),
        network=replace(
            EXAMPLE_NETWORK,
            links=tuple(Link(link.latency_us, 25e6) for link in EXAMPLE_NETWORK.links),
        ),
    )
)


def search(folder, *words, **options):
    result = tuner("search", "--out", folder, "--json", *words, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), " ".join(result.stderr.split())


def routes(summary):
    return {size["chosen_by"] for result in summary["results"] for size in result["sizes"]}


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predicted")
    return folder, *search(folder, "--coll", "allreduce", "--nodes", "16", *MODEL)


def test_the_model_launches_nothing_and_says_so(predicted):
    folder, summary, notes = predicted
    assert (summary["source"], summary["verified"]) == ("predicted", False)
    assert "example dragonfly" in notes
    assert "predicted" in (folder / "env.sh").read_text()
    assert summary["results"][0]["speedup"] > 1.5
    assert tuner("check", folder / "tuning.json").returncode == 0


def test_allreduce_is_pinned_only_on_request(tmp_path):
    (topology := tmp_path / "thin.toml").write_text(THIN_GLOBAL_LINKS)
    words = ("--coll", "allreduce", "--nodes", "16", "--backend", "model", "--topology", topology)
    words += ("--sizes", "256k,1M")
    summary, _ = search(folder := tmp_path / "run", *words)
    assert summary["pinned"] == []
    assert any("--assume-commutative would add" in remark for remark in summary["remarks"])
    unpinned = (folder / "tuning.json").read_text()

    summary, notes = search(folder, *words, "--assume-commutative")
    assert routes(summary) == {"pin"}
    assert any("every communicator" in remark for remark in summary["remarks"])
    assert "replacing the export" in notes
    assert (folder / "earlier-1/tuning.json").read_text() == unpinned
    assert "pin" not in routes(search(folder, *words, "--assume-commutative", "--no-pin")[0])
    assert routes(search(folder, *words, "--selector")[0]) == {"selector"}


def test_no_pin_is_offered_that_would_slow_sizes_below_the_searched_ones(tmp_path):
    (topology := tmp_path / "near.toml").write_text(THIN_GLOBAL_LINKS.replace("30 us", "5 us"))
    words = ("--coll", "allreduce", "--nodes", "16", "--backend", "model", "--sizes", "1M")
    summary, _ = search(tmp_path / "run", *words, "--topology", topology)
    assert not any("--assume-commutative" in remark for remark in summary["remarks"])


def test_no_pin_is_offered_that_would_slow_sizes_above_the_searched_ones(tmp_path):
    # The wave is the fastest here, but at 4 MiB it takes three times as long as the default.
    words = ("--coll", "bcast", "--nodes", "32", "--backend", "model", "--sizes", "8,512")
    search(tmp_path, *words, "--assume-no-spawn")
    assert "topology_wave" not in (tmp_path / "env.sh").read_text()


@pytest.mark.slow
def test_a_pin_that_breaks_spawning_needs_the_promise(each_library, tmp_path):
    chosen = {"MPI4PY_LIBMPI": str(each_library.path)}
    words = ("--coll", "bcast", "--nodes", "32", "--backend", "model", "--sizes", "8,512")
    (topology := tmp_path / "wide.toml").write_text(WIDE_LINKS)
    words += ("--topology", topology)
    summary, _ = search(tmp_path, *words, env=chosen)
    assert any("--assume-no-spawn would add" in remark for remark in summary["remarks"])
    assert not any("last digits" in remark for remark in summary["remarks"])
    run_spawning(each_library, Shape(3), variables_after(tmp_path / "env.sh"), 1, 2)

    summary, _ = search(tmp_path, *words, "--assume-no-spawn", env=chosen)
    assert summary["pinned"] == ["bcast"]
    assert "TREE_TYPE=topology_wave" in (tmp_path / "env.sh").read_text()
    assert any("program that spawns" in remark for remark in summary["remarks"])


def test_the_summary_warns_of_the_last_digits(predicted):
    assert any("last digits" in remark for remark in predicted[1]["remarks"])


def test_the_search_obeys_the_catalogues_faults(library_43, tmp_path, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", str(library_43.path))

    def winners(name):
        summary = run_search("allreduce", 8, sizes="8,512", backend="model", out=tmp_path / name)
        return {size["algorithm"] for size in summary["results"][0]["sizes"]}

    assert "recursive_multiplying" not in winners("known")
    monkeypatch.setattr(faults, "KNOWN_FAULTS", ())
    assert "recursive_multiplying" in winners("hidden")


def test_a_threaded_program_gets_the_selectors_own_algorithms_and_no_trees(tmp_path):
    options = {"sizes": "8,8k,1M", "backend": "model", "thread_level": "multiple"}
    summary = run_search("bcast", 16, selector=True, out=tmp_path, **options)
    sizes = summary["results"][0]["sizes"]
    chosen = {size["algorithm"] for size in sizes if size["chosen_by"] == "selector"}
    assert "levels" in chosen and not any("tree" in name for name in chosen)


def test_a_finished_run_is_kept(predicted):
    folder, summary, _ = predicted
    before = (folder / "store.jsonl").read_bytes()
    again, notes = search(folder, "--coll", "allreduce", "--nodes", "16", *MODEL)
    assert (again, "nothing is measured again" in notes) == (summary, True)
    words = ("search", "--coll", "allreduce", "--out", folder, *MODEL)
    refused = tuner(*words, "--nodes", "16", "--thread-level", "multiple")
    assert (refused.returncode, "thread level was single" in refused.stderr) == (2, True)
    assert (folder / "store.jsonl").read_bytes() == before


def test_a_users_own_files_are_never_replaced(tmp_path):
    (tmp_path / "coordinates.txt").write_text("mine")
    refused = tuner("search", "--coll", "bcast", "--nodes", "4", "--out", tmp_path, *MODEL)
    assert (refused.returncode, "would replace" in refused.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_collectives_add_up_in_one_file_and_reduce_follows_ireduce(tmp_path):
    search(tmp_path, "--coll", "reduce,bcast", "--nodes", "6,12", "--no-pin", *MODEL)
    summary, _ = search(tmp_path, "--coll", "ireduce", "--nodes", "6,12", *MODEL)
    assert summary["pinned"] == []
    gains = {(r["collective"], r["nodes"]): r["speedup"] for r in summary["results"]}
    assert set(gains) == {(c, n) for c in ("bcast", "reduce", "ireduce") for n in (6, 12)}
    assert min(gains.values()) > 1.1


def test_a_base_file_is_the_baseline_and_keeps_its_other_rules(predicted, tmp_path, library):
    base = predicted[0] / "tuning.json"
    words = ("--coll", "allreduce,bcast", "--nodes", "16", "--no-pin", "--base", base)
    summary, _ = search(tmp_path, *words, *MODEL)
    gains = {result["collective"]: result["speedup"] for result in summary["results"]}
    assert gains["allreduce"] < 1.03 < gains["bcast"]
    builtin = read_builtin(library.path)
    before, after = (
        resolve(builtin.with_file(path.read_text()), library.version, "allreduce", Shape(16), 8)
        for path in (base, tmp_path / "tuning.json")
    )
    assert before == after != resolve(builtin, library.version, "allreduce", Shape(16), 8)


def test_a_base_keeps_its_faults_unless_mpich_cannot_run_it(tmp_path, library):
    tree = json.loads(read_builtin(library.path).mpir)
    tree["collective=allreduce"]["comm_type=intra"] = {"algorithm=MPIR_Allreduce_intra_ring": {}}
    (base := tmp_path / "base.json").write_text(json.dumps(tree))
    words = ("--coll", "bcast", "--nodes", "4", "--base", base, *MODEL)
    assert "has faults that the export will keep" in search(tmp_path / "run", *words)[1]
    del tree["collective=allgather"]
    base.write_text(json.dumps(tree))
    refused = tuner("search", *words, cwd=tmp_path)
    assert (refused.returncode, "allgather" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "environment", "message"),
    [
        ("--nodes 4096", {}, "--backend model"),
        ("--nodes 4 --backend mpi", {}, "no nodes to measure on"),
        ("--nodes 4 --backend emulate", {}, "did you mean 'emulated'"),
        ("--nodes 4 --hosts a,b", {}, "4 nodes are needed"),
        ("--nodes 1 --ppn 1024 --sizes 1G", {}, "memory for messages of at most"),
        ("--nodes 4", {"MPI4PY_LIBMPI": "/no/libmpi.so"}, "no MPI library could be loaded"),
        ("--nodes 4", {"CC": "/no/cc"}, "compiler '/no/cc' was not found"),
    ],
)
def test_a_search_that_cannot_work_says_why(tmp_path, words, environment, message):
    result = tuner("search", "--coll", "bcast", *words.split(), env=environment, cwd=tmp_path)
    assert result.returncode == 2
    assert message in " ".join(result.stderr.split())
    assert "Traceback" not in result.stderr


def test_a_users_sampler_and_pruner_reach_the_search(tmp_path):
    class Watching(BasePruner):
        def prune(self, study, trial):
            asked.append(trial.params)
            return False

    asked, own = [], {"sampler": OnlyRings(), "pruner": Watching()}
    run_search("allreduce", 8, sizes="1M", backend="model", out=tmp_path, **own)
    timed = {m.outcome.point.candidate.algorithm for m in Store.read(tmp_path).all(MEASUREMENT)}
    assert timed == {"default", "ring"}
    assert any("ring" in params.values() for params in asked)


def test_the_documented_api_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/api.py"))
    assert "(predicted)" in capsys.readouterr().out
    assert "collective=allreduce" in json.loads((tmp_path / "tuning.json").read_text())


@pytest.mark.slow
def test_an_emulated_search_exports_a_real_and_safe_gain(each_library, tmp_path):
    chosen = {"MPI4PY_LIBMPI": str(each_library.path)}
    words = ("--coll", "allreduce,bcast,reduce", "--nodes", "7", "--sizes", "32k")
    summary, _ = search(tmp_path, *words, "--budget", "50s", env=chosen)
    assert (summary["source"], summary["verified"]) == ("emulated", True)
    assert routes(summary) - {"default"}
    variables = variables_after(tmp_path / "env.sh")
    assert "emulat" not in str(variables).replace(str(tmp_path), "")
    run_awkward_calls(each_library, Shape(7), variables)

    assert len({m.stage for m in Store.read(tmp_path).all(MEASUREMENT)}) > 6
    (tmp_path / "env.sh").write_text("")
    ignored = tuner("verify", tmp_path, "--budget", "15s", env=chosen)
    assert (ignored.returncode, "env.sh is not as" in ignored.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.alone
def test_this_very_machine_is_tuned_for_real(tmp_path):
    words = ("--coll", "allreduce", "--nodes", "1", "--ppn", "2", "--sizes", "8,1M")
    summary, _ = search(tmp_path, *words, "--budget", "20s", env=LOOPBACK)
    assert (summary["source"], summary["verified"]) == ("measured", True)
    run = open_run(tmp_path)
    tried = {m.outcome.point.candidate.get("shm") for m in run.store.all(MEASUREMENT)}
    assert tried - {None}
    run_awkward_calls(
        run.library.mpi.installed, Shape(1, 2), source_script(tmp_path / "env.sh", {})
    )
