"""A folder deploys one whole export, whatever happened to it."""

import json
import os
import random
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from tests.safety.support import rule
from tests.support import ROOT, tuner
from tests.tuner.runs import exported_run, variables_after
from topology.errors import TunerError
from topology.placement import Shape
from tuner import export_tuning, run_search
from tuner.export.publish import hand_out, restore
from tuner.libraries import open_run
from tuner.libraries.mpich.export import EXPORTED_NAMES
from tuner.pipeline.deliver import deliver, keep_earlier_export
from tuner.plan import Plan
from tuner.report.summary import summary_of
from tuner.storage.records import RESULT
from tuner.storage.store import Store

TUNING_FILE = "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"
SLOW_UPLINKS = """
groups = [["h[1-2]", "h[3-4]"], ["h[5-6]", "h[7-8]"]]
nodes = "h1,h5,h3,h7,h6,h2,h8,h4"
[network]
same_switch = { latency = "1 us", bandwidth = "25 GB/s" }
same_group = { latency = "4 us", bandwidth = "5 GB/s" }
across_groups = { latency = "20 us", bandwidth = "1 GB/s" }
send_overhead = "1 us"
"""


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("tuner.pipeline.deliver.write_report", lambda run: None)


def search(collective, folder):
    run_search(collective, 6, sizes="8,4k", backend="model", out=folder)


def exported(folder):
    return {n: (folder / n).read_bytes() for n in EXPORTED_NAMES if (folder / n).exists()}


def test_a_search_killed_at_any_step_of_its_export_deploys_a_whole_one(tmp_path, monkeypatch):
    folder, first = tmp_path / "run", tmp_path / "first"
    search("bcast", folder)
    shutil.copytree(folder, first)
    search("allreduce", folder)
    old, new, real_replace = exported(first), exported(folder), Path.replace
    assert old["tuning.json"] != new["tuning.json"]

    for steps in range(len(new) + 1):
        shutil.rmtree(folder)
        shutil.copytree(first, folder)
        allowed = iter(range(steps))

        def interrupted(source, target, allowed=allowed):
            if target.parent == folder and next(allowed, None) is None:
                raise KeyboardInterrupt
            return real_replace(source, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", interrupted)
            search("allreduce", folder)
        named = Path(variables_after(folder / "env.sh")[TUNING_FILE])
        assert exported(named.parent) in (old, new)
        restore(open_run(folder))
        assert exported(folder) == new


@pytest.mark.parametrize(
    "name", ["version-1/mpich-run", "version-2/openmpi-run", "version-2/nccl-run"]
)
def test_what_a_job_was_handed_outlasts_the_next_result(tmp_path, name):
    folder = shutil.copytree(ROOT / "tests/stored" / name, tmp_path / "run")
    lines = tuner("env", folder).stdout + (folder / "env.sh").read_text()
    named = set(map(Path, re.findall(rf"{folder}/[\w./-]+", lines)))
    handed = {path: path.read_bytes() for path in named}
    run = open_run(folder)
    with Store.write(folder) as store:
        keep_earlier_export(replace(run, store=store))
        store.add(RESULT, replace(run.result, plan=Plan()))
        deliver(folder, store, type(run.library))
    restore(open_run(folder))
    assert (folder / run.library.tuning_file).read_bytes() not in handed.values()
    assert handed and handed == {path: path.read_bytes() for path in named}


def test_a_script_of_an_earlier_release_is_replaced_and_kept(tmp_path, caplog):
    search("bcast", tmp_path)
    current, old = (
        (tmp_path / "env.sh").read_text(),
        f"export {TUNING_FILE}={tmp_path}/tuning.json\nulimit -c 0\n",
    )
    (tmp_path / "env.sh").write_text(old)
    assert restore(open_run(tmp_path)) == []
    assert [(tmp_path / name).read_text() for name in ("env.sh", "replaced-env.sh")] == [
        current,
        old,
    ]
    (tmp_path / "env.sh").write_text(current + "ulimit -c 0\n")
    shutil.rmtree(tmp_path / "exports")
    assert restore(open_run(tmp_path)) == ["env.sh"]
    assert (tmp_path / "env.sh").read_text() == current + "ulimit -c 0\n"


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_of_an_earlier_release_is_rebuilt_unless_it_was_edited_since(is_edited, tmp_path):
    search("bcast", tmp_path)
    current = (file := tmp_path / "tuning.json").read_text()
    shutil.rmtree(tmp_path / "exports")
    (tmp_path / "env.sh").unlink()
    file.write_text(old := current + "// as it was written then\n")
    os.utime(file, (0, (tmp_path / "summary.json").stat().st_mtime + (3600 if is_edited else -1)))
    assert restore(open_run(tmp_path)) == ["tuning.json"] * is_edited
    assert file.read_text() == (old if is_edited else current)
    assert is_edited or (tmp_path / "replaced-tuning.json").read_text() == old


def test_a_read_only_folder_is_handed_out_from_the_cache(tmp_path, monkeypatch):
    search("bcast", folder := tmp_path / "run")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("os.access", lambda path, mode: False)
    assert hand_out(open_run(folder)).parent == folder / "exports"
    shutil.rmtree(folder / "exports")
    lasting = hand_out(open_run(folder))
    assert lasting.is_relative_to(tmp_path / "cache") and not (folder / "exports").exists()
    assert (lasting / "tuning.json").read_text() == (folder / "tuning.json").read_text()


def test_an_edited_file_stays_and_is_warned_about(tmp_path, caplog):
    search("bcast", tmp_path)
    edited = (tmp_path / "tuning.json").read_text() + "// mine\n"
    (tmp_path / "tuning.json").write_text(edited)
    (tmp_path / "env.sh").unlink()
    restore(open_run(tmp_path))
    assert (tmp_path / "tuning.json").read_text() == edited
    assert Path(variables_after(tmp_path / "env.sh")[TUNING_FILE]).read_text() == edited
    assert "tuning.json is not as the store would export it" in caplog.text


def test_an_earlier_export_can_be_deployed_again(tmp_path):
    search("bcast", tmp_path)
    first, earlier = (tmp_path / "tuning.json").read_text(), tmp_path / "earlier-1"
    search("allreduce", tmp_path)
    named = Path(variables_after(earlier / "env.sh")[TUNING_FILE])
    assert (named.parents[2], named.read_text()) == (earlier, first)
    assert (earlier / "tuning.json").read_text() == first == export_tuning(earlier)

    shutil.copy(tmp_path / "env.sh", earlier)  # as version 1.0 left it
    assert f"{TUNING_FILE}={named}\n" in tuner("env", earlier).stdout
    assert variables_after(earlier / "env.sh")[TUNING_FILE] == str(named)
    assert "is not a run's folder" in tuner("env", tmp_path / "earlier-3").stderr


def test_the_model_exports_no_size_that_it_predicts_slower(tmp_path):
    (tmp_path / "net.toml").write_text(SLOW_UPLINKS)
    options = {"backend": "model", "topology": tmp_path / "net.toml", "out": tmp_path / "run"}
    [result] = run_search("allreduce", 8, **options)["results"]
    assert min(size["speedup"] for size in result["sizes"]) >= 1 < result["speedup"]


def places_in(value):
    """Every container in a JSON value, with each of its keys or indices."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list) and key != "cvars":
            yield from places_in(value[key])


@pytest.mark.parametrize("name", ["mpich-run", "nccl-run"])
def test_a_damaged_record_is_named_by_its_line(tmp_path, name):
    lines = (ROOT / "tests/stored/version-1" / name / "store.jsonl").read_text().splitlines()
    lines = [line for line in lines if not line.startswith(('{"measurement', '{"prediction'))]
    last = {next(iter(json.loads(line))): index for index, line in enumerate(lines)}
    draw, messages = random.Random(0), []
    for _ in range(150):
        index = last[draw.choice(["setup", "result"])]
        record = json.loads(lines[index])
        container, key = draw.choice(list(places_in(record))[1:])
        if draw.random() < 0.3:
            del container[key]
        else:
            container[key] = draw.choice(["x", 0, -1, []])
        damaged = [*lines[:index], json.dumps(record), *lines[index + 1 :]]
        (tmp_path / "store.jsonl").write_text("\n".join(damaged) + "\n")
        try:
            run = open_run(tmp_path)
        except TunerError as error:
            messages.append(str(error))
            assert f"line {index + 1}: damaged" in str(error) or "setup" in record
            continue
        summary_of(run)
        with suppress(TunerError):
            export_tuning(tmp_path)
    assert any("delete that one line" in message for message in messages)
    assert any("restore that line" in message for message in messages)


def test_a_stored_rule_with_a_fault_learnt_since_is_no_longer_deployed(
    library_43, tmp_path, monkeypatch, caplog
):
    shape, faulty = Shape(8), Candidate.of("allreduce", "recursive_multiplying", k=8)
    plan = Plan(
        (rule(faulty, shape, 8, 512), rule(Candidate("allreduce", "ring"), shape, 513, 999))
    )
    with monkeypatch.context() as patch:
        patch.setattr("algorithms.mpich.faults.KNOWN_FAULTS", ())
        exported_run(library_43, shape, plan, tmp_path)
    assert "recursive_multiplying" in (tmp_path / "tuning.json").read_text()
    restore(open_run(tmp_path))
    deployed = (tmp_path / "tuning.json").read_text()
    assert "recursive_multiplying" not in deployed
    assert "MPIR_Allreduce_intra_ring" in deployed
    assert "MPI_LONG_DOUBLE_INT" in caplog.text
