import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.nccl import setting
from benchmarks.nccl import log as reader
from benchmarks.nccl.log import WrongResults, parse_log
from benchmarks.nccl.trace import parse_trace
from tests.support import tuner
from tests.tuner.libraries.nccl.support import HEADER, log_text
from topology.errors import TunerError

ROW = "1024 256 float sum -1  12.5 0.08 0.15 0  13.5 0.07 0.14 0\n"
GROUP = "time algbw busbw"


def times(text):
    return [(r.size_bytes, *(t.time_us for t in r.timings)) for r in parse_log(text).rows]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (f"redop {GROUP} error {GROUP} error", "sum 12.5 1 2 2e-07 13.5 1 2 2e-07"),
        (f"root {GROUP} error {GROUP} error", "0 12.5 1 2 N/A 13.5 1 2 N/A"),
        (f"{GROUP} error {GROUP} error", "12.5 1 2 0e+00 13.5 1 2 0e+00"),
        (f"redop root {GROUP} #wrong {GROUP} #wrong", "    0 12.5 1 2 0 13.5 1 2 N/A"),
        (
            f"redop root {GROUP} #wrong i_min i_max {GROUP} #wrong i_min i_max timestamp",
            "sum -1 1.25e+01 1 2 0 7 8 13.5 1 2 0 7 8 2026-01-02 03:04:05",
        ),
        (
            f"redop root {GROUP} #wrong {GROUP} #wrong algo proto nchannels",
            "sum -1 12.5 1 2 0 13.5 1 2 0 RING LL128 56",
        ),
    ],
)
def test_columns_are_found_by_the_header(header, row):
    assert times(f"# size count type {header}\n 1024 256 float {row}\n") == [(1024, 12.5, 13.5)]


@given(
    st.dictionaries(st.integers(0, 2**40), st.integers(1, 10**7), min_size=1, max_size=5),
    st.sampled_from(["", "0: ", " 12: ", "[1,0]<stdout>:", "[0] ", "[pod/a/b] 2026-01-02T03:04Z "]),
    st.sampled_from(["\n", "\r\n", "\n\n", "\nn1:5:6 [0] NCCL INFO 8 4 channels up\n"]),
    st.sampled_from([" ", "\t", "    "]),
)
def test_prefixes_noise_and_line_ends_change_nothing(times_us, prefix, ending, space):
    lines = log_text(times_us).splitlines()
    text = "".join(prefix + line.replace(" ", space) + ending for line in lines)
    assert times(text) == [(size, time_us, time_us) for size, time_us in times_us.items()]
    assert len(parse_log(text).devices) == 4


@given(st.lists(st.sampled_from([HEADER, *ROW.split(), " ", "\n", "#", ":1:1 NCCL INFO", "nan"])))
def test_any_text_is_read_or_refused(pieces):
    with suppress(TunerError):
        assert parse_log(HEADER + " ".join(pieces)).rows


@pytest.mark.parametrize("prefix", ["", "0: "])
@pytest.mark.parametrize("host", ["node7", "3f2a"])
def test_a_row_that_the_library_interrupts_is_put_together(prefix, host):
    noise = f"{host}:5:5 [0] NCCL INFO Connected"
    lines = [noise, f"1024 256 float sum -1{noise}", noise, f"  12.5 0.08 0.15 0{noise}"]
    lines += ["  13.5 0.07 0.14 0"]
    assert times(HEADER + "".join(f"{prefix}{line}\n" for line in lines)) == [(1024, 12.5, 13.5)]


@pytest.mark.parametrize(
    "ending",
    [ROW.replace("0.14 0", "0.14 1e+06"), ROW + "# Out of bounds values : 2 FAILED\n"],
)
def test_wrong_results_are_refused(ending):
    with pytest.raises(WrongResults, match=r"line [34]: wrong results"):
        parse_log(HEADER + ROW + ending)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (HEADER + ROW.replace("12.5", "XXXX"), "line 2 is cut short or has no numbers"),
        (HEADER + "n0: Test NCCL failure common.cu:1 'internal error'", "empty.*internal error"),
    ],
)
def test_a_log_with_no_times_is_refused_with_the_cause(text, cause):
    with pytest.raises(TunerError, match=cause):
        parse_log(text)


def test_a_torn_last_row_is_left_out_with_a_warning():
    log = parse_log(HEADER + ROW + ROW[:30])
    assert (len(log.rows), log.warnings) == (1, ("line 3 is cut short or has no numbers",))


def test_rows_are_limited(monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROWS", 2)
    with pytest.raises(TunerError, match="limit of 2"):
        parse_log(HEADER + 3 * ROW)


def test_a_trace_gives_choices_by_the_size_that_a_tuner_sees():
    named = "NCCL INFO AllGather: 256 Bytes -> Algo PAT proto SIMPLE channel{Lo..Hi}={0..0}"
    numbered = "NCCL INFO 4096 Bytes -> Algo 1 proto 1 time 20.5"
    assert parse_trace(f"{named}\n{numbered}", "allgather", ranks=4).choices == {
        1024: setting("allgather", "pat", "simple"),
        4096: setting("allgather", "ring", "ll128"),
    }


def test_show_prints_the_rows_in_the_logs_order(tmp_path):
    path = tmp_path / "it's a log"
    path.write_text("\ufeff" + log_text({64: 12.5, 0: 3.0}, {64: 1, 0: 1}), newline="\r\n")
    rows = json.loads(tuner("nccl", "show", path, "--json").stdout)["rows"]
    assert [(row["bytes"], row["time_us"]) for row in rows] == [(64, 12.5), (0, 3.0)]
    assert "64 B  12.5 us   1.00   1.50" in tuner("nccl", "show", path).stdout


@pytest.mark.parametrize(
    "said",
    [
        "comm 0x2 rank 0 nRanks 16 nNodes 2 localRanks 8\nh:1:1 [0] NCCL INFO 112 coll channels,",
        "comm:0x2, nRanks:16, nNodes:2, coll channels:112 collnet channels:4, nvls channels:0",
    ],
)
def test_channels_and_nodes_are_read_in_both_libraries_words(said):
    trace = parse_trace(f"h:1:1 [0] NCCL INFO {said}", "allreduce", 16)
    assert (trace.channels, trace.nodes) == (112, 2)
