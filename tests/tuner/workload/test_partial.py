"""`tuner record` on jobs that do not end well, or whose ranks do not all have the recorder."""

import os
import signal
import subprocess
import sys

import pytest

from tests.programs import HERE, build_program
from tests.support import tuner, undelayed_nodes, wait_for
from topology.placement import Shape
from tuner.workload.calls import read_recording
from tuner.workload.recording import Tap

PROFILER = """
#include <mpi.h>
#include <stdio.h>
static int seen;
int MPI_Allreduce(const void *in, void *out, int n, MPI_Datatype t, MPI_Op op, MPI_Comm comm) {
    seen++;
    return PMPI_Allreduce(in, out, n, t, op, comm);
}
int MPI_Finalize(void) {
    printf("%d\\n", seen);
    return PMPI_Finalize();
}
"""


@pytest.fixture(scope="module")
def program(library):
    return build_program(library.program("mpicc"), HERE / "unfinished.c")


@pytest.fixture
def record(library, program, tmp_path):
    def record(script):
        line = script.format(mpiexec=library.program("mpiexec"), program=program)
        return tuner("record", "sh", "-c", line, env=undelayed_nodes(Shape(2)), cwd=tmp_path)

    return record


def calls_in(path):
    calls = read_recording(path).calls if path.exists() else ()
    return [(c.collective, c.size_bytes, c.count, c.ranks, c.nodes) for c in calls]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_at_its_time_limit_keeps_its_calls(library, program, tmp_path, ending):
    launch = [library.program("mpiexec"), "-n", "2", program, "hang"]
    words = [sys.executable, "-m", "tuner", "record", "--", *launch]
    environment, path = os.environ | undelayed_nodes(Shape(2)), tmp_path / "calls.csv"
    with subprocess.Popen(words, cwd=tmp_path, env=environment, start_new_session=True) as process:
        try:
            wait_for(lambda: calls_in(path) == [("allreduce", 8, 100, 2, 2)])
        finally:
            os.killpg(process.pid, ending)
    assert calls_in(path) == [("allreduce", 8, 100, 2, 2)]
    assert read_recording(path).partial == "the job did not reach MPI_Finalize"


@pytest.mark.parametrize("ending", ["abort", "exit"])
def test_a_launch_that_dies_is_counted_and_earlier_files_stay(record, tmp_path, ending):
    earlier = [tmp_path / "calls.csv", tmp_path / "calls.partial.csv"]
    for path in earlier:
        path.write_text("earlier")
    result = record(f"{{mpiexec}} -n 2 {{program}} {ending}; {{mpiexec}} -n 2 {{program}} finalize")
    assert result.returncode == 0
    assert "partial: 1 of 2 launches did not reach" in " ".join(result.stderr.split())
    assert calls_in(tmp_path / "calls.partial-2.csv") == [("allreduce", 8, 200, 2, 2)]
    assert [path.read_text() for path in earlier] == ["earlier", "earlier"]


def test_a_whole_recording_replaces_the_earlier_file(record, tmp_path):
    (tmp_path / "calls.csv").write_text("earlier")
    saved = "for i in $(seq 600); do test -e calls.partial.csv && exit; sleep 0.1; done; exit 1"
    assert record("{mpiexec} -n 2 {program} finalize; " + saved).returncode == 0
    assert read_recording(tmp_path / "calls.csv").partial is None
    assert [path.name for path in tmp_path.iterdir()] == ["calls.csv"]


def test_ranks_without_the_recorder_are_not_waited_for(record, tmp_path):
    result = record("{mpiexec} -n 1 env -u LD_PRELOAD {program} finalize : -n 1 {program} finalize")
    assert result.returncode == 0
    assert calls_in(tmp_path / "calls.csv") == [("allreduce", 8, 100, 2, 2)]
    assert "only 1 of 2 ranks" in read_recording(tmp_path / "calls.csv").partial


def test_a_profiler_before_or_behind_sees_every_call(record, library, tmp_path):
    (tmp_path / "profiler.c").write_text(PROFILER)
    build = [library.program("mpicc"), "-shared", "-fPIC", "profiler.c", "-o", "profiler.so"]
    subprocess.run(build, cwd=tmp_path, check=True, timeout=120)
    rank = '-n 1 env LD_PRELOAD="{}" {{program}} finalize'
    orders = ("./profiler.so:$LD_PRELOAD", "$LD_PRELOAD:./profiler.so")
    result = record("{mpiexec} " + " : ".join(map(rank.format, orders)))
    assert result.stdout.split() == ["100", "100"]
    assert calls_in(tmp_path / "calls.csv") == [("allreduce", 8, 100, 2, 2)]
    assert read_recording(tmp_path / "calls.csv").partial is None


def test_ranks_whose_files_are_old_do_not_lower_the_count(tmp_path):
    for rank, calls in enumerate((90, 30, 30, 0)):
        facts = (f"{rank} {rank} 4 0", "", f"node{rank // 2}", "single", "", "0 1000 0")
        rows = f"bcast 8 77 4 {calls} {calls * 10**9} \n" if calls else ""
        (tmp_path / f"rank-00000{rank}").write_text("\0".join((*facts, rows)))
    [call] = Tap({}, tmp_path).recording().calls
    assert (call.count, call.ranks, call.nodes, call.seconds) == (90, 4, 2, pytest.approx(90))
