import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Failure, Point, Sample
from benchmarks.launch import deadline, job
from benchmarks.launch.census import launch_fault
from benchmarks.launch.commands import end_process
from benchmarks.launch.job import Launch, StartFailed, started
from benchmarks.launch.launchers import CustomLauncher
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.launch.shared_memory import remove_segments, segments_under
from benchmarks.worker.answers import spelt
from tests.safety.support import tree
from tests.support import ROOT, ranks_under
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.request import Machine

SHAPE = Shape(2)
DEFAULT = Point(SHAPE, Candidate("allreduce"), 8)
WAVE = Point(SHAPE, tree("allreduce", "tree", "topology_wave"), 8)
HANG, CRASH = "exec sleep 600", "echo no route >&2; exit 1"


@pytest.fixture(scope="module")
def site():
    return open_site(Machine("emulated"), [SHAPE])


def moody(folder, *moods):
    """Words to put before a launcher, which run the next of these lines at each start."""
    lines = folder / "moods"
    lines.write_text("".join(f"{mood}\n" for mood in moods))
    script = 'mood=$(head -n 1 "$0"); sed -i 1d "$0"; eval "$mood"; exec "$@"'
    return ["sh", "-c", script, str(lines)]


def behind(words, site):
    launcher = CustomLauncher(shlex.join([*words, *site.launcher.command(SHAPE, ())]))
    return replace(site, launcher=launcher)


@pytest.fixture
def timeouts_of(monkeypatch):
    """Start a program that only answers, and give the timeout of each try."""
    monkeypatch.setattr(job, "_MARGIN_S", 0.2)

    def start(words):
        timeouts_s = []

        def greet(job, _, timeout_s):
            timeouts_s.append(timeout_s)
            return job.answer(timeout_s)

        launch, program = Launch(words, os.environ), ["echo", spelt(7).decode()]
        with started(lambda: nullcontext(launch), program, 1, greet) as answer:
            assert answer == 7
        return timeouts_s

    return start


def test_a_hung_start_costs_what_earlier_ones_taught(timeouts_of, tmp_path, caplog):
    words = moody(tmp_path, "", HANG)
    [first_s] = timeouts_of(words)
    learnt_s, doubled_s, *_ = timeouts_of(words)
    assert first_s >= 120
    assert doubled_s == 2 * learnt_s < first_s / 4
    assert "failed to start the ranks (no answer within" in caplog.text


def test_a_slow_start_lengthens_the_timeout(timeouts_of, tmp_path):
    words = moody(tmp_path, "sleep 0.3")
    timeouts_of(words)
    assert timeouts_of(words)[0] > 4 * 0.3


def test_a_start_that_keeps_failing_is_given_up(timeouts_of, tmp_path):
    words = moody(tmp_path, "", CRASH, CRASH, CRASH, "spare")
    timeouts_of(words)
    with pytest.raises(StartFailed, match="sh did not start the ranks: no route"):
        timeouts_of(words)
    assert (tmp_path / "moods").read_text() == "spare\n"


def test_bad_starts_cost_no_sample_and_evaluators_share_what_they_learn(site, tmp_path):
    unlucky = behind(moody(tmp_path, CRASH, "", CRASH, CRASH), site)
    for _ in range(2):  # only a command that has worked gets a third try
        with closing(unlucky.evaluator()) as evaluator:
            assert {type(outcome) for outcome in evaluator.measure([DEFAULT])} == {Sample}
    assert not (tmp_path / "moods").read_text()


def test_the_census_survives_a_bad_start(site, library, tmp_path):
    unlucky = behind(moody(tmp_path, CRASH), site)
    assert launch_fault(unlucky.launcher, library, Shape(1, 2), (), os.environ | LOOPBACK) is None


def test_a_candidate_that_keeps_the_ranks_from_starting_fails_alone(site):
    picky = ["sh", "-c", f'if env | grep -q =topology_wave; then {CRASH}; fi; exec "$@"', "-"]
    with closing(behind(picky, site).evaluator()) as evaluator:
        *samples, failure = evaluator.measure([DEFAULT, WAVE])
    assert {(type(sample), sample.point) for sample in samples} == {(Sample, DEFAULT)}
    assert failure == Failure(WAVE, "crash", "sh did not start the ranks: no route")


def test_a_launcher_that_starts_nothing_blames_no_candidate(site):
    with (
        closing(behind(["sh", "-c", CRASH], site).evaluator()) as evaluator,
        pytest.raises(TunerError, match="did not start the ranks: no route"),
    ):
        list(evaluator.measure([WAVE]))


def test_killed_ranks_leave_no_segment_and_another_job_keeps_its_own(site):
    with subprocess.Popen(
        [sys.executable, "-c", "from mpi4py import MPI; print(flush=True); input()"],
        env=os.environ | LOOPBACK,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as other:
        other.stdout.readline()
        others = segments_under(other.pid)
        with closing(site.evaluator()) as evaluator:
            evaluator.traffic(SHAPE)
            ranks = ranks_under(os.getpid())
            maps = "".join(Path(f"/proc/{rank}/maps").read_text() for rank in ranks)
            os.kill(ranks[-1], signal.SIGKILL)
            list(evaluator.measure([DEFAULT]))
        assert {Path(name).exists() for name in re.findall(r"/dev/shm/mpich\S+", maps)} == {False}
        assert {path.exists() for path, _ in others} == {True}
        end_process(other)
    assert not any(path.exists() for path, _ in others)


def test_a_name_that_passed_to_another_file_is_left_alone(tmp_path):
    path = tmp_path / "mpich_shm_1_0"
    path.touch()
    remove_segments([(path, path.stat().st_ino + 1)])
    assert path.exists()


def test_a_start_that_hangs_after_mpi_init_leaves_no_segment(site):
    program = "from mpi4py import MPI; print(flush=True); import time; time.sleep(600)"
    words = [*site.launcher.command(Shape(1, 2), ()), sys.executable, "-c", program]
    with subprocess.Popen(
        words, env=os.environ | LOOPBACK, stdout=subprocess.PIPE, start_new_session=True
    ) as job:
        job.stdout.readline()
        segments = segments_under(job.pid)
        end_process(job)
    assert {path.exists() for path, _ in segments} == {False}


@pytest.mark.slow
@pytest.mark.alone
def test_the_script_runs_searches_in_a_row():
    script = [sys.executable, "-m", "evaluation.searches_in_a_row", "--searches", "2"]
    small = ["--nodes", "2", "--sizes", "8", "--budget", "20s"]
    good, bad = (
        subprocess.run([*script, *words], cwd=ROOT, capture_output=True, text=True, timeout=300)
        for words in (small, ["--nodes", "99"])
    )
    assert good.returncode == 0, good.stdout + good.stderr
    assert re.search(r"emulated: 2 searches .* 0 failed searches, [1-9]\d* launches", good.stdout)
    assert (bad.returncode, " 2 failed searches" in bad.stdout) == (1, True)


def test_a_short_job_is_not_tried_again_once_the_time_is_up(tmp_path):
    words = [*moody(tmp_path, HANG, HANG), "true"]
    with deadline.set_by(lambda: 0), pytest.raises(deadline.TimeUp, match="waiting for sh"):
        job.run_launch(words, os.environ, ranks=2)
