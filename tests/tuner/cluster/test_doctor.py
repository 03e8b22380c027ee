import json
import os

from benchmarks.launch.census import launch_fault
from benchmarks.launch.launchers import CustomLauncher, Mpiexec
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.launch.profile import Profile
from tests.support import tuner
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cluster import doctor


def test_an_override_is_a_problem_with_its_fix(tmp_path):
    forced = {"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "ring"}
    result = tuner("doctor", env=LOOPBACK | forced, cwd=tmp_path)
    assert result.returncode == 1
    assert "fix: unset MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM" in result.stdout
    assert "ok       tuning file" in result.stdout
    assert not list(tmp_path.iterdir())


def test_no_library_is_a_problem_with_its_fix(tmp_path):
    absent = {"MPI4PY_LIBMPI": "/absent/libmpi.so"}
    result = tuner("doctor", "--json", env=absent, cwd=tmp_path, afresh=True)
    report = json.loads(result.stdout)
    (problem,) = (check for check in report["checks"] if check["status"] == "problem")
    assert (result.returncode, report["ok"], problem["name"]) == (1, False, "library")
    assert "MPI4PY_LIBMPI" in problem["fix"]


def test_a_semicolon_in_a_cause_or_a_fix_stays_there(monkeypatch, tmp_path):
    error = TunerError("no a; b", "try c; d", ["  e; f"])

    def load_mpi(environment):
        raise error

    monkeypatch.setattr(doctor, "load_mpi", load_mpi)
    checks = doctor.examine(Profile(), tmp_path, (), None)
    assert doctor.Check("library", "problem", "no a; b\n  e; f", "try c; d") in checks
    assert str(error) == "no a; b; try c; d\n  e; f"


def test_the_users_launcher_is_the_one_checked(tmp_path):
    result = tuner("doctor", "--json", "--launcher", "env", env=LOOPBACK, cwd=tmp_path)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert (result.returncode, checks["tuning file"]["status"]) == (1, "skipped")
    assert "1 ranks instead of 2" in checks["launcher"]["finding"]


def test_a_host_may_go_by_another_name(library):
    environment = os.environ | LOOPBACK
    assert not launch_fault(CustomLauncher("env"), library, Shape(1), ["127.0.0.1"], environment)
    misplaced = ["elsewhere", os.uname().nodename + ".example"]
    assert "land on" in launch_fault(
        CustomLauncher("env"), library, Shape(1), misplaced, environment
    )


def test_a_tuning_file_is_seen_to_be_honoured_or_not(each_library, tmp_path):
    environment = os.environ | LOOPBACK | {"MPI4PY_LIBMPI": str(each_library.path)}
    launcher = Mpiexec(each_library.program("mpiexec"), binding="none")
    assert each_library.honours_tuning_file(launcher, (), environment, tmp_path)
    deaf = environment | {"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "recursive_doubling"}
    assert not each_library.honours_tuning_file(launcher, (), deaf, tmp_path)


def test_a_launch_of_the_wrong_size_or_library_is_a_fault(library, library_43):
    environment = os.environ | LOOPBACK
    alone = CustomLauncher("env")
    assert launch_fault(alone, library, Shape(1), (), environment) is None
    assert "1 ranks instead of 2" in launch_fault(alone, library, Shape(1, 2), (), environment)
    assert f"loads {library.path}" in launch_fault(alone, library_43, Shape(1), (), environment)
