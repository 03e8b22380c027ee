"""What `tuner search --calls` takes from a recording, and what it then predicts."""

import os
from dataclasses import replace

import pytest

from tests.safety.support import rule
from tests.tuner.report.stored import RIVAL, stored_run
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cli.queueing import repeat_options_for
from tuner.cli.search import command
from tuner.plan import Plan
from tuner.report.page import render
from tuner.report.summary import summary_of
from tuner.request import RecordedJob
from tuner.workload.carrying import carried
from tuner.workload.scope import LIBRARY_VARIABLE, search_request
from tuner.workload.weights import collective_efforts, weigher

RECORDED = """collective,bytes,count,ranks,nodes,seconds,thread_level,library
allreduce,4,9000,16,8,4,multiple,{library}
allreduce,6,10,16,8,0.5,multiple,{library}
bcast,2000000,20,4,4,3,multiple,{library}
allgather,16,100,16,8,0.49,multiple,{library}
reduce,64k,1,2,2,0.01,multiple,{library}
scan,8,100,16,8,1,multiple,{library}
allreduce,512,100,7,2,1,multiple,{library}
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.delenv(LIBRARY_VARIABLE, raising=False)
    (tmp_path / "libmpi.so").touch()
    (tmp_path / "calls.csv").write_text(RECORDED.format(library=tmp_path / "libmpi.so"))
    return tmp_path / "calls.csv"


def asked(*words):
    options = command.make_context("search", list(map(str, words))).params
    del options["as_json"]
    with search_request(**options) as request:
        return request, os.environ.get(LIBRARY_VARIABLE)


def test_a_recording_needs_no_other_flag(calls, caplog):
    request, library = asked("--calls", calls)
    assert request.collectives == ("allreduce", "bcast", "allgather")
    assert set(request.shapes) == {Shape(8, 2), Shape(4, 1)}
    assert request.sizes == (4, 8, 16, 2000000)
    assert request.most_buffer_bytes == 2000000
    assert request.machine.thread_level == "multiple"
    assert library == str(calls.with_name("libmpi.so"))
    assert LIBRARY_VARIABLE not in os.environ
    assert not caplog.messages


@pytest.mark.parametrize(
    ("flag", "value", "warning"),
    [
        ("--coll", "bcast", "--coll leaves out 62%"),
        ("--sizes", "8:1M", "--sizes leaves out 38%"),
        ("--nodes", "8", "--nodes leaves out 38%"),
        ("--ppn", "2", "--ppn leaves out 38%"),
        ("--thread-level", "single", "ran at thread level multiple"),
    ],
)
def test_a_flag_wins_with_a_warning(calls, caplog, flag, value, warning):
    assert asked("--calls", calls, flag, value)[0] != asked("--calls", calls)[0]
    [message] = caplog.messages
    assert warning in message


def test_calls_are_carried_to_a_layout_that_was_not_recorded(calls):
    layouts = {"8,4": "400,100", "2,1": "4,1", "4,4": "100,100", "4,2": "4,2", "1,1": "1,1"}
    rows = "".join(f"bcast,64,5,{layout},2,0.5\n" for layout in layouts)
    calls.write_text(f"op,bytes,count,ranks,nodes,seconds,waiting_seconds\n{rows}")
    request, _ = asked("--calls", calls, "--nodes", 100, "--ppn", 4)
    assert request.weights == tuple(
        ("bcast", 64, 5, *map(int, layout.split(",")), 2, 0.5) for layout in layouts.values()
    )
    assert request.recorded == RecordedJob(8, 4, carried_to=Shape(100, 4))
    assert not asked("--calls", calls, "--nodes", "2:16")[0].recorded.carried_to
    back = carried(request.weights, request.recorded, Shape(4, 2))
    assert back == (asked("--calls", calls)[0].weights, RecordedJob(8, 4))


def test_a_job_with_unequal_nodes_is_tuned_for_the_layout_asked_for(calls):
    calls.write_text("op,bytes,count,ranks,nodes,seconds\nbcast,64,5,7,2,1")
    request, _ = asked("--calls", calls, "--nodes", "2,6")
    assert request.shapes == (Shape(2, 4), Shape(6, 4))
    weight_of = weigher(request.weights, "bcast", (64, 512), request.shapes)
    assert [weight_of(64, shape) for shape in request.shapes] == [2, 2]


def test_waiting_draws_no_effort(calls):
    calls.write_text("op,bytes,count,seconds,waiting_seconds\nbarrier,0,5,9,9\nbcast,8,5,1,0")
    assert asked("--calls", calls, "--nodes", 2)[0].collectives == ("bcast",)


def test_three_columns_add_their_sizes_to_the_usual_ones(calls):
    calls.write_text("allreduce,4,1000\nbcast,4M,10")
    request, _ = asked("--calls", calls, "--hosts", "n[1-3]")
    usual, _ = asked("--coll", "bcast", "--nodes", 3)
    assert (request.shapes, request.sizes) == (usual.shapes, (4, *usual.sizes, 4 << 20))
    with pytest.raises(TunerError, match="give --nodes"):
        asked("--calls", calls)


def test_without_calls_the_flags_are_needed():
    with pytest.raises(TunerError, match="give --nodes, or --calls"):
        asked("--coll", "bcast")


def test_effort_follows_the_seconds_that_can_be_tuned(calls):
    weights = asked("--calls", calls)[0].weights
    efforts = {"allreduce": 2.25, "bcast": 1.5, "allgather": 0.245, "reduce": 0.05}
    assert collective_efforts(weights, list(efforts)) == pytest.approx(efforts)
    shapes = (Shape(8, 2), Shape(4, 1))
    weight_of = weigher(weights, "allreduce", (4, 512), shapes)
    assert [weight_of(size, s) for s in shapes for size in (4, 512)] == [4, 0.05, 0.05, 0.05]


def test_reach_and_gain_are_of_all_the_recorded_time(tmp_path, library):
    shape = Shape(8)
    run = stored_run(
        tmp_path, library, shapes=(shape,), sizes=(8, 512), plan=Plan((rule(RIVAL, shape, 1, 512),))
    )
    assert "reach" not in summary_of(run)
    weights = (
        ("bcast", 4, 1.0, 8, 8, 6.0),  # twice as fast
        ("bcast", 4096, 1.0, 8, 8, 1.0),
        ("bcast", 8, 1.0, 8, 2, 1.0),
        ("scan", 8, 1.0, 8, 8, 2.0),
    )
    attempt = replace(run.result.attempt, goal=replace(run.result.attempt.goal, weights=weights))
    run = replace(run, result=replace(run.result, attempt=attempt))
    summary = summary_of(run)
    figures = [summary[key] for key in ("reach", "tunable", "weighted_speedup")]
    assert figures == pytest.approx([0.6, 0.8, 10 / 7])
    assert "Rules reach 60%" in render(run).partition('id="verdict"')[0]


def test_several_files_are_merged(calls, caplog):
    other = calls.with_name("other.csv")
    other.write_text("op,bytes,count,ranks,nodes,seconds,partial\nallreduce,4,1000,16,8,2,killed")
    request, _ = asked("--calls", calls, "--calls", other)
    assert request.collectives == ("allreduce", "bcast", "allgather")
    assert request.weights[0] == ("allreduce", 4, 10_000, 16, 8, 6)
    assert "the recording is partial: killed" in caplog.messages


def test_a_batch_job_gets_every_file(tmp_path):
    words = ["--calls", str(tmp_path / "a"), "--calls", str(tmp_path / "b")]
    with command.make_context("search", words):
        assert repeat_options_for([])[-2:] == (f"--calls={tmp_path}/a", f"--calls={tmp_path}/b")


def test_a_job_of_known_ranks_is_spread_over_the_nodes(calls):
    calls.write_text("op,bytes,count,job_ranks\nbcast,8,1,12")
    assert asked("--calls", calls, "--nodes", 3)[0].shapes == (Shape(3, 4),)


def test_many_sizes_are_condensed_and_lose_no_weight(calls):
    rows = "".join(f"bcast,{size},2,0.5\n" for size in range(5000))
    calls.write_text(f"op,bytes,count,seconds\n{rows}bcast,3001,1,900")
    weights = asked("--calls", calls, "--nodes", 2)[0].weights
    assert len(weights) < 600
    assert weights[0][:3] == ("bcast", 3001, 3)
    assert (sum(w[2] for w in weights), sum(w[5] for w in weights)) == (10_001, 3400)
    assert max(w[1] for w in weights) == 4999
