"""Every root and in-place form of gather, scatter and alltoallv stays right under an export."""

import os
from unittest.mock import patch

import pytest

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import FLAT_TUNED, HAN_SIMPLE, TUNED
from algorithms.openmpi.faults import READS_IGNORED_TYPE, fault_of
from benchmarks.evaluators.interface import Source
from benchmarks.launch.commands import source_script
from benchmarks.libraries import load_mpi
from tests.programs import ProgramFailed, run_block_calls
from tests.safety.support import placement_of, rule
from tests.support import loading_openmpi
from tests.tuner.runs import export, mpich_on
from topology.example import EXAMPLE_NETWORK
from topology.placement import Shape
from tuner.libraries.openmpi.library import OpenMpi
from tuner.plan import Plan
from tuner.request import Machine, Policy
from tuner.search.problem import Cell
from tuner.storage.records import OpenMpiBase, OpenMpiSetup, Setup
from tuning_json.table import EVERY_SIZE

NAMES = ("gather", "scatter", "alltoallv")


def run_under(tuned, choices, folder, *words):
    [shape] = tuned.setup.shapes
    export(tuned, Plan(tuple(rule(each, shape, 0, EVERY_SIZE) for each in choices)), folder)
    environment = source_script(folder / "env.sh", dict(os.environ))
    run_block_calls(tuned.mpi.installed, shape, environment, *words)


@pytest.fixture(scope="module")
def openmpi():
    with patch.dict(os.environ, loading_openmpi()):
        return load_mpi(os.environ)


def openmpi_on(library, shape, **base):
    setup = Setup(Source.MEASURED, {}, (shape,), (8,), placement_of(shape).nodes)
    networks = EXAMPLE_NETWORK, EXAMPLE_NETWORK
    return OpenMpi(setup, OpenMpiSetup(library, Machine(), *networks, OpenMpiBase(base)))


def offered(tuned, name, **promises):
    found = tuned.candidates(name, Cell(tuned.setup.shapes[0], 8), Policy(**promises))
    return [each for each in found if not each.is_default]


@pytest.mark.parametrize(
    ("shape", "alltoallv"),
    [
        (Shape(5), Candidate.of("alltoallv", "scattered", throttle=4)),
        pytest.param(Shape(3, 2), Candidate("alltoallv", "nb"), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_under_mpichs_files(each_library, shape, alltoallv, tmp_path):
    choices = [Candidate("gather", "nb"), Candidate("scatter", "nb"), alltoallv]
    run_under(mpich_on(each_library, shape), choices, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("number", [1, 2, 3])
def test_under_each_of_open_mpis_rules_if_ignored_types_are_valid(openmpi, number, tmp_path):
    choices = [TUNED[n].candidate(min(number, len(TUNED[n].algorithms))) for n in NAMES]
    run_under(openmpi_on(openmpi, Shape(5)), choices, tmp_path, "valid-types")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_open_mpis_rules_read_an_ignored_type_and_so_need_the_promise(openmpi, name, tmp_path):
    tuned, choice = openmpi_on(openmpi, Shape(3)), TUNED[name].candidate(1)
    with pytest.raises(ProgramFailed, match="crash"):
        run_under(tuned, [choice], tmp_path)
    assert fault_of(choice) is READS_IGNORED_TYPE and not offered(tuned, name)
    assert choice in offered(tuned, name, assume_same_datatype=True)
    sites_own = f"1\n{TUNED[name].number} 1\n1 1\n0 2 0 0\n"
    assert choice in offered(openmpi_on(openmpi, Shape(3), tuned=sites_own), name)


@pytest.mark.slow
@pytest.mark.parametrize("scatter", [FLAT_TUNED, HAN_SIMPLE])
def test_under_what_open_mpi_offers_with_no_promise(openmpi, scatter, tmp_path):
    """HAN's own gather is wrong where the root's two datatypes differ, so that rule must run."""
    if not openmpi.han_outranks_tuned:
        pytest.skip("only Open MPI 5 has choices that need no promise")
    tuned = openmpi_on(openmpi, Shape(3, 2))
    choices = [Candidate("gather", FLAT_TUNED), Candidate("scatter", scatter)]
    choices.append(Candidate("alltoallv", "pairwise"))
    assert all(each in offered(tuned, each.collective) for each in choices)
    run_under(tuned, choices, tmp_path)
