"""Other profilers' reports as calls files."""

import pytest

from topology.errors import TunerError
from tuner.workload.calls import CallCount, read_recording

MPIP_TOP = """@ mpiP
@ MPI Task Assignment      : 0 a
@ MPI Task Assignment      : 1 b
@--- Aggregate Time (top twenty, descending, milliseconds) ----
Call                 Site       Time    App%    MPI%      Count    COV
Reduce                  3      2e+03   10.00   50.00         20   0.00
Barrier                 4      1e+03    5.00   25.00          6   0.00
Reduce_scatter          5      1e+03    5.00   25.00          6   0.00
---------------------------------------------------------------
@--- Aggregate Sent Message Size (top twenty, descending, bytes) ----
Call                 Site      Count      Total       Avrg  Sent%
Reduce                  3         20    2.1e+07   1.05e+06 100.00
"""
MPIP_ALL = """@--- Callsite Time statistics (all, milliseconds): 2 ----
Name              Site Rank  Count      Max     Mean      Min   App%   MPI%
Alltoall             7    0      5      300      200      100   1.00   2.00
Alltoall             7    1      5      300      200      100   1.00   2.00
Alltoall             7    *     10      300      200      100   1.00   2.00
@--- Callsite Message Sent statistics (all, sent bytes) ----
Name              Site Rank   Count       Max      Mean       Min       Sum
Alltoall             7    0       5 1.311e+05 1.311e+05 1.311e+05 6.554e+05
Alltoall             7    1       5 1.311e+05 1.311e+05 1.311e+05 6.554e+05
Alltoall             7    *      10 1.311e+05 1.311e+05 1.311e+05 1.311e+06
@--- End of Report ----
"""
MPITRACE = """Data for MPI rank 2 of 4:
MPI Routine                        #calls     avg. bytes      time(sec)
-----------------------------------------------------------------------
MPI_Comm_size                           3            0.0          0.000
MPI_Reduce                             30          344.0          3.000
MPI_Reduce_scatter                      7          400.0          0.500
-----------------------------------------------------------------------
MPI task 2 of 4 had the median communication time.

Message size distributions:

MPI_Reduce                #calls    avg. bytes      time(sec)
                              20           4.0          1.000
                              10        1024.0          2.000

   Profile data by communicator size:
   MPI Routine                        #calls      avg. bytes      time(sec)
   MPI_Reduce                             30           344.0          3.000
"""
MPITRACE_HOSTS = "MPI timing summary for all ranks:\ntaskid host cpu comm(s)\n" + "".join(
    f"{rank:6}  n{rank // 2}  0  3.50\n" for rank in range(4)
)
APS = """| Function summary for all Ranks
|------------------------------------------------------------------
|     Function   Time(sec)   Time(%)  Volume(MB)  Volume(%)    Calls
|------------------------------------------------------------------
    MPI_Reduce        2.50     10.00        4.00     100.00     1024
      MPI_Init        1.00      4.00        0.00       0.00        4
|==================================================================
| TOTAL               3.50     14.00        4.00     100.00     1028
"""
REDUCE, BARRIER = CallCount("reduce", 1 << 20, 10, 2, 2, 1), CallCount("barrier", 0, 3, 2, 2, 0.5)
TRACED = [("reduce", 4, 20, 1), ("reduce", 1024, 10, 2), ("reduce_scatter", 100, 7, 0.5)]


@pytest.fixture
def read(tmp_path):
    def read(text, note=lambda said: None):
        (tmp_path / "report").write_text(text)
        return list(read_recording(tmp_path / "report", note=note).calls)

    return read


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (MPIP_TOP, [REDUCE, BARRIER]),
        (MPIP_TOP + MPIP_ALL, [REDUCE, BARRIER, CallCount("alltoall", 128 << 10, 5, 2, 2, 1)]),
        (MPITRACE, [CallCount(*call[:3], seconds=call[3]) for call in TRACED]),
        (MPITRACE * 2, [CallCount(*call[:3], seconds=call[3]) for call in TRACED]),
        (MPITRACE + MPITRACE_HOSTS, [CallCount(*call[:3], 4, 2, call[3]) for call in TRACED]),
        (APS, [CallCount("reduce", 4096, 1024, seconds=2.5)]),
        (APS.replace("Reduce", "Ibcast"), [CallCount("ibcast", 4096, 1024)]),
    ],
    ids=range(7),
)
def test_a_report_gives_its_calls(read, text, calls):
    assert read(text) == calls


def test_calls_of_unknown_size_are_named(read):
    notes = []
    read(MPIP_TOP, notes.append)
    assert notes[1].endswith("whose size it does not give: reduce_scatter.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Benchmarking Bcast\n #bytes #repetitions t[usec]\n 4 1000 1.5", "Intel MPI Benchmarks"),
        ("# OSU MPI Broadcast Latency Test v7.3\n4 1.5", "OSU Micro-Benchmarks"),
        ("| Rank  Volume(MB)  Transfers\n  0001  5.5  12", "Intel APS report has no table"),
        (MPIP_TOP[:-20], "line 12: this row of an mpiP report is not whole"),
        (MPITRACE.replace("1024.0", "nan"), "line 14: 'nan' is not a number"),
    ],
    ids=range(5),
)
def test_what_holds_no_calls_is_refused_by_name(read, text, message):
    with pytest.raises(TunerError, match=message):
        read(text)
