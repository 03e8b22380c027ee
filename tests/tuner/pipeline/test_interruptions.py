import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import descendants, is_running, ranks_under, tuner, wait_for
from topology.errors import TunerError
from tuner import run_search
from tuner.clock import Clock
from tuner.storage.records import EXPLORE, MEASUREMENT
from tuner.storage.store import FILE_NAME, Store

WORDS = ["search", "--coll", "bcast", "--nodes", "4", "--sizes", "32k", "--budget", "30s"]


def start(folder):
    # Tests run as a shell's background job would pass on an ignored SIGINT.
    interruptible = ["env", "--default-signal=INT"]
    command = [*interruptible, sys.executable, "-m", "tuner", *WORDS, "--out", folder]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def whole_lines(folder):
    path = folder / FILE_NAME
    return path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""


def stop(search, ending):
    started = descendants(search.pid)
    search.send_signal(ending)
    said = search.communicate(timeout=60)[1]
    wait_for(lambda: not any(map(is_running, started)))
    return said


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_search_leaves_no_rank_and_refuses_a_second_writer(tmp_path, ending):
    search = start(tmp_path)
    try:
        wait_for(lambda: b'"measurement"' in whole_lines(tmp_path))
        second = tuner(*WORDS, "--out", tmp_path)
        wait_for(lambda: ranks_under(search.pid))
    finally:
        said = stop(search, ending)
    assert (second.returncode, "another tuner is writing" in second.stderr) == (2, True)
    assert (search.returncode, "Traceback" in said) == (128 + ending, False)
    assert "has not finished" in tuner("export", tmp_path).stderr


def timed(folder, in_search):
    return [m for m in Store.read(folder).all(MEASUREMENT) if (m.stage == EXPLORE) == in_search]


@pytest.mark.slow
def test_killed_in_every_step_it_loses_and_repeats_nothing(tmp_path):
    def kill_after(text):
        kept, search = whole_lines(tmp_path), start(tmp_path)
        try:
            wait_for(
                lambda: text in whole_lines(tmp_path) or search.poll() is not None, timeout_s=200
            )
        finally:
            said = stop(search, signal.SIGKILL)
        assert search.returncode == -signal.SIGKILL, said
        assert whole_lines(tmp_path).startswith(kept)

    kill_after(b'{"setup"')
    kill_after(b'{"attempt"')
    kill_after(b'{"phase_done"')
    searched = timed(tmp_path, in_search=True)
    kill_after(b'"series":"confirm')
    kill_after(b'"series":"verify')
    kept, last = whole_lines(tmp_path), tuner(*WORDS, "--out", tmp_path)
    assert (last.returncode, "Resuming" in last.stderr) == (0, True), last.stderr
    assert whole_lines(tmp_path).startswith(kept)
    assert not list(tmp_path.glob(".scratch-*"))
    times_s = [m.at_s for m in Store.read(tmp_path).all(MEASUREMENT)]
    assert times_s == sorted(times_s)
    assert timed(tmp_path, in_search=True) == searched != []
    proofs = {(m.stage, m.outcome.point, m.outcome.launch) for m in timed(tmp_path, False)}
    assert set(Counter((stage, point) for stage, point, _ in proofs).values()) == {1}


def test_a_launcher_that_hangs_before_its_ranks_start_is_cut_off(tmp_path, monkeypatch):
    pids, launcher = tmp_path / "pids", tmp_path / "stuck"
    launcher.write_text(f"#!/bin/sh\nsleep 600 &\necho $$ $! >>{pids}\nwait\n")
    launcher.chmod(0o755)
    # However long the steps before it take, the time runs out only once the launcher has begun.
    monkeypatch.setattr("tuner.clock._FIRST_LAUNCH_S", 0)
    monkeypatch.setattr("tuner.api.Clock", lambda: Clock(lambda: 60.0 * pids.exists()))
    with pytest.raises(TunerError, match=r"time ran out while waiting for .*stuck.*tuner doctor"):
        run_search(
            "bcast",
            1,
            ppn=2,
            sizes=8,
            budget=3,
            launcher=f"{launcher} {{ranks}}",
            out=tmp_path / "run",
        )
    started = list(map(int, pids.read_text().split()))
    assert started
    wait_for(lambda: not any(map(is_running, started)), timeout_s=10)
