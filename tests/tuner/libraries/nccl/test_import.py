import json
import random

import pytest

from tests.support import tuner
from tests.tuner.libraries.nccl.support import HEADER, csv_choice, log_text
from topology.errors import TunerError
from tuner.libraries.nccl import imported
from tuner.libraries.nccl.labelled import Given, read_labelled
from tuner.report.summary import remarks

SIZES = (1024, 4096, 16384, 65536)


def tuning_file(run):
    return run.export.texts[run.library.tuning_file]


@pytest.fixture
def run_import(tmp_path, monkeypatch):
    """Take (label, times) pairs, and write no report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tuner.pipeline.deliver.write_report", lambda run: None)

    def run(*logs, out="out", **given):
        arguments = []
        for index, (label, content) in enumerate(logs):
            text = content if isinstance(content, str) else flat(*content)
            (tmp_path / f"{index}=.log").write_text(text)
            arguments.append(f"{label}={index}=.log")
        return imported.import_logs(*read_labelled(arguments, Given(**given)), tmp_path / out)

    return run


def flat(*times_us):
    return log_text(dict(zip(SIZES, times_us, strict=True)))


def choices(run):
    return [str(row.choice) for row in run.result.rows]


def test_lone_logs_show_only_large_gains(run_import):
    run = run_import(("default", [100] * 4), ("Tree/LL/8", [50, 50, 95, 200]))
    assert choices(run) == ["tree channels=8 protocol=ll"] * 2 + ["default"] * 2
    assert csv_choice(tuning_file(run), "allreduce", 1024, 2, 4) == "tree/ll/8"
    said = " ".join(remarks(run))
    assert "imported and unverified" in said
    assert csv_choice(tuning_file(run), "allreduce", 65536, 2, 4) is None


def test_repeated_logs_show_small_gains(run_import):
    logs = [("default", [100 + i / 10] * 4) for i in range(3)]
    logs += [("ring/ll", [94 - i / 10] * 4) for i in range(3)]
    assert choices(run_import(*logs)) == ["ring protocol=ll"] * 4


@pytest.mark.parametrize("repeats", [1, 3])
def test_noise_is_no_gain(run_import, repeats):
    chance, false_gains = random.Random(1), 0

    def noisy():
        luck = chance.lognormvariate(0, 0.03)
        places = ({s: 100 * luck * chance.lognormvariate(0, 0.03) for s in SIZES} for _ in "oi")
        return log_text(*places)

    labels = ["default", "ring/ll", "ring/ll128", "tree/ll", "tree/simple"] * repeats
    for number in range(20):
        run = run_import(*((label, noisy()) for label in labels), out=f"out{number}")
        false_gains += bool(run.result.plan.rules)
    assert false_gains <= 1


BARE = HEADER + "8 2 float sum -1 9 1 1 0 9 1 1 0\n"
WHOLE = {"library": "rccl", "nodes": 2, "ppn": 8, "coll": "all_reduce"}


@pytest.mark.parametrize(
    ("label", "text", "given", "message"),
    [
        ("ring", flat(1, 2, 3, 4), {}, "does not say its settings"),
        ("rign/ll", flat(1, 2, 3, 4), {}, "did you mean 'ring'"),
        ("ring/ll/-1", flat(1, 2, 3, 4), {}, "channels must be"),
        ("default", flat(1, 2, 3, 4), {}, "nothing to compare"),
        ("ring/ll", flat(9, 9, 9, 9), {}, "give each log once"),
        ("ring/ll", flat(1, 2, 3, 4), {"nodes": 4}, "lists 4 ranks on 2 nodes"),
        ("ring/ll", flat(1, 2, 3, 4), {"library": "rccl"}, "mixed"),
        ("ring/ll", flat(1, 2, 3, 4).replace("float", "half"), {}, "differ in data type"),
        ("ring/ll", flat(1, 2, 3, 4).replace("H100", "H200"), {}, "different GPUs"),
        ("ring/ll", BARE, {}, "give --nodes and --ppn"),
        ("ring/ll", BARE, {"nodes": 2, "ppn": 2}, "give --coll"),
        ("ring/ll", BARE, {"nodes": 2, "ppn": 2, "coll": "bcast"}, "not those of bcast"),
    ],
)
def test_what_is_unclear_is_refused(run_import, label, text, given, message):
    with pytest.raises(TunerError, match=message):
        run_import(("default", [9] * 4), (label, text), **given)


def test_options_say_what_the_logs_do_not(run_import):
    logs = ("default", BARE), ("tree/ll", BARE.replace("9", "3"))
    assert tuning_file(run_import(*logs, **WHOLE)).endswith("\nallreduce,8,8,tree,ll,-1,2,16\n")
    with pytest.raises(TunerError, match="give --library"):
        run_import(*logs, **WHOLE | {"library": None})
    with pytest.raises(TunerError, match="holds a different run"):
        run_import(logs[0], ("ring/ll", logs[1][1]), **WHOLE)


@pytest.mark.slow
def test_the_other_commands_serve_an_imported_folder(tmp_path):
    (tmp_path / "a").write_text(flat(100, 100, 100, 100))
    (tmp_path / "b").write_text(flat(50, 50, 100, 100))
    out = tmp_path / "it's out"
    done = tuner("nccl", "import", "default=a", "tree/ll=b", "--out", out, "--json", cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert (summary["source"], summary["verified"]) == ("imported", False)
    assert "imported" in (out / "report.html").read_text()
    exported = (out / "nccl-tuner.csv").read_text()
    (out / "nccl-tuner.csv").unlink()
    assert tuner("export", out).stdout == exported
    env = tuner("env", out)
    assert "NCCL_TUNER_CONFIG_FILE=" in env.stdout
    assert "unverified" in env.stderr
    assert (out / "nccl-tuner.csv").read_text() == exported
    refused = tuner("verify", out)
    assert (refused.returncode, "tuned NCCL" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    "copied",
    [
        lambda text: text + text.replace(" on n", " on m"),
        lambda text: text.partition(HEADER)[0] + text,
        lambda text: text.replace("Pid 7 on n0", "Group 0 Pid 7 on n0").replace(
            "Pid 7 on n1", "Group 1 Pid 7 on n1"
        ),
    ],
    ids=["on other hosts", "on the same hosts", "split"],
)
def test_separate_jobs_do_not_pass_for_one(run_import, copied):
    with pytest.raises(TunerError, match="2 separate jobs"):
        run_import(("default", copied(flat(9, 9, 9, 9))), ("ring/ll", (5, 5, 5, 5)))


def test_imported_rows_count_nodes_as_the_log_does(run_import):
    said = "n0:7:7 [0] NCCL INFO comm 0x1 rank 0 nRanks 4 nNodes 1 localRanks 4\n"
    run = run_import(("default", said + flat(9, 9, 9, 9)), ("tree/ll/8", (5, 5, 5, 5)))
    assert "tree,ll,8,1,4" in tuning_file(run)
    assert ",2,4\n" not in tuning_file(run)


def test_each_layout_of_a_sweep_is_compared_with_itself(run_import):
    said = "n0:7:7 [0] NCCL INFO comm 0x1 rank 0 nRanks 6 nNodes 1 localRanks 6\n"
    default = log_text({8: 40}) + log_text({8: 60}, nodes=3) + said + log_text({8: 50}, nodes=4)
    tree = log_text({8: 55}, nodes=4) + log_text({8: 30}, nodes=3) + log_text({8: 20})
    run = run_import(("default", default), ("tree/ll", tree))
    gains = {str(row.shape): row.speedup.ratio for row in run.result.rows}
    assert gains == pytest.approx({"2x2": 2, "3x2": 2, "4x2": 1})
    assert tuning_file(run).splitlines()[2:] == [
        "allreduce,8,8,tree,ll,-1,2,4",
        "allreduce,8,8,tree,ll,-1,1,6",
    ]


def test_a_suite_is_imported_without_what_no_tuner_serves(run_import, caplog):
    default = log_text({8: 40}) + log_text({8: 1}, program="sendrecv_perf")
    ring = log_text({8: 99}, program="sendrecv_perf") + log_text({8: 20})
    [row] = run_import(("default", default), ("ring/ll", ring)).result.rows
    assert (row.collective, row.speedup.ratio) == ("allreduce", pytest.approx(2))
    assert "skipped sendrecv_perf" in caplog.text


@pytest.mark.parametrize("text", [BARE, flat(9, 9, 9, 9).partition("\n")[2]])
def test_runs_that_cannot_be_told_apart_are_not_averaged(run_import, text):
    with pytest.raises(TunerError, match="2 runs that do not name"):
        run_import(("default", 2 * text), library="nccl", nodes=2, ppn=2, coll="allreduce")
