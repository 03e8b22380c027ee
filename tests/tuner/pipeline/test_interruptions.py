import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.support import descendants, is_running, ranks_under, tuner, wait_for
from tuner.storage.records import EXPLORE, MEASUREMENT
from tuner.storage.store import FILE_NAME, Store

WORDS = ["search", "--coll", "bcast", "--nodes", "4", "--sizes", "8:128k", "--budget", "30s"]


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


@pytest.mark.slow
def test_killed_twenty_times_it_loses_and_repeats_nothing(tmp_path):
    draw, kept = random.Random(0), b""
    for _ in range(20):
        search = start(tmp_path)
        try:
            wait_for(lambda: whole_lines(tmp_path) != kept or search.poll() is not None)  # noqa: B023
            time.sleep(draw.uniform(0, 0.5))
        finally:
            stop(search, signal.SIGKILL)
        assert whole_lines(tmp_path).startswith(kept)
        kept = whole_lines(tmp_path)
    assert tuner(*WORDS, "--out", tmp_path).returncode == 0
    assert whole_lines(tmp_path).startswith(kept)
    assert not list(tmp_path.glob(".scratch-*"))
    measurements = Store.read(tmp_path).all(MEASUREMENT)
    assert [m.at_s for m in measurements] == sorted(m.at_s for m in measurements)
    launches = {(m.stage, m.outcome.point, m.outcome.launch) for m in measurements}
    repeats = Counter((stage, point) for stage, point, _ in launches if stage != EXPLORE)
    assert set(repeats.values()) == {1}
