"""The worker's batches and clocks: on simulated ranks whose truth is known, then on real ones."""

import os
import shlex
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from itertools import count, cycle
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators import session
from benchmarks.evaluators.interface import Failure, Point, Sample
from benchmarks.launch.launchers import CustomLauncher
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from benchmarks.worker.clock import Clock, Reading, sync_interval_s
from benchmarks.worker.timing import Timing, time_in_batches, worst
from tests.programs import HERE
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.request import Machine

US = 1e-6
SHAPE = Shape(1, 2)


def pipelined_bcast(costs_s):
    """Let the root leave at once, and the receiver take each call once done with the last."""

    def run(batch):
        started, finished, free_s = [], [], 0.0
        for index in range(batch.calls):
            due_s = index * batch.period_s
            began_s = max(due_s, free_s)
            free_s = began_s + next(costs_s)
            started.append(began_s - due_s)
            finished.append(free_s - due_s)
        root = Timing(0.0, [0.0] * batch.calls, [0.1 * US] * batch.calls, True)
        return worst([root, Timing(0.0, started, finished, True)])

    return run


@pytest.mark.parametrize(
    ("first_us", "usual_us"),
    [([4000, 30, 9], 0.3), ([1], 20), ([700, 500, 400], 300), ([5] * 60 + [900], 5), ([], 9000)],
    ids=["cold", "period too short", "warming slowly", "a rank descheduled", "long"],
)
def test_samples_are_those_of_a_hot_call_alone(first_us, usual_us):
    costs_s = (time_us * US for time_us in [*first_us, *[usual_us] * 1000])
    times_s = time_in_batches(pipelined_bcast(costs_s))
    assert times_s == pytest.approx([usual_us * US] * max(1, len(times_s)))


def test_calls_that_cool_while_ranks_wait_are_timed_close_together():
    def run(batch):
        idle_s = max(0.0, batch.period_s - 500 * US)
        costs_s = [(500 + 500 / 3**index) * US + idle_s / 3 for index in range(batch.calls)]
        return pipelined_bcast(iter(costs_s))(batch)

    assert max(time_in_batches(run)) < 1.25 * 500 * US


def test_calls_that_vary_widely_do_not_search_for_a_period_for_long():
    batches, costs_s = [], cycle([100 * US, 140 * US, 100 * US])
    run = pipelined_bcast(costs_s)
    times_s = time_in_batches(lambda batch: batches.append(batch) or run(batch))
    assert len(batches) <= 4 + len(times_s) and 100 * US <= min(times_s) <= max(times_s) < 120 * US


FAULTS_OF_TWO_BUFFERS = """
import ctypes, resource
from benchmarks.worker.heap import forget_larger_blocks

def call(size_bytes):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    buffers = [ctypes.create_string_buffer(b"1" * 8, size_bytes) for _ in range(2)]
    for buffer in buffers:
        ctypes.memset(buffer, 1, size_bytes)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

for size_bytes in (8 << 20, 8 << 20, 1 << 20, 1 << 20, 1 << 20):
    forget_larger_blocks(size_bytes)
    faults = call(size_bytes)
print(faults)
"""


@pytest.mark.parametrize(
    "site",
    [{}, {"GLIBC_TUNABLES": "glibc.malloc.trim_threshold=0x8000000:glibc.malloc.mmap_max=0"}],
)
def test_a_larger_call_hides_no_page_faults_unless_the_site_keeps_its_memory(site):
    command = [sys.executable, "-c", FAULTS_OF_TWO_BUFFERS]
    faults = int(subprocess.check_output(command, env=os.environ | site, timeout=60))
    assert (faults > 0) == (not site)


def test_a_batch_that_a_busy_machine_spoils_is_no_sample_while_another_can_be():
    clean, numbers = pipelined_bcast(cycle([2 * US])), count()

    def run(batch):
        is_spoiled = next(numbers) != 8
        late = Timing(0.0, [4e-3] * batch.calls, [4e-3 + 2 * US] * batch.calls, True)
        return late if is_spoiled else clean(batch)

    assert time_in_batches(run) == pytest.approx([2 * US])


def test_ranks_that_never_start_on_time_still_give_samples():
    def run(batch):
        return Timing(0.0, [1e-3] * batch.calls, [1.1e-3] * batch.calls, True)

    assert time_in_batches(run) == [1.1e-3]


def test_many_reports_become_one_of_the_same_size():
    reports = [Timing(-rank, [rank, 0], [5, 40 - rank], rank != 7) for rank in range(33)]
    assert worst(reports) == Timing(0, [32, 0], [5, 40], False)


def reading(at_s, out_s, back_s, ahead_s=100.0):
    return Reading(at_s, at_s + out_s + ahead_s, at_s + out_s + back_s)


def test_one_bad_round_trip_spoils_neither_the_offset_nor_the_latency():
    clock = Clock()
    clock.learn([reading(1, 2 * US, 2 * US), reading(1.1, 90 * US, 2 * US)], teachers_offset_s=7)
    clock.learn([reading(1.2, 4000 * US, 2 * US)], teachers_offset_s=7)
    assert clock.offset_s == pytest.approx(107, abs=0.01 * US)
    assert clock.round_trip_s == pytest.approx(4 * US)


def test_drift_is_followed():
    clock = Clock()
    clock.learn([reading(1, 2 * US, 2 * US)], 0)
    clock.learn([reading(2, 3 * US, 3 * US, ahead_s=100 + 10 * US)], 0)
    assert clock.offset_s == pytest.approx(100 + 10 * US, abs=0.01 * US)


def test_ranks_of_one_machine_agree_exactly():
    clock = Clock()
    clock.learn([reading(1, 1 * US, 3 * US, ahead_s=0)], teachers_offset_s=7)
    assert clock.offset_s == 7


def test_a_late_rank_does_not_postpone_the_next_sync():
    assert sync_interval_s(sync_took_s=1, round_trip_s=4 * US) <= 0.1
    assert sync_interval_s(sync_took_s=0.1, round_trip_s=0.002) == pytest.approx(2.5)


@pytest.fixture
def preload(library, monkeypatch):
    def preload(source):
        built = shared_library([HERE / source], library.program("mpicc"))
        for name, value in preloading(built).items():
            monkeypatch.setenv(name, value)

    return preload


def outcomes_of(site, *candidates):
    points = [Point(SHAPE, candidate, 4096, root=1) for candidate in candidates]
    with closing(site.evaluator()) as evaluator:
        return list(evaluator.measure(points))


@pytest.mark.slow
@pytest.mark.alone  # ranks that wait for a core take the network for slow, and use no loop
@pytest.mark.parametrize("seen_by", ["all", "rank 0", "none"])
def test_the_compiled_loop_calls_a_preloaded_library_on_all_ranks_or_none(
    seen_by, preload, monkeypatch, tmp_path
):
    preload("watched.c")
    monkeypatch.setenv("WATCH_FOLDER", str(tmp_path))
    for rank in range(SHAPE.ranks):
        (tmp_path / str(rank)).mkdir()
        if seen_by in ("all", f"rank {rank}"):
            (tmp_path / str(rank) / "loop.so").symlink_to(session.compiled_loop())
    monkeypatch.setattr(session, "compiled_loop", lambda: "./loop.so")
    site = open_site(Machine(), [SHAPE])
    apart = ["sh", "-c", 'cd "$WATCH_FOLDER/$PMI_RANK" && exec "$@"', "-"]
    launcher = CustomLauncher(shlex.join([*site.launcher.command(SHAPE, ()), *apart]))
    collectives = ("bcast", "allreduce", "reduce", "ireduce")
    outcomes = outcomes_of(replace(site, launcher=launcher), *map(Candidate, collectives))
    assert all(isinstance(outcome, Sample) for outcome in outcomes)
    callers = [Path(note.read_text()).name for note in tmp_path.glob("caller-*")]
    assert [name == "loop.so" for name in callers] == [seen_by == "all"] * SHAPE.ranks


def test_a_wrong_result_in_a_batch_is_caught(preload):
    preload("faulty.c")
    ring = Candidate.of("allreduce", "ring", composition="beta")
    [outcome] = outcomes_of(open_site(Machine(), [SHAPE]), ring)
    assert isinstance(outcome, Failure)
    assert outcome.kind == "wrong result"


def test_no_compiler_is_no_error(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert session.compiled_loop.__wrapped__() is None
