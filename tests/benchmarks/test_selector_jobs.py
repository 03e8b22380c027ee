"""Jobs whose ranks differ in their language, their profilers or what the launcher gave them."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from algorithms.hierarchical.entries import hierarchical, modes_spelt
from benchmarks.installation import InstalledMpi
from benchmarks.launch.commands import source_script
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.libraries import load_mpi
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.recorder import build_recorder
from benchmarks.preload.selector import TABLE_VARIABLE, build_selector, format_own_table
from tests.programs import HERE, build_program
from tests.safety.support import selector_plan
from tests.support import loading_openmpi, missing
from topology.coordinates import format_coordinates
from topology.model import Node
from topology.placement import Placement
from tuner.job_settings import JobSettings
from tuner.mpi.selector_export import SELECTOR_LIBRARY, SELECTOR_TABLE, with_selector
from tuner.workload.recording import tap
from tuning_json.table import Rule

RANKS, CALLS = 4, 5
HOSTS = "localhost:2,127.0.0.2:2"
RULES = (Rule(hierarchical("allreduce", modes_spelt("mmme"), 16), 2, 2, 2, 1, 1 << 30),)
ON, OFF = [(1, 0)] * RANKS, [(0, CALLS)] * RANKS
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


@dataclass(frozen=True)
class Cluster:
    """Two nodes on loopback, and the environment that an export leaves."""

    library: InstalledMpi
    environment: dict[str, str]

    @property
    def sums(self):
        return build_program(self.library.program("mpicc"), HERE / "sums.c")

    def run(self, *ranks, options=(), environment=None):
        """Launch one command for each rank."""
        launcher = [self.library.program("mpiexec"), "--bind-to", "none", "--host", HOSTS]
        if self.library.name == "Open MPI":
            launcher = [HERE / "private_network", *launcher]
            launcher += ["--mca", "plm_rsh_agent", HERE / "bare_ssh"]
        else:
            launcher[3:4] = ["-launcher", "fork", "-iface", "lo", "-hosts"]
        cases = "".join(f"{i}) exec {' '.join(map(str, c))};; " for i, c in enumerate(ranks))
        script = f"case ${{PMI_RANK:-$PMIX_RANK}} in {cases}esac"
        result = subprocess.run(
            ["timeout", "-k5", "30", *launcher, *options, "-n", str(RANKS), "sh", "-c", script],
            env=environment or self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result


def work_in(result):
    """Return the set-ups of each rank, and the calls that it left to the library."""
    return [tuple(map(int, n)) for n in re.findall(r"set up (\d+), left (\d+)", result.stdout)]


def preloaded(*libraries):
    return ["env", "LD_PRELOAD=" + ":".join(map(str, [*libraries, counter()]))]


def counter():
    return shared_library([HERE / "selector_work.c"])


def exported(library, folder, more=None):
    (folder / SELECTOR_TABLE).write_text(format_own_table(RULES, library))
    (folder / SELECTOR_LIBRARY).symlink_to(build_selector(library))
    coordinates = folder / "coordinates.txt"
    coordinates.write_text(format_coordinates(Placement((Node("a", 0, 0), Node("b", 0, 1)), 2)))
    plan = selector_plan(*RULES)
    settings = with_selector(JobSettings(more or {}), plan, folder, coordinates)
    (folder / "env.sh").write_text(settings.shell_lines())
    inherited = os.environ | LOOPBACK | OPEN_MPI_SETTINGS | {"LD_PRELOAD": str(counter())}
    return Cluster(library, source_script(folder / "env.sh", inherited))


@pytest.fixture(scope="module")
def openmpi():
    return load_mpi(os.environ | loading_openmpi())


@pytest.fixture(params=["library", pytest.param("openmpi", marks=pytest.mark.slow)])
def cluster(request, tmp_path):
    return exported(request.getfixturevalue(request.param), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [("-x", "OWN=1"), ("--mca", "mca_base_env_list", "OWN=1")], ids=["x", "list"]
)
def test_mpirun_forwards_any_settings_beside_the_users_own(openmpi, tmp_path, options):
    folder = tmp_path / "a folder"
    folder.mkdir()
    cluster = exported(openmpi, folder, {"OTHER": "a b;c"})
    rank = ["sh", "-c", f"'echo \"$OWN $OTHER\"; exec {cluster.sums}'"]
    result = cluster.run(*[rank] * RANKS, options=options)
    assert (work_in(result), result.stdout.count("1 a b;c\n")) == (ON, RANKS)


@pytest.mark.slow
def test_mpirun_forwards_the_recorder_beside_the_selector(openmpi, tmp_path):
    cluster = exported(openmpi, tmp_path)
    recorder = build_recorder(cluster.library.program("mpicc"))
    with tap(recorder, cluster.environment, tmp_path) as tapped:
        result = cluster.run(*[[cluster.sums]] * RANKS, environment=tapped.environment)
        [call] = tapped.recording().calls
    assert (call.count, call.ranks, call.nodes) == (CALLS, RANKS, 2)
    assert [left for _, left in work_in(result)] == [0] * RANKS


@pytest.mark.parametrize("without", [{0}, {3}, {2, 3}], ids=str)
def test_it_stays_out_unless_every_rank_has_loaded_it(cluster, without):
    ranks = [[*preloaded() * (rank in without), cluster.sums] for rank in range(RANKS)]
    result = cluster.run(*ranks)
    assert work_in(result) == OFF
    assert result.stderr.count("selector is off: some ranks have not loaded it") == 1


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["library", "library_43", "openmpi"], indirect=True)
def test_a_late_rank_is_not_taken_for_one_without_it(cluster):
    late = ["sh", "-c", f"'sleep 1; exec {cluster.sums}'"]
    assert work_in(cluster.run(*[[cluster.sums]] * 3, late)) == ON


def test_it_stays_out_if_one_rank_cannot_read_the_table(cluster):
    result = cluster.run(*[[cluster.sums]] * 3, ["env", "-u", TABLE_VARIABLE, cluster.sums])
    assert work_in(result) == OFF


def test_calls_by_either_name_take_the_same_algorithm(cluster):
    assert work_in(cluster.run(*[[cluster.sums], [cluster.sums, "pmpi"]] * 2)) == ON


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MPICH", "Open MPI"])
def test_all_fortran_bindings_share_a_job_with_c(name, request, tmp_path):
    """The wheels have no Fortran, so Open MPI's needs TEST_OPENMPI."""
    if name == "Open MPI":
        library = request.getfixturevalue("openmpi")
        if not (library.path.parent / "libmpi_mpifh.so").exists():
            pytest.skip("this Open MPI has no Fortran bindings")
    elif found := sorted(Path("/usr/lib").glob("*/libmpich.so.12")):
        library = load_mpi(os.environ | {"MPI4PY_LIBMPI": str(found[0])})
    else:
        missing("the system has no MPICH")
    cluster, programs = exported(library, tmp_path), []
    for binding in ("HEADER", "MODULE=mpi", "MODULE=mpi_f08"):
        programs.append([tmp_path / f"sums{len(programs)}"])
        command = [library.program("mpifort"), f"-D{binding}", HERE / "sums.F90", "-o"]
        subprocess.run([*command, *programs[-1]], check=True, timeout=60)
    assert work_in(cluster.run([cluster.sums], *programs)) == ON


def test_a_profiler_on_either_side_sees_every_call_and_the_selector_acts(cluster):
    selector = build_selector(cluster.library)
    profiler = shared_library([HERE / "counting_profiler.c"])
    orders = [(profiler, selector), (selector, profiler), (selector,), (selector, profiler)]
    result = cluster.run(*([*preloaded(*order), cluster.sums] for order in orders))
    assert (work_in(result), result.stdout.count(f"profiled {CALLS}\n")) == (ON, 3)


@pytest.mark.parametrize(
    ("calls", "doubles", "taken"), [(2, 3, 0), (35, 3, 3), (1, 1 << 17, 1)], ids=str
)
def test_a_communicator_is_set_up_once_its_calls_have_paid_for_it(cluster, calls, doubles, taken):
    result = cluster.run(*[[cluster.sums, calls, doubles]] * RANKS)
    assert work_in(result) == [(3 * bool(taken), 3 * (calls - taken))] * RANKS
