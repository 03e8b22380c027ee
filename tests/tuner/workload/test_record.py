"""`tuner record` on programs whose calls are known."""

import csv
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.preload import recorder
from tests.benchmarks.test_selector import AWARE, AWARE_RULES, probe, selecting
from tests.programs import HERE, build_program
from tests.support import missing, tuner, undelayed_nodes, wait_for
from topology.placement import Shape
from tuner.workload.calls import read_recording
from tuner.workload.recording import tap


def counts_in(recording):
    return {(c.collective, c.size_bytes, c.ranks, c.nodes): c.count for c in recording.calls}


@pytest.fixture(scope="module")
def recorded(library, tmp_path_factory):
    path = tmp_path_factory.mktemp("record") / "my app's" / "calls.csv"
    program = build_program(library.program("mpicc"), HERE / "recorded.c")
    launch = [library.program("mpiexec"), "-n", 4, program, 3]
    return tuner("record", "-o", path, "--", *launch, env=undelayed_nodes(Shape(2, 2))), path


def test_output_and_status_are_the_programs(recorded):
    result, path = recorded
    assert (result.returncode, result.stdout) == (3, "sum 64\n")
    assert "can be tuned" in " ".join(result.stderr.split())
    assert list(path.parent.iterdir()) == [path]


def test_every_form_of_call_is_counted_once_by_size_and_communicator(recorded):
    counts = counts_in(read_recording(recorded[1]))
    assert {key: count for key, count in counts.items() if key[0] != "scan"} == {
        ("allreduce", 8, 4, 2): 3,
        ("allreduce", 20, 4, 2): 20,
        ("allgatherv", 10, 4, 2): 1,
        ("gather", 8, 4, 2): 1,
        ("bcast", 12, 2, 1): 2,
        ("bcast", 12, 2, 2): 2,
        ("barrier", 0, 0, 0): 1,
        ("iallreduce", 4, 4, 2): 1,
    }


def test_ever_new_sizes_share_rows_and_lose_no_call(recorded):
    scans = [call for call in read_recording(recorded[1]).calls if call.collective == "scan"]
    assert len(scans) < 2100
    assert sum(call.count for call in scans) == 4 * 5000


def test_a_non_blocking_call_lasts_through_its_wait(recorded):
    [call] = (c for c in read_recording(recorded[1]).calls if c.collective == "iallreduce")
    assert call.seconds > 0.04  # rank 0 comes 0.2 s late


def test_the_file_is_a_plain_table_that_notes_the_job(recorded, library):
    row = next(csv.DictReader(recorded[1].read_text().splitlines()))
    assert list(row)[:6] == ["collective", "bytes", "count", "ranks", "nodes", "seconds"]
    recording = read_recording(recorded[1])
    assert (recording.job_ranks, recording.job_nodes, recording.thread_level) == (4, 2, "multiple")
    assert recording.library == library.path.resolve()


def test_mpi4py_is_recorded_while_the_selector_switches(library, tmp_path):
    selector = selecting(library, AWARE_RULES, tmp_path)
    inherited = {name: str(value) for name, value in selector.items()}
    inherited["MPI4PY_RC_THREAD_LEVEL"] = "serialized"
    with tap(recorder.build_recorder(library.program("mpicc")), inherited, tmp_path) as tapped:
        program = [sys.executable, HERE / "probe.py"]
        outcome = probe(library, dict(tapped.environment), ["bcast 64", "bcast 8"], program=program)
        recording = tapped.recording()
    assert outcome == ([AWARE, None], [])
    assert counts_in(recording) == {("bcast", 64, 5, 5): 1, ("bcast", 8, 5, 5): 1}
    assert recording.thread_level == "serialized"


def test_two_fortran_jobs_on_another_mpich_add_up(tmp_path):
    if not shutil.which("mpifort.mpich"):  # MPICH's wheel has no Fortran bindings
        missing("Fortran needs apt-get install gfortran libmpich-dev")
    subprocess.run(["mpifort.mpich", HERE / "recorded.f90"], cwd=tmp_path, check=True, timeout=120)
    script = "mpiexec.mpich -n 2 ./a.out && mpiexec.mpich -n 2 ./a.out"
    result = tuner("record", "sh", "-c", script, env={"UCX_TLS": "self,sm"}, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    recording = read_recording(tmp_path / "calls.csv")
    calls = (("allreduce", 8), ("ibcast", 12), ("barrier", 0))
    assert counts_in(recording) == {(*call, 2, 1): 2 for call in calls}
    assert recording.library.name.startswith("libmpich.so")


def test_a_program_of_another_abi_runs_unrecorded(library, tmp_path):
    program = build_program(library.program("mpicc_abi"), HERE / "recorded.c")
    launch = [library.program("mpiexec"), "-n", 4, program, 0]
    result = tuner("record", "--", *launch, env=undelayed_nodes(Shape(4)), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "sum 64\n")
    assert "libmpi_abi" in result.stderr


def test_a_signal_reaches_the_program_and_an_earlier_file_stays(tmp_path):
    (tmp_path / "calls.csv").write_text("earlier")
    script = "trap 'exit 7' TERM; touch started; for i in $(seq 600); do sleep 0.1; done"
    words = [sys.executable, "-m", "tuner", "record", "--", "sh", "-c", script]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_for((tmp_path / "started").exists)
        process.send_signal(signal.SIGTERM)
        assert "nothing was recorded" in process.communicate(timeout=60)[1]
    assert process.returncode == 7
    assert (tmp_path / "calls.csv").read_text() == "earlier"


def test_the_c_is_free_of_warnings(library):
    folder = Path(recorder.__file__).parent
    sources = [*folder.glob("*.c"), *folder.with_name("intercept").glob("*.c")]
    flags = ["-Wall", "-Wextra", "-Werror", '-DFOLDER_VARIABLE=""', '-DPRELOAD_NAME=""']
    subprocess.run([library.program("mpicc"), "-fsyntax-only", *flags, *sources], check=True)


def test_calls_that_are_only_timed_keep_their_arguments(library, tmp_path):
    launch = [library.program("mpiexec"), "-n", 2, sys.executable, HERE / "other_calls.py"]
    result = tuner("record", "--", *launch, env=undelayed_nodes(Shape(1, 2)), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert read_recording(tmp_path / "calls.csv").other_mpi_s > 0
