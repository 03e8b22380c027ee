import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.collectives import COLLECTIVES
from tests.support import ROOT
from topology.errors import TunerError
from tuner.workload.calls import CallCount, read_calls

CALLS = [CallCount("allreduce", 65536, 1200), CallCount("bcast", 8, 3)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "my app's calls.csv"

    def read(text, *note):
        path.write_bytes(text.encode())
        return read_calls(path, *note)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "allreduce,65536,1200\nbcast,8,3",
        "\ufeffCollective,Bytes,Count\r\nMPI_Allreduce,64k,1200\r\n\r\nMPI_BCAST,8 B,3\r\n",
        "count;time;Message size (bytes);function\n1200;0,5;64KiB;PMPI_Allreduce\n3;1;8;Broadcast",
        "Calls of run 7, May 2026\n,,\n# profiled\nallreduce\t64k\t1200 # hot\nbcast\t8\t3",
        "Allreduce profile, 16 nodes\nname,size,calls\nallreduce,64k,1200\nbcast,8,3\nTotal,,1203",
        'sep=,\n"allreduce", "65,536", "1,200",\nbcast,8.0,3e0,',
        "\tcollective\tbytes\tcount\n\tallreduce\t64k\t1200\n\tbcast\t8\t3",
        "allreduce   64k  1200\nbcast 8 3",
        "op,bytes,count\nallreduce,64k,1000\nbcast,8,3\nop,bytes,count\nallreduce,65536,200",
        "# collective,count,bytes\nallreduce,1200,64k\nbcast,3,8",
        "Size and count per collective\nallreduce,64k,1200\nbcast,8,3",
        "function,count,bytes,calls\nallreduce,8192,64k,1200\nbcast,1,8,3",
        "allreduce,64k,1200\nreduce,8,0\nbcast,8,3",
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == CALLS


def test_calls_that_are_not_tuned_are_skipped_with_a_note(read):
    notes = []
    text = "MPI_Barrier,,9\nMPI_Iallreduce,8,1\nMPI_Waitall,0,4\nbcast,8,3"
    assert read(text, notes.append) == CALLS[1:]
    assert notes[0].endswith("not tuned: barrier, iallreduce, waitall.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alreduce,8,1\nbcast,8,1", "line 1: .* did you mean 'allreduce'"),
        ("bcast,8,1\nMPI_Redcue,8,1", "line 2: .* did you mean 'reduce'"),
        ("allreduce,big,1\nbcast,8,1", "line 1: 'big' is not a size"),
        ("allreduce,8\nbcast,8,1", "line 1: '' is not a count"),
        ("bcast,8,-1", "line 1: '-1' is not a count"),
        ("bcast,8,2.5", "line 1: '2.5' is not a count"),
        ("bcast;8;1.000", "line 1: '1.000' is ambiguous"),
        ("bcast,1,024,7", "line 1: more than 3 cells"),
        ("count,collective,bytez\n7,bcast,8", "line 1: the header has no 'bytes' column"),
        ("collective,times,length\nbcast,7,8", "line 1: the header has no 'bytes' column"),
        ("alltoall,8,1", "no calls of allreduce"),
        ("", "no calls found"),
        ("bcast,8,1" + " " * 5000 + "x", "line 1: longer than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(TunerError, match=f"calls.csv: {message}"):
        read(text)


@given(
    st.lists(
        st.builds(
            CallCount,
            st.sampled_from(list(COLLECTIVES)),
            st.integers(0, 2**40),
            st.integers(1, 10**9),
        ),
        min_size=1,
        unique_by=lambda call: (call.collective, call.size_bytes),
    ),
    st.permutations(range(3)),
    st.sampled_from([",", ";", "\t", ", ", "  "]),
)
def test_any_order_and_separator_reads_back(read, calls, order, separator):
    rows = [("collective", "bytes", "count")]
    rows += [(call.collective, call.size_bytes, call.count) for call in calls]
    assert read("\n".join(separator.join(str(row[i]) for i in order) for row in rows)) == calls


def test_the_shipped_example():
    assert CallCount("bcast", 1 << 20, 200) in read_calls(ROOT / "examples/calls.csv")
