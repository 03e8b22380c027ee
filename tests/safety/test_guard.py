"""A job that an export does not fit runs as it would without it, on real libraries."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from shutil import which

import pytest

from algorithms.candidate import Candidate, Delivery
from benchmarks.launch.local_ranks import LOOPBACK
from benchmarks.preload.guard import GUARD_LIBRARY
from tests.programs import HERE, build_program, launch
from tests.safety.support import pin_plan, rule, tree
from tests.support import missing
from tests.tuner.libraries.mpich.test_export import (
    AWARE,
    FILE_RULES,
    KNOMIAL,
    PINNED,
    SELECTED,
    SHAPE,
    TUNING_FILE,
    cvars_in,
    env,
    parents,
    trees_that_ran,
)
from tests.tuner.runs import exported_run, mpich_on, variables_after
from topology.placement import Shape
from tuner.libraries.mpich.export import pin_layouts
from tuner.plan import Plan
from tuner.storage.records import Row, Setup, Speedup
from tuning_json.mpich.builtin import Layer, read_builtin

BCAST_PIN = Plan(FILE_RULES) + pin_plan(AWARE)
PINNED_FILE, UNPINNED_FILE, NO_FILE = "tuning.json", "unpinned-tuning.json", "."


def row(shape, ratio, pinned=AWARE):
    speedup = Speedup(ratio, ratio / 1.05, ratio * 1.05)
    return Row(pinned.collective, shape, 8, Delivery.ENVIRONMENT, pinned, 100, 100 / ratio, speedup)


def files_read(library, shape, variables, *words, cwd=None):
    """Each world's size, and the tuning file that its ranks read."""
    program = build_program(library.program("mpicc"), HERE / "guarded.c")
    result = launch(library, shape, variables, [program, *words], cwd, spawns=bool(words))
    assert result.returncode == 0, result.stderr
    return set(result.stdout.splitlines())


def run(command, variables):
    environment = os.environ | LOOPBACK | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def pinned(library, tmp_path_factory):
    """Return the variables of an env.sh whose pin gained on 2 and 4 nodes, and not on 3."""
    folder, rows = (
        tmp_path_factory.mktemp("run"),
        (row(Shape(2), 2), row(Shape(3), 1), row(Shape(4), 2)),
    )
    plan = Plan((rule(Candidate("allreduce", "ring"), Shape(3), 8, 64),)) + pin_plan(AWARE)
    exported_run(library, Shape(4), plan, folder, rows=rows, smaller=(Shape(2), Shape(3)))
    return folder, variables_after(folder / "env.sh")


@pytest.mark.parametrize("plan", [PINNED, SELECTED], ids=["pins", "selector"])
def test_another_release_reads_nothing_of_ours(library, library_43, tmp_path, plan):
    exported_run(library, SHAPE, plan, folder := tmp_path / "run")
    for variables in (variables_after(folder / "env.sh"), env(folder, "--hosts", "n[0-4]")[0]):
        assert files_read(library_43, Shape(2), variables) == {f"2 {NO_FILE}"}


@pytest.mark.parametrize("linking", [[], ["-static-mpi"]], ids=["shared", "static"])
def test_mpich_4_0_is_not_aborted(pinned, tmp_path, linking):
    if not which("mpicc.mpich"):
        missing("Debian's MPICH is not installed")
    program = tmp_path / "guarded"
    built = run(["mpicc.mpich", *linking, HERE / "guarded.c", "-o", program], {})
    assert built.returncode == 0, built.stderr
    command = ["mpiexec.mpich", "-iface", "lo", "-n", "2", program]
    variables = pinned[1] | {"UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": ""}
    assert run(command, variables).stdout == f"2 {NO_FILE}\n" * 2
    assert run(command, variables | {"LD_PRELOAD": ""}).returncode


def test_python_on_another_release_reads_nothing_of_ours(pinned, library_43):
    variables = pinned[1] | {"MPI4PY_LIBMPI": str(library_43.path)}
    code = (
        "from mpi4py import MPI; from ctypes import *; f = CDLL(None).getenv; f.restype = c_char_p"
    )
    result = run([sys.executable, "-c", f"{code}; print(f(b'{TUNING_FILE}'))"], variables)
    assert result.stdout == "None\n"


def test_another_release_keeps_the_sites_own_file(pinned, library_43, tmp_path):
    (site := tmp_path / "exports/site.json").parent.mkdir()
    site.write_text(read_builtin(library_43.path).text(Layer.MPIR))
    set_before = variables_after(pinned[0] / "env.sh", **{TUNING_FILE: str(site)})
    for variables in (set_before, pinned[1] | {TUNING_FILE: site}):
        assert files_read(library_43, Shape(2), variables) == {"2 site.json"}


@pytest.mark.parametrize(
    ("shape", "file"),
    [(Shape(2), PINNED_FILE), (Shape(4), PINNED_FILE)]
    + [(shape, UNPINNED_FILE) for shape in (Shape(3), Shape(5), Shape(2, 2), Shape(1, 2))],
    ids=str,
)
def test_the_script_pins_only_where_the_pin_gained(library, pinned, shape, file):
    assert files_read(library, shape, pinned[1]) == {f"{shape.ranks} {file}"}


@pytest.mark.parametrize(
    ("slots", "file"), [("1,1,1,1", PINNED_FILE), ("2,2", UNPINNED_FILE), ("1,2,1", UNPINNED_FILE)]
)
def test_ranks_agree_on_the_layout_that_mpiexec_gave_them(library, pinned, slots, file):
    hosts = ",".join(f"127.0.0.{n}:{count}" for n, count in enumerate(slots.split(","), 1))
    mpiexec = [library.program("mpiexec"), "-launcher", "fork", "-iface", "lo", "-hosts", hosts]
    program = build_program(library.program("mpicc"), HERE / "guarded.c")
    assert run([*mpiexec, "-n", "4", program], pinned[1]).stdout == f"4 {file}\n" * 4


@pytest.mark.parametrize(
    ("counts", "file"), [("1(x4)", PINNED_FILE), ("4", UNPINNED_FILE), ("1(x2),2", UNPINNED_FILE)]
)
def test_the_layout_of_a_slurm_step_is_read(pinned, counts, file):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": counts}
    code = "from ctypes import *; f = CDLL(None).getenv; f.restype = c_char_p"
    result = run([sys.executable, "-c", f"{code}; print(f(b'{TUNING_FILE}'))"], pinned[1] | step)
    assert result.stdout.endswith(f"/{file}'\n")


@pytest.mark.parametrize(("ranks", "file"), [(2, PINNED_FILE), (3, UNPINNED_FILE)])
def test_a_spawned_world_follows_its_parent_whatever_its_size(library, tmp_path, ranks, file):
    plan = pin_plan(AWARE)
    exported_run(library, Shape(2), plan, folder := tmp_path / "run")
    variables = variables_after(folder / "env.sh")
    coordinates = Path(variables["MPIR_CVAR_COORDINATES_FILE"])
    coordinates.write_text("".join(coordinates.read_text().splitlines(True)[:3]))  # no spare line
    assert files_read(library, Shape(ranks), variables, 4) == {f"{ranks} {file}", f"4 {file}"}


@pytest.mark.parametrize("nodes", [5, 6])
def test_a_job_beyond_the_coordinates_runs_the_files_tree(library, tmp_path, nodes):
    plan = Plan((replace(FILE_RULES[0], max_nodes=6),)) + pin_plan(AWARE)
    exported_run(library, SHAPE, plan, folder := tmp_path / "run")
    variables, shape = variables_after(folder / "env.sh"), Shape(nodes)
    ran = trees_that_ran(library, variables, ["bcast:64"], tmp_path, shape)
    assert ran == [parents(AWARE if shape == SHAPE else KNOMIAL, shape)]


def test_tuner_env_pins_only_where_the_pin_gained(library, pinned):
    folder = pinned[0]
    assert "MPIR_CVAR_BCAST_TREE_TYPE" in env(folder, "--hosts", "n[0-1]")[0]
    for words in (["n[0-2]"], ["n[0-4]"], ["n[0-1]", "--ppn", "2"]):
        [(name, path)] = cvars_in(env(folder, "--hosts", *words)[0]).items()
        assert (name, Path(path).name) == (TUNING_FILE, UNPINNED_FILE)
    # This launch has a layout that gained, but more ranks than the job has coordinates.
    assert files_read(library, Shape(4), env(folder, "--hosts", "n[0-1]")[0]) == {
        f"4 {UNPINNED_FILE}"
    }


def test_a_verified_count_stands_for_its_region_and_pins_go_together(library):
    setup = mpich_on(library, Shape(8)).setup
    setup = Setup(setup.source, {}, (Shape(3), Shape(8)), setup.sizes, setup.nodes)
    rows = [
        row(Shape(3), 2),
        row(Shape(3), 0.9),
        row(Shape(4), 1.04),
        row(Shape(5), 2),
        row(Shape(8), 2),
    ]
    assert pin_layouts(setup, BCAST_PIN, rows) == [Shape(n) for n in (5, 6, 7, 8)]
    other = tree("allreduce", "tree", "topology_aware")
    both = pin_plan(AWARE) + pin_plan(other)
    assert pin_layouts(setup, both, [*rows, row(Shape(8), 2, other)]) == [Shape(8)]


def test_after_a_module_swap_nothing_is_set(library, library_43, pinned, monkeypatch):
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{library_43.program('mpiexec').parent}:{path}")
    variables, warning = env(pinned[0], "--hosts", "n[0-1]")
    assert (variables, "is of MPICH 4.3" in warning) == ({}, True)
    monkeypatch.setenv("PATH", f"{library.program('mpiexec').parent}:{os.environ['PATH']}")
    assert TUNING_FILE in env(pinned[0], "--hosts", "n[0-1]")[0]


def test_with_no_compiler_only_tuner_env_pins(library, tmp_path, monkeypatch):
    exported_run(library, SHAPE, BCAST_PIN, folder := tmp_path / "run")
    (folder / GUARD_LIBRARY).unlink()
    with monkeypatch.context() as patch:
        patch.setenv("CC", "no-such-compiler")
        variables, warning = env(folder, "--hosts", "n[0-4]")
    assert "has no guard" in warning and "LD_PRELOAD" not in variables
    assert trees_that_ran(library, variables, ["bcast:8"], tmp_path) == [parents(AWARE)]
    assert files_read(library, SHAPE, variables_after(folder / "env.sh")) == {f"5 {UNPINNED_FILE}"}


def test_a_program_that_meets_other_jobs_gets_no_pin(library, pinned, tmp_path):
    text = (HERE / "guarded.c").read_text() + "void *meets = MPI_Comm_connect;\n"
    (source := tmp_path / "meeting.c").write_text(text)
    program = build_program(library.program("mpicc"), source)
    assert launch(library, Shape(2), pinned[1], [program]).stdout == f"2 {UNPINNED_FILE}\n" * 2


def test_a_sanitized_program_starts_behind_the_guard(pinned, tmp_path):
    (source := tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    assert run(["cc", "-fsanitize=address", source, "-o", tmp_path / "empty"], {}).returncode == 0
    assert run([tmp_path / "empty"], pinned[1] | {"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0
