"""Vendors' builds of MPICH, and libraries of which nothing is known. Both are edited MPICHs."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.installation import Loaded
from benchmarks.libraries import load_mpi
from benchmarks.worker.tool_interface import name_and_release
from tests.programs import build_program
from tests.support import ROOT, missing, tuner, undelayed_nodes
from tests.testbed import running_testbed, why_unavailable
from topology.placement import Shape
from tuner.libraries import for_loaded_mpi
from tuner.libraries.generic import GenericMpi
from tuner.libraries.mpich.library import Mpich
from tuner.request import Machine, Request
from tuning_json.mpich.builtin import read_builtin
from tuning_json.mpich.resolve import resolve

BANNER = (b"MPICH Version:", b"OTHER Version:")
# The built-in tree's short allgathers go to an algorithm that no MPICH has.
NEW_LEAF = (b"MPIR_Allgather_intra_brucks", b"MPIR_Allgather_intra_vendor")
# And its short allreduces go to one that needs a commutative operation.
UNSAFE = (
    b'"algorithm=MPIR_Allreduce_intra_recursive_doubling":{}',
    b'"algorithm=MPIR_Allreduce_intra_ring":{}'.ljust(54),
)
NO_FILES = (b"_TUNING_JSON_FILE", b"_TUNING_NONE_FILE")


def edited(library, folder, name, *edits):
    """Return the variables under which mpi4py loads a copy with these bytes replaced."""
    image = library.path.read_bytes()
    for old, new in edits:
        assert old in image
        image = image.replace(old, new.ljust(len(old), b"\0"))
    (folder / "lib").mkdir()
    (folder / "lib" / name).write_bytes(image)
    (folder / "lib/mpich").symlink_to(library.path.with_name("mpich"))
    for part in ("bin", "include"):
        (folder / part).symlink_to(library.program("mpiexec").parent.with_name(part))
    return {"MPI4PY_LIBMPI": str(folder / "lib" / name), "XDG_CACHE_HOME": str(folder / "cache")}


@pytest.fixture(scope="module")
def vendors(library, tmp_path_factory):
    soname = (b"libmpi.so.12", b"libmpi.so.0")
    release = (f"{library.release}\0".encode(), b"1.7")
    edits = (soname, NEW_LEAF, UNSAFE, release, BANNER)
    return edited(library, tmp_path_factory.mktemp("vendor"), "libmpi.so.0", *edits)


@pytest.fixture(scope="module")
def unknown(library, tmp_path_factory):
    return edited(library, tmp_path_factory.mktemp("unknown"), "libmpi.so.12", BANNER, NO_FILES)


@pytest.fixture
def vendors_library(vendors, monkeypatch):
    for name, value in vendors.items():
        monkeypatch.setenv(name, value)
    return load_mpi()


@pytest.mark.parametrize(
    ("banner", "name", "release"),
    [
        ("MVAPICH Version:        4.1\nMVAPICH Release date: 18 Sep 2025", "MVAPICH", "4.1"),
        ("Intel(R) MPI Library 2021.18.1 for Linux* OS\n", "Intel MPI", "2021.18.1"),
        (
            "MPI VERSION    : CRAY MPICH version 8.1.29.34 (ANL base 3.4a2)",
            "CRAY MPICH",
            "8.1.29.34",
        ),
        ("=== ParaStation MPI 5.11.0-1 ===\nMPICH Version: 4.3.1", "ParaStation MPI", "5.11.0"),
    ],
)
def test_a_banner_gives_a_name_and_a_release(banner, name, release):
    assert name_and_release(banner) == (name, release)


def test_a_vendors_build_is_found_under_any_soname_with_its_algorithms(vendors_library):
    assert (vendors_library.name, vendors_library.path.name) == ("OTHER", "libmpi.so.0")
    assert vendors_library.version == (5, 0, NEW_LEAF[1].decode())
    builtin = read_builtin(vendors_library.path)
    assert (
        resolve(builtin, vendors_library.version, "allgather", Shape(5), 8).algorithm != "default"
    )


def test_a_banner_may_state_the_mpich_within(library):
    loaded = Loaded(
        library.path, "ParaStation MPI", "5.11.0", "", "", dict.fromkeys(library.cvars, "")
    )
    banner = "=== ParaStation MPI 5.11.0-1 ===\nMPICH Version:      {}\n"
    assert library.recognise(replace(loaded, banner=banner.format("4.3.1"))).version[:2] == (4, 3)
    assert library.recognise(replace(loaded, banner=banner.format("4.1.1"))) is None


def test_check_knows_the_algorithms_that_the_loaded_build_adds(vendors, tmp_path):
    (file := tmp_path / "own.json").write_text(read_builtin(Path(vendors["MPI4PY_LIBMPI"])).mpir)
    checked = tuner("check", file, env=vendors)
    assert checked.returncode == 0 and "built-in tree" in " ".join(checked.stdout.split())
    assert "no such leaf" in tuner("check", file, "--mpich", "5.0").stdout


@pytest.mark.parametrize(
    ("forced", "expected"), [("auto", Mpich), ("recursive_doubling", GenericMpi)]
)
def test_trying_a_file_decides_how_a_build_is_tuned(
    vendors_library, forced, expected, tmp_path, monkeypatch
):
    for name, value in undelayed_nodes(Shape(2)).items():
        monkeypatch.setenv(name, value)
    words = vendors_library.mpiexec("none").command(Shape(1, 2), [])
    launcher = shlex.join([*words, "env", f"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM={forced}"])
    machine = Machine(launcher=launcher)
    request = Request(("bcast",), (Shape(1, 2),), (8,), 60, tmp_path / "new", machine=machine)
    assert for_loaded_mpi(request)[0] is expected


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--coll bcast", "add --selector"),
        ("--coll bcast,alltoall --selector", "no alltoall of its own"),
        ("--coll bcast --selector --backend model", "measure real nodes"),
    ],
)
def test_an_unknown_library_is_refused_with_the_way_forward(unknown, words, said, tmp_path):
    result = tuner("search", "--nodes", 4, "--out", tmp_path / "run", *words.split(), env=unknown)
    assert result.returncode and said in " ".join(result.stderr.split())
    assert not (tmp_path / "run").exists()


@pytest.mark.slurm
def test_an_unknown_library_gets_our_algorithms_through_the_selector(unknown, library, tmp_path):
    if reason := why_unavailable():
        missing(reason)
    program = build_program(library.program("mpicc"), ROOT / "evaluation/time_collectives.c")
    script = f"""set -e
        tuner search --coll bcast --nodes 6 --sizes 200k --selector --budget 50s
        eval "$(tuner env tuner-out)"
        tuner export tuner-out
        srun --mpi=pmi2 {program} bcast 1 200000 2>other-library
        export LD_PRELOAD=$LD_PRELOAD:$MPI4PY_LIBMPI
        srun --mpi=pmi2 {program} bcast 1 200000 2>tuned-library
    """
    with running_testbed(6, 2, 4, scatter=1) as bed:
        result = bed.run(["salloc", "-N6", "bash", "-c", script], unknown, tmp_path, 300)
    assert result.returncode == 0, result.stderr
    assert "\nlevels bcast nodes 6 6 ppn 1" in result.stdout
    assert "not the library that was tuned" in (tmp_path / "other-library").read_text()
    assert (tmp_path / "tuned-library").read_text() == ""
