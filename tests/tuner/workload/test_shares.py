"""Where `tuner record` says that a run's time went."""

import json
import random
import struct

import pytest

from benchmarks.preload.recorder import RecordedRank, Tally
from tests.programs import HERE, build_program
from tests.support import tuner, undelayed_nodes
from topology.placement import Shape
from tuner.request import RecordedJob
from tuner.workload.calls import CallCount, read_recording
from tuner.workload.lateness import waiting_shares
from tuner.workload.shares import shares_of


@pytest.mark.parametrize(
    ("cause", "part"),
    [
        ("late_in_turns", "waiting"),
        ("late_root", "waiting"),
        ("slow_collective", "tunable"),
        ("messages", "other_mpi"),
    ],
)
def test_time_in_mpi_is_put_down_to_its_cause(library, tmp_path, cause, part):
    program = build_program(library.program("mpicc"), HERE / "late.c")
    launch = [library.program("mpiexec"), "-n", 3, program, cause]
    result = tuner("record", "--json", *launch, env=undelayed_nodes(Shape(3)), cwd=tmp_path)
    found = json.loads(result.stdout)
    shares = found["shares"]
    assert sum(shares.values()) == pytest.approx(1)
    assert max(shares.keys() - {"rest"}, key=shares.get) == part
    recording = read_recording(tmp_path / "calls.csv")
    again = shares_of(recording.calls, recording.job)
    assert (again.wall_s, again.most_speedup) == pytest.approx(
        (found["wall_seconds"], found["most_speedup"]), rel=1e-4
    )


def share_of(calls, sampled=slice(None)):
    """Each call is every rank's times of coming, of computing until then, inside, and in all."""
    job = []
    for rank, own in enumerate(zip(*calls, strict=True)):
        packed = [struct.pack("I4f", key, *times) for key, times in enumerate(own, start=1)]
        time_ns = round(1e9 * sum(times[2] for times in own))
        tally = Tally("allreduce", 8, 77, 2, len(own), time_ns, b"".join(packed[sampled]))
        job.append(RecordedRank(0, rank, 2, 1, "", "", "single", "", True, 1, 0, (tally,)))
    [share] = waiting_shares(job).values()
    return share


def test_a_rank_that_the_last_call_held_up_is_not_late():
    assert share_of([[(0, 0, 9, 9), (8, 0, 1, 1)]] * 4) == 0
    assert share_of([[(0, 0, 9, 9), (8, 8, 1, 1)]] * 4) == pytest.approx(0.8)


def test_work_beside_a_non_blocking_call_hides_lateness():
    assert share_of([[(0, 0, 3, 9), (8, 8, 1, 1)]] * 4) == pytest.approx(0.5)


@pytest.mark.parametrize("sampled", [slice(0, 32), slice(1, 33)])
def test_one_long_wait_counts_once_whether_or_not_it_is_sampled(sampled):
    times = (random.Random(seed).uniform(0.8, 1.2) for seed in range(1000))
    calls = [[(0, 0, 2000, 2000), (2000, 2000, 1, 1)], *([(0, 0, t, t)] * 2 for t in times)]
    assert share_of(calls, sampled) == pytest.approx(0.5, abs=0.05)


def test_the_most_gain_spares_waiting_and_what_cannot_be_tuned():
    calls = [CallCount("bcast", 8, 1, 4, 4, 3, 1), CallCount("scan", 8, 1, 4, 4, 2, 0.5)]
    shares = shares_of(calls, RecordedJob(4, 4, 10, 1))
    assert list(shares.json["shares"].values()) == pytest.approx([0.2, 0.15, 0.15, 0.1, 0.4])
    assert shares.most_speedup == pytest.approx(1.25)
    assert "too little" not in shares.sentence
    assert "too little to bother" in shares_of(calls, RecordedJob(4, 4, 100, 1)).sentence


def test_threads_cannot_spend_more_than_the_wall_time():
    shares = shares_of([CallCount("bcast", 8, 1, 4, 4, 15)], RecordedJob(4, 4, 10, 15))
    assert (shares.wall_s, shares.most_speedup) == pytest.approx((10, 2))


def test_wall_times_add_up_over_files_unless_one_lacks_it(tmp_path):
    first, second, older = (tmp_path / name for name in "abc")
    header = "op,bytes,count,seconds,wall_seconds,other_mpi_seconds\n"
    first.write_text(f"{header}bcast,8,1,1,10,2\nbcast,16,1,1,10,2\n")
    second.write_text(f"{header}bcast,8,1,1,5,1\n")
    older.write_text("op,bytes,count,seconds\nbcast,8,1,1\n")
    assert read_recording(first, second).job == RecordedJob(wall_s=15, other_mpi_s=3)
    assert read_recording(first, older).job == RecordedJob()
