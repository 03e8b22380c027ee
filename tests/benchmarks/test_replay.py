import sys
from subprocess import run

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Failure, Point
from benchmarks.evaluators.replay import Overheads, ReplayEvaluator, read_timings
from tests.support import ROOT
from topology.errors import TunerError
from topology.placement import Shape

HEADER = "collective,algorithm,nodes,ppn,bytes,time_us\n"
CLEAN = HEADER + "bcast,ring,8,1,64,2.5\nbcast,ring,8,1,64,3\nbcast,tree,8,1,64,1\n"
RING, TREE = (Point(Shape(8), Candidate("bcast", name), 64) for name in ("ring", "tree"))
TIMINGS = {RING: [2.5, 3.0], TREE: [1.0]}


def read(folder, text):
    (folder / "timings.csv").write_bytes(text.encode())
    return read_timings(folder / "timings.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("bcast", '"Bcast"').replace('" ,', '",'),
        "# a note\nOur timings,,,\n" + CLEAN.replace("time_us", "Time_US"),
        "Timings by algorithm\n" + CLEAN,
    ],
)
def test_reads_a_file_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == TIMINGS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no timings"),
        (HEADER, "holds no timings"),
        (CLEAN.replace("nodes", "nodse"), "line 1: .*did you mean 'nodes'"),
        (CLEAN.replace("2.5", "2,5"), "line 2: it has more fields"),
        (CLEAN.replace("2.5", "nan"), "line 2: time_us is 'nan'"),
        (CLEAN.replace("tree,8", "tree,0"), "line 4: nodes is '0'"),
        (CLEAN + "bcast,tree", "line 5: nodes is ''"),
    ],
)
def test_names_the_cause_and_the_line(tmp_path, text, message):
    with pytest.raises(TunerError, match=message):
        read(tmp_path, text)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.text('0,;."\n\t\0e-#x', max_size=4))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, start, length, patch):
    try:
        timings = read(
            tmp_path_factory.getbasetemp(), CLEAN[:start] + patch + CLEAN[start + length :]
        )
    except TunerError as error:
        assert "timings.csv" in str(error)
    else:
        assert min(min(times) for times in timings.values()) > 0


def test_draws_recorded_samples_and_charges_for_launches():
    overheads = Overheads(2.0, 0.5, lambda point: "tree" if point == TREE else None)
    evaluator = ReplayEvaluator(TIMINGS, seed=0, overheads=overheads)
    samples = list(evaluator.measure([RING, TREE, *[RING] * 18]))
    assert {sample.time_us for sample in samples if sample.point == RING} == {2.5, 3.0}
    assert evaluator.launches == 2
    sampled_s = sum(sample.time_us for sample in samples) * 1e-6
    assert evaluator.spent_s == pytest.approx(4 + 10 + sampled_s, abs=1e-9)
    [outcome] = evaluator.measure([Point(Shape(9), RING.candidate, 64)])
    assert isinstance(outcome, Failure)


def test_the_replay_script_reports_regret_and_cost(tmp_path):
    rows = [
        f"bcast,a{i},{nodes},1,{size},{(1 + i) * (10 + size / 100)}\n"
        for i in range(8)
        for nodes in (8, 16)
        for size in (64, 4096, 262_144)
    ]
    (tmp_path / "t.csv").write_text(HEADER + "".join(rows))
    command = [sys.executable, ROOT / "evaluation/replay.py", tmp_path / "t.csv", "--json"]
    result = orjson.loads(run([*command, "--seeds=1"], capture_output=True, timeout=120).stdout)
    assert result["regret"] == 1
    assert 0 < result["cost_fraction"] <= 0.02
