import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.nccl import setting
from benchmarks.nccl import log as reader
from benchmarks.nccl.log import parse_log, read_log
from benchmarks.nccl.results import WrongResults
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


@pytest.mark.parametrize(
    ("ending", "warning"),
    [
        ("n1: Test NCCL failure a.cu:4 'remote'\n", "failed after 1 MiB on 4 ranks: Test NCCL fa"),
        ("n1: Test timeout (60s) a.cu:5\n", "failed after 1 MiB on 4 ranks: Test timeout (60s)"),
        ("slurmstepd: error: *** DUE TO TIME LIMIT\n", "failed after 1 MiB on 4 ranks: error: ***"),
        ("", "stopped after 1 MiB on 4 ranks"),
    ],
)
def test_a_launch_that_died_is_named_with_its_reason(ending, warning):
    died = "# nThread 1 nGpus 1\n" + log_text({8: 5, 1 << 20: 9}) + ending
    whole = log_text({8: 4}, program="reduce_perf") + "# Out of bounds values : 0 OK\n"
    for text in (died + whole, whole + died):
        [said] = parse_log(text).warnings
        assert said.startswith(f"all_reduce_perf {warning}")


def test_a_launch_that_died_before_its_table_lends_no_ranks_to_the_next():
    died = log_text({}, nodes=3).removesuffix(HEADER) + "n2: Test CUDA failure a.cu:9 'busy'\n"
    log = parse_log(died + log_text({8: 5}))
    assert [(launch.ranks, len(launch.rows)) for launch in log.launches] == [(6, 0), (4, 1)]
    assert "failed with no times on 6 ranks: Test CUDA failure" in log.warnings[0]


def test_only_a_launch_can_fail():
    whole = log_text({8: 4}) + "# Out of bounds values : 0 OK\n"
    assert parse_log("module: error: no such module\n" + whole).warnings == ()
    headless = whole.replace(HEADER, "")
    for text in (whole + headless, headless + whole):
        assert parse_log(text).warnings == ("all_reduce_perf stopped with no times on 4 ranks",)


def place(time_us, nwrong=None, clock="time"):
    return {clock: time_us, "alg_bw": 1, "bus_bw": 2, "nwrong": nwrong}


def result(size=64, **places):
    places = {"out_of_place": place(7), "in_place": place(8)} | places
    return {"size": size, "type": "float", "redop": "sum", **places}


@pytest.fixture
def read_report(tmp_path):
    def read(cut=None, **changes):
        processes = [{"rank": 4 * n, "hostname": f"n{n}", "device_info": "L4"} for n in range(3)]
        report = {
            "args": ["build/reduce_perf", "-J", "all_reduce_perf"],
            "config": {"nthreads": 2, "ngpus": 2, "devices": processes},
            "results": [result()],
            "out_of_bounds": {"count": 0, "okay": "true"},
        }
        (tmp_path / "report").write_text(json.dumps(report | changes)[:cut])
        return read_log(tmp_path / "report")

    return read


def test_a_json_report_counts_every_gpu_of_a_process(read_report):
    log = read_report()
    [launch], [row] = log.launches, log.rows
    assert (launch.collective, launch.nodes, launch.ranks) == ("reduce", 3, 12)
    assert (row.size_bytes, [timing.time_us for timing in row.timings]) == (64, [7, 8])
    assert (row.is_checked, log.library, log.warnings) == (False, "nccl", ())


def test_a_json_report_says_what_is_partial(read_report):
    cpu = result(out_of_place=None, in_place=place(3, 0, "cpu_time"))
    log = read_report(results=[cpu, result(128, in_place=None)], out_of_bounds=None)
    assert [(row.timings[0].time_us, row.is_checked) for row in log.rows] == [(3, True)]
    for words in ("reduce_perf stopped after 64 B", "the CPU's", "only in-place"):
        assert words in " ".join(log.warnings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"results": [result(in_place=place(8, 2.0))]}, "64 bytes gave wrong values"),
        ({"out_of_bounds": {"count": 1, "okay": "false"}}, "wrong results"),
        ({"results": [], "errors": ["no route"]}, "failed with no times.*no route"),
        ({"results": [result(in_place=place("nan"))]}, r"results\.0\.in_place\.time"),
        ({"config": {"ngpus": 10**9}}, "more GPUs than the limit"),
        ({"cut": -30}, "not one whole report"),
    ],
)
def test_a_bad_json_report_is_refused(read_report, changes, message):
    with pytest.raises(TunerError, match=message):
        read_report(**changes)
