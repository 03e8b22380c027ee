import os
import sys
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.schedules import Scheduler
from benchmarks.evaluators.session import compiled_loop
from benchmarks.launch.commands import run_command
from benchmarks.launch.launchers import Mpiexec
from tests.safety.support import placement_of
from topology.errors import TunerError
from topology.placement import Shape


def test_an_unknown_collective_has_no_schedule():
    with pytest.raises(TunerError, match="no collective 'reduse'; did you mean 'reduce'"):
        Scheduler(placement_of(Shape(2, 2))).schedule(Candidate("reduse"), 8)


def test_a_size_becomes_the_files_own_key():
    allreduce = collective("allreduce")
    scattering = allreduce._replace(scatters=True)
    assert (allreduce.buffer_bytes(8, 6), scattering.buffer_bytes(8, 6)) == (8, 48)
    assert scattering.key_bytes(8, 6) == 8
    assert scattering._replace(size_key="total_msg_size").key_bytes(8, 6) == 48


def test_the_descriptions_load_no_numpy():
    code = "import sys, algorithms.collectives; print('numpy' in sys.modules)"
    assert run_command([sys.executable, "-c", code]).output.split() == ["False"]


def test_a_description_is_all_that_the_worker_needs(library):
    mpiexec = Mpiexec(library.program("mpiexec"), binding="none").command(Shape(1, 3), [])
    program = [sys.executable, str(Path(__file__).with_name("other_collectives.py"))]
    environment = os.environ | {"MPI4PY_LIBMPI": str(library.path)}
    finished = run_command([*mpiexec, *program, compiled_loop()], environment, timeout_s=40)
    assert not finished.failure
    *right, misdescribed = (line.split()[1:] for line in finished.output.splitlines())
    assert right == [["True"] * 4] * 10
    assert misdescribed == ["False"] * 4
