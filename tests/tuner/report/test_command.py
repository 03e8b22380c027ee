import csv
import io

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.replay import read_timings
from tests.support import tuner
from tests.tuner.report.stored import DEFAULT, TREE, sample, stored_run
from tuner.report.samples_csv import format_samples
from tuner.storage.records import Stage
from tuner.storage.store import Store


@pytest.fixture
def folder(tmp_path, library):
    with Store.write(tmp_path / "a run") as store:
        return stored_run(tmp_path / "a run", library, source="emulated", store=store).folder


def test_the_report_is_rebuilt_from_the_store_alone(folder):
    bare = {"MPI4PY_LIBMPI": str(folder / "absent.so"), "PATH": ""}
    done = tuner("report", folder, env=bare, afresh=True)
    assert (done.returncode, done.stdout) == (0, f"{folder / 'report.html'}\n"), done.stderr
    assert "1.59x faster" in (folder / "report.html").read_text()


def test_samples_export_as_timings_that_can_be_replayed(folder):
    path = folder / "samples.csv"
    assert tuner("report", folder, "--csv", path).returncode == 0
    assert list(csv.DictReader(io.StringIO(path.read_text())))[-1] == {
        "collective": "bcast",
        "algorithm": str(TREE),
        "nodes": "8",
        "ppn": "1",
        "bytes": "8",
        "time_us": str(sample(TREE, 8, luck=3.0).time_us),
        "root": "0",
        "source": "emulated",
        "stage": "confirm, round 1",
        "launch": "fresh 1",
        "spent_s": "18.0",
    }
    timings = read_timings(path)
    assert (len(timings), sum(map(len, timings.values()))) == (12, 18)


def test_the_samples_never_replace_the_store(folder):
    before = (folder / "store.jsonl").read_bytes()
    done = tuner("report", folder, "--csv", "store.jsonl", cwd=folder)
    assert done.returncode == 2
    assert "choose another file" in done.stderr
    assert (folder / "store.jsonl").read_bytes() == before


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", '\r=1,"\n', "12e45678"])
def test_text_stays_text_in_a_spreadsheet(tmp_path, text):
    run = stored_run(
        tmp_path, extra=[(Stage(text), sample(Candidate("bcast", text), 8, launch=text))]
    )
    *_, row = csv.DictReader(io.StringIO(format_samples(run), newline=""))
    assert row["algorithm"] == row["stage"] == row["launch"] == f"'{text}"


def test_samples_under_the_exported_files_are_not_the_defaults(tmp_path):
    extra = [(Stage("verify", under_export=True), sample(DEFAULT, 8))]
    *_, row = csv.DictReader(io.StringIO(format_samples(stored_run(tmp_path, extra=extra))))
    assert row["algorithm"] == "exported"
