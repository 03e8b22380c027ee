import os
import sys
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.schedules import Scheduler
from benchmarks.evaluators.session import compiled_loop
from benchmarks.launch.commands import run_command
from benchmarks.libraries import load_mpi
from tests.programs import launch
from tests.safety.support import placement_of
from tests.support import loading_openmpi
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


@pytest.mark.parametrize("mpi", ["MPICH", pytest.param("Open MPI", marks=pytest.mark.slow)])
def test_a_description_is_all_that_the_worker_needs(library, mpi):
    """Open MPI has no large-count functions for the compiled loop to call."""
    library = library if mpi == "MPICH" else load_mpi(os.environ | loading_openmpi())
    program = [sys.executable, str(Path(__file__).with_name("other_collectives.py"))]
    environment = {"MPI4PY_LIBMPI": library.path}
    finished = launch(library, Shape(3), environment, [*program, compiled_loop()])
    assert not finished.returncode, finished.stderr
    *right, misdescribed = (line.split()[1:] for line in finished.stdout.splitlines())
    assert right == [["True"] * 4] * 10
    assert misdescribed == ["False"] * 4
