"""Which lines of two runs' output agree."""

import pytest

from topology.errors import TunerError
from tuner.workload.agreement import parse_agreement


@pytest.mark.parametrize(
    ("pattern", "first", "second", "agree"),
    [
        ("E", "E = -1.0000001\ntook 3 s", "took 4 s\r\n  E =  -1.0000002\r\n", True),
        ("E", "E = -1.0000001", "E = -1.00001", False),
        ("E", "E = 1.0", "E = -1.0", False),
        ("E", "E = 1.0", "E = nan", False),
        ("E", "E 1.0D+02", "E 100.00001", True),
        ("E", "E 1\nE 2", "E 1", False),
        ("E", "E 1 2", "E 1", False),
        ("rank", "rank 0: 5\nrank 1: 7", "rank 1: 7\nrank 0: 5", True),
        ("rank", "rank 0: 5\nrank 1: 7", "rank 1: 5\nrank 0: 7", False),
        (r"(\d+) steps", "46 steps in 2.6 s", "46 steps in 1.1 s", True),
        (r"(\d+) steps", "46 steps in 2.6 s", "47 steps in 2.6 s", False),
    ],
)
def test_numbers_agree_within_the_tolerance_and_words_exactly(
    tmp_path, pattern, first, second, agree
):
    agreement, lines = parse_agreement([pattern], 1e-6), []
    for text in (first, second):
        (tmp_path / "out").write_bytes(b"\xff\n" + text.encode())
        lines.append(agreement.lines_in(tmp_path / "out"))
    assert (agreement.difference(*lines) is None) == agree


@pytest.mark.parametrize(
    ("pattern", "tolerance", "message"),
    [("E (", 0, "no regular expression"), ("E", float("nan"), "under 1"), ("E", 5, "under 1")],
)
def test_bad_options_are_refused(pattern, tolerance, message):
    with pytest.raises(TunerError, match=message):
        parse_agreement([pattern], tolerance)
