from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.collectives import COLLECTIVES
from tests.support import ROOT
from topology.errors import TunerError
from tuner.workload.calls import CallCount, Recording, format_recording, read_recording

CALLS = [CallCount("allreduce", 65536, 1200), CallCount("bcast", 8, 3)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("calls") / "my app's calls.csv"

    def read(text, note=lambda said: None):
        path.write_bytes(text.encode())
        return [c for c in read_recording(path, note=note).calls if c.collective in COLLECTIVES]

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
        "site,collective,bytes,count\nloop #1,MPI_Allreduce,64k,1200 #hot, very\n,bcast,8,3#cold",
        "#,collective,bytes,count\n1,allreduce,64k,1200\n#2,reduce,8,1\n3,bcast,8,3",
        "MPI routine,invocations,payload\nallreduce,1200,64k\nbcast,3,8",
        "op,bytes,count\nallreduce,64k,1200\nop,count,bytes\nbcast,3,8",
        "allreduce;6,5536E+04;1,2E+03\nbcast;8E+00;3",
        "MPI_Init,,1\nallreduce,6.5536E+04,1200\nMPI_Comm_dup,0,2\nbcast,8,3",
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == CALLS


def test_calls_that_are_not_tuned_are_skipped_with_a_note(read):
    notes = []
    text = "MPI_Scan,,9\nMPI_Gatherv,8,1\nMPI_Waitall,0,4\nbcast,8,3"
    assert read(text, notes.append) == CALLS[1:]
    assert notes[0].endswith("not tuned: gatherv, scan, waitall.")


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
        ("what,times,length\nbcast,7,8", "line 1: .*'what,times,length'.* for count: calls"),
        ("Run 7\nwhat;times;length\n\nbcast;7;8", "line 2: the header has no"),
        ("# routine,times,length\nbcast,7,8", "line 1: the header has no"),
        ("MPI thing  how often  length\nbcast 7 8", "line 1: the header has no"),
        ("gatherv,8,1", "no calls of allreduce"),
        ("", "no calls found"),
        ("bcast,8,1\nbcast,#DIV/0!,1", "line 2: '#DIV/0!' is not a size"),
        ("bcast,8,#DIV/0!", "line 1: '#DIV/0!' is not a count"),
        ("bcast,8,1\n#REF!,8,1", "line 2: '#REF!' is not an MPI collective"),
        ("@ mpiP\n@ Command : ./app", "this mpiP report has no sizes.*tuner record"),
        ("op,bytes,count,seconds\nbcast,8,1,-2", "line 2: '-2' is not a time"),
        ("op,bytes,count,ranks,nodes\nbcast,8,1,2,4", "line 2: 2 ranks cannot span 4 nodes"),
        ("op,bytes,count,format\nbcast,8,1,2", "line 2: .* version 2; upgrade"),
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
            st.sampled_from([name for name in COLLECTIVES if COLLECTIVES[name].size_key]),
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
    assert CallCount("bcast", 1 << 20, 200) in read_recording(ROOT / "examples/calls.csv").calls


def test_a_recording_reads_back(tmp_path):
    calls = (CallCount("scan", 0, 3, 13, 4, 0.25), CallCount("bcast", 1, 10**12, 0, 0, 1e-9))
    recording = Recording(calls, "funneled", Path('/my mpi, "new" #2/\udcff%41.so'), 13, 4, "cut")
    (tmp_path / "calls.csv").write_text(format_recording(recording))
    assert read_recording(tmp_path / "calls.csv") == recording
