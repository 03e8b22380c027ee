"""The worker's answers, through launchers that tear and mix their ranks' output."""

import os
import shlex
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.conformance.driver import first_fault
from benchmarks.evaluators.interface import JobLost, Sample
from benchmarks.launch.census import launch_fault
from benchmarks.launch.job import Job
from benchmarks.launch.launchers import CustomLauncher
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.worker.answers import Answers, DamagedAnswer, spelt
from tests.benchmarks.test_starting import DEFAULT, SHAPE, behind
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.request import Machine

NOISE = ["\n", "\r\n3: ", "[17.2] [n1:9:0] UCX  WARN  é\n", "\x1b[31m", '@tuner {"a": 1}\n', "\0"]
TEAR = """
import os
while piece := os.read(0, {}):
    os.write(1, piece + b"\\n[17.2] [n1:9:0] UCX  WARN  transport 'rc' is not available\\n0: ")
"""


def tearing(piece_bytes):
    """Words before a launcher, which put a warning after each piece of its output."""
    tear = shlex.join([sys.executable, "-Sc", TEAR.format(piece_bytes)])
    return ["sh", "-c", f'"$@" | {tear}', "sh"]


@given(
    st.lists(st.lists(st.floats(allow_nan=False) | st.text()), max_size=3),
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from(NOISE))),
)
def test_text_in_any_place_changes_no_answer(values, cuts):
    rest, answers, read = b"".join(map(spelt, values)), Answers(), []
    for length, noise in [*cuts, (len(rest), "")]:
        answers.feed(rest[:length] + noise.encode())
        rest = rest[length:]
        while answers.is_ready:
            read.append(answers.take())
    assert read == values


def test_worlds_are_counted_even_when_their_answers_are_mixed():
    mixed = Answers(bytes(byte for byte in spelt([1]) for _ in range(3)))
    assert mixed.begun == 3
    with pytest.raises(DamagedAnswer):
        mixed.take()


def test_100_000_ranks_arrive_whole_and_a_lost_piece_is_no_answer(tmp_path):
    ranks = [{"rank": rank, "host": f"x{rank // 12}.hsn.example"} for rank in range(100_000)]
    whole = spelt(ranks)
    (output := tmp_path / "output").write_bytes(whole + whole[:2048] + whole[3072:])
    job = Job([*tearing(1024), "cat", str(output)], os.environ)
    try:
        assert job.answer(60) == ranks
        with pytest.raises(JobLost, match="an answer arrived damaged"):
            job.answer(60)
    finally:
        job.stop()


def test_real_ranks_are_counted_timed_and_checked_through_torn_output(library):
    site = behind(tearing(7), open_site(Machine("emulated"), [SHAPE]))
    alone = CustomLauncher(shlex.join(tearing(7)))
    assert launch_fault(alone, library, Shape(1), (), os.environ | LOOPBACK) is None
    with closing(site.evaluator()) as evaluator:
        assert {type(outcome) for outcome in evaluator.measure([DEFAULT])} == {Sample}
    assert not first_fault(lambda: site.launch(SHAPE, {}, is_timed=False), 2, "single", [])
