import pytest
from hypothesis import given
from hypothesis import strategies as st

from topology.errors import TunerError
from topology.placement import Shape
from topology.units import format_size, format_time, parse_duration_s, parse_size
from tuner.request import parse_collectives, parse_hosts, parse_shapes, parse_sizes


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [
        ("64k", 65536),
        ("64KiB", 65536),
        (" 64 kb", 65536),
        ("1M", 1 << 20),
        ("1.5k", 1536),
        ("8B", 8),
    ],
)
def test_sizes_as_people_type_them(text, size_bytes):
    assert parse_size(text) == size_bytes


@given(st.integers(0, 1 << 40))
def test_a_printed_size_can_be_typed_back(size_bytes):
    assert parse_size(format_size(size_bytes)) == size_bytes


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("2m", 120), ("2 min", 120), ("1H30M", 5400), ("0.5h", 1800)]
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


def test_times_keep_three_digits():
    assert [format_time(t) for t in (1.0, 123.4, 999.7, 2.5e6)] == [
        "1.00 us",
        "123 us",
        "1.00 ms",
        "2.50 s",
    ]


def test_ranges_step_by_four_and_end_where_asked():
    assert parse_sizes("8:1k") == (8, 32, 128, 512, 1024)
    assert parse_sizes("24k, 1; 1001") == (4, 1004, 24576)


def test_lists_combine_into_layouts_of_more_than_one_rank():
    assert parse_shapes("3, 1", "1,2") == (Shape(3), Shape(1, 2), Shape(3, 2))
    assert parse_collectives("MPI_Bcast, Reduce,bcast") == ("bcast", "reduce")
    assert parse_hosts("n[1-2],login.site") == ("n1", "n2", "login.site")


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_sizes, "8:900G", "at most 1 GiB"),
        (parse_sizes, "1M:8", "upwards"),
        (parse_sizes, "0", "from 1 B"),
        (parse_sizes, "64q", "not a size"),
        (parse_duration_s, "1m30", "not a duration"),
        (parse_collectives, "alreduce", "did you mean 'allreduce'"),
        (parse_collectives, "", "choose from"),
        (lambda text: parse_shapes(text, "1"), "1", "nothing to tune"),
        (lambda text: parse_shapes(text, "1"), "999999", "from 1 to 200,000"),
        (lambda text: parse_shapes(text, "1024"), "2442", "at most 2,500,000 ranks"),
        (parse_hosts, "a,b,a", "twice"),
        (parse_hosts, "-launcher", "not a host"),
    ],
)
def test_bad_options_are_named(parse, text, message):
    with pytest.raises(TunerError, match=message):
        parse(text)


@given(st.text("0123456789:,;. kKmMGiBsh-[]n٣²", max_size=12))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_sizes, parse_duration_s, parse_hosts, lambda t: parse_shapes(t, t)):
        try:
            assert parse(text) is not None
        except TunerError as error:
            assert str(error)
