import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest

from algorithms.candidate import Delivery
from algorithms.mpich.cvars import PREFIX
from algorithms.mpich.faults import faults_of
from algorithms.mpich.terms import TOPOLOGY_TREE_TYPES, WAVE
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.selector import (
    AT_ONCE_VARIABLE,
    TABLE_VARIABLE,
    build_selector,
    format_table,
    required_cvars,
)
from tests.programs import HERE, build_program, launch, run_awkward_calls
from tests.safety.support import DEEP_WAVE, coordinates, grafted, pin, rule, tree
from topology.errors import TunerError
from topology.placement import Shape

SHAPE = Shape(5)
# Ranks 0 and 2 share a switch, rank 3 is in their group, and ranks 1 and 4 share the other group.
AWARE = [-1, 0, 0, 0, 1]
CHAIN = [-1, 0, 1, 2, 3]
STAR = [-1, 0, 0, 0, 0]
OFF = "mpi-tuner selector is off: "
CALLS = {"bcast": "tree", "allreduce": "tree", "reduce": "tsp_tree", "ireduce": "tsp_tree"}
AWARE_RULES = [rule(tree(c, a, "topology_aware"), SHAPE, 64, 1024) for c, a in CALLS.items()]


def selecting(library, rules, folder, shape=SHAPE):
    table = folder / "selector.table"
    table.write_text(format_table(rules, library))
    return {
        "LD_PRELOAD": build_selector(library),
        TABLE_VARIABLE: table,
        AT_ONCE_VARIABLE: 1,
        **coordinates(shape, folder),
        **{PREFIX + name: value for name, value in required_cvars(rules).items()},
    }


def request_for(call, size_bytes, comm="world", op="sum"):
    return f"{call}:{size_bytes}:{comm}:{op}"


def probe(library, environment, calls, start="init", shape=SHAPE, before=(), program=None):
    """Each call's tree as parents by rank, or None where no tree ran; and the warnings."""
    requests = [request_for(*call.split()) for call in calls]
    program = program or [build_program(library.program("mpicc"), HERE / "probe.c"), start]
    with tempfile.TemporaryDirectory() as folder:
        dumping = environment | {PREFIX + "COLL_TREE_DUMP": 1}
        result = launch(library, shape, dumping, [*before, *program, *requests], folder)
    assert result.returncode == 0, result.stdout + result.stderr
    trees = []
    for request in requests:
        dumps = [json.loads(d) for d in re.findall(f"probe {request} (.*)", result.stdout)]
        assert len(dumps) == shape.ranks
        parents = sorted((dump["rank"], dump["parent"]) for dump in dumps if dump)
        trees.append([parent for _, parent in parents] or None)
    return trees, result.stderr.splitlines()


def assert_off(outcome, reason):
    trees, warnings = outcome
    assert trees == [None] * len(trees)
    [warning] = warnings
    assert warning.startswith(OFF)
    assert reason in warning


def on_rank(rank, variable, value):
    """Words that give one rank another value, as a node with other files would."""
    script = f'[ "$PMI_RANK" = {rank} ] && export {variable}="$0"; exec "$@"'
    return ["sh", "-c", script, value]


@pytest.fixture
def aware(library, tmp_path):
    return selecting(library, AWARE_RULES, tmp_path)


def test_every_call_takes_its_tree_at_the_tables_sizes_only(each_library, tmp_path):
    environment = selecting(each_library, AWARE_RULES, tmp_path)
    expected = {
        f"{call}{form} {size}": AWARE if 64 <= size <= 1024 else None
        for call in CALLS
        for form in ("", "_c")
        for size in (60, 64, 1024, 1028)
    }
    assert probe(each_library, environment, expected) == (list(expected.values()), [])


def test_only_built_in_operations_on_copies_of_the_world_are_switched(library, aware):
    # Freed handles are used again, so each copy follows a reversed communicator and vice versa.
    expected = {
        "allreduce 64 dup": AWARE,
        "allreduce 64 reversed": None,
        "bcast 64 dup": AWARE,
        "bcast 64 reversed": None,
        "allreduce 64 world ordered": None,
        "reduce 64 world commutative": None,
    }
    assert probe(library, aware, expected) == (list(expected.values()), [])


def test_a_short_lived_copy_of_the_world_builds_no_tree(library, aware):
    del aware[AT_ONCE_VARIABLE]
    assert probe(library, aware, ["bcast 64", "bcast 64 dup"]) == ([AWARE, None], [])


@pytest.mark.parametrize("collective", CALLS)
def test_a_waves_latencies_vary_by_size(library, tmp_path, collective):
    usual, deep = (tree(collective, CALLS[collective], WAVE, **p) for p in ({}, DEEP_WAVE))
    rules = [rule(usual, SHAPE, 1, 64), rule(deep, SHAPE, 65, 1024)]
    calls = [f"{collective} 64", f"{collective} 68"]
    environment = selecting(library, rules, tmp_path)
    trees, _ = probe(library, environment, calls)
    [deep_when_pinned], _ = probe(library, coordinates(SHAPE, tmp_path) | pin(deep), calls[:1])
    assert trees[0] == STAR != trees[1] == deep_when_pinned


def test_a_users_own_algorithm_is_restored(library, tmp_path):
    star = tree("allreduce", "tree", "kary", k=8)
    environment = selecting(library, [rule(star, SHAPE, 64, 64)], tmp_path)
    environment |= pin(star.with_params(k=1))
    calls = ["allreduce 8", "allreduce 64", "allreduce 68"]
    assert probe(library, environment, calls) == ([CHAIN, STAR, CHAIN], [])


def test_a_composition_reaches_the_leaders(library, tmp_path):
    shape = Shape(3, 2)
    by_node = tree("bcast", "tree", "topology_aware", composition="alpha", shm="release_gather")
    rules = [rule(by_node, shape, 1, 64), rule(by_node.with_params(composition="gamma"), shape, 65)]
    environment = selecting(library, rules, tmp_path, shape)
    trees, _ = probe(library, environment, ["bcast 64", "bcast 68"], shape=shape)
    assert trees[0] == [-1, 0, 0]
    assert len(trees[1]) == shape.ranks


@pytest.mark.parametrize("shape", [Shape(1), Shape(3), Shape(6), Shape(5, 2)], ids=str)
def test_a_job_of_another_shape_is_left_alone(library, aware, shape):
    # The larger jobs outrun the coordinates file, on which MPI_Init would abort.
    trees, warnings = probe(library, aware, ["bcast 64"], shape=shape)
    assert (trees, warnings) == ([None], [])


@pytest.mark.parametrize(
    ("start", "expected"),
    [("single", AWARE), ("serialized", AWARE), ("session", None), ("session-after", None)],
)
def test_other_ways_to_start(library, aware, start, expected):
    assert probe(library, aware, ["bcast 64"], start) == ([expected], [])


def test_it_stays_off_with_multiple_threads(library, aware):
    assert_off(probe(library, aware, ["bcast 64"], "multiple"), "MPI_THREAD_MULTIPLE")


def test_mpi4py_needs_the_setting_that_the_warning_names(library, aware):
    calls, program = ["bcast 64", "allreduce 64", "reduce 64"], [sys.executable, HERE / "probe.py"]
    trees, warnings = probe(library, aware, calls, program=program)
    assert_off((trees, warnings), "MPI_THREAD_MULTIPLE")
    name, value = warnings[0].split()[-1].split("=")
    outcome = probe(library, aware | {name: value}, [*calls, "bcast 8"], program=program)
    assert outcome == ([AWARE, AWARE, AWARE, None], [])


@pytest.mark.parametrize(
    ("variable", "edit", "reason"),
    [
        (TABLE_VARIABLE, None, "readable file"),
        (TABLE_VARIABLE, ("bytes 64", "bytes 65"), "damaged"),
        (TABLE_VARIABLE, ("selector 1", "selector 3"), "another version"),
        (PREFIX + "COORDINATES_FILE", None, "COORDINATES_FILE"),
        (PREFIX + "COORDINATES_FILE", ("3: 0 1", "3: zero 1"), "COORDINATES_FILE"),
        (PREFIX + "COORDINATES_FILE", ("3: 0 1", "3: 1 2"), "differ between nodes"),
    ],
)
def test_a_bad_file_on_one_node_turns_all_off(library, aware, tmp_path, variable, edit, reason):
    other = tmp_path / "other"
    if edit:
        other.write_text(aware[variable].read_text().replace(*edit))
    assert_off(probe(library, aware, ["bcast 64"], before=on_rank(3, variable, other)), reason)


def test_another_sound_table_on_one_node_turns_all_off(library, aware, tmp_path):
    other = tmp_path / "other"
    other.write_text(format_table([replace(AWARE_RULES[0], min_nodes=9, max_nodes=9)], library))
    outcome = probe(library, aware, ["bcast 64"], before=on_rank(0, TABLE_VARIABLE, other))
    assert_off(outcome, "differ between nodes")


@pytest.mark.parametrize("variable", [TABLE_VARIABLE, "COORDINATES_FILE", "BCAST_TREE_TYPE"])
def test_a_variable_left_out_turns_it_off(library, aware, variable):
    rest = {name: value for name, value in aware.items() if not name.endswith(variable)}
    assert_off(probe(library, rest, ["bcast 64"]), "tuner env")


def test_another_mpich_is_left_alone(library_43, aware):
    assert_off(probe(library_43, aware, ["bcast 64", "allreduce 64"]), "not the library")


def test_the_standard_abi_with_its_pointer_handles_is_left_alone(library, aware):
    program = [build_program(library.program("mpicc_abi"), HERE / "probe.c"), "init"]
    calls = [f"{call} 64" for call in CALLS]
    assert_off(probe(library, aware, calls, program=program), "not the library")


def run_preloaded(library, *command):
    environment = os.environ | {"LD_PRELOAD": str(build_selector(library)), "LD_BIND_NOW": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def test_a_large_count_call_reaches_an_mpi_that_has_none(library):
    script = (
        "import sys; from ctypes import *; CDLL(sys.argv[1], RTLD_LOCAL); wide = c_void_p(1 << 40);"
        "CDLL(None).MPI_Bcast_c(wide, c_int64(7), wide, 3, wide)"
    )
    older_mpi = shared_library([HERE / "older_mpi.c"])
    result = run_preloaded(library, sys.executable, "-c", script, older_mpi)
    assert result.stdout == f"{1 << 40:#x} 7 {1 << 40:#x} 3 {1 << 40:#x}\n"


def test_a_process_without_mpi_is_untouched(library):
    result = run_preloaded(library, "cat", "/proc/self/maps")
    assert (result.returncode, result.stderr) == (0, "")
    assert "libselector" in result.stdout
    assert "libmpi" not in result.stdout


def test_the_c_is_free_of_warnings(library):
    assert build_selector(library, ["-Wall", "-Wextra", "-Werror"]).exists()


def test_rules_that_need_two_tree_types_are_refused(library):
    rules = [AWARE_RULES[2], rule(tree("ireduce", "tsp_tree", WAVE), SHAPE)]
    with pytest.raises(TunerError, match="IREDUCE_TREE_TYPE to be both"):
        format_table(rules, library)


def test_an_ireduce_that_would_block_is_refused(library):
    with pytest.raises(TunerError, match="deadlock"):
        format_table([rule(tree("ireduce", "tsp_tree", "topology_aware_k", k=3), SHAPE)], library)


def rules_of_every_kind(library, tree_type, shape):
    rules = []
    flat = {"bcast": "gamma", "allreduce": "beta", "reduce": "gamma"}
    for collective, algorithm in CALLS.items():
        small = tree(collective, algorithm, tree_type)
        middle = tree(collective, algorithm, tree_type, k=4, **DEEP_WAVE)
        chunked = "pipelined_tree" if collective == "bcast" else algorithm
        large = tree(collective, chunked, tree_type, chunk_size=8192)
        if collective in flat and shape.ppn > 1:
            middle = middle.with_params(composition="alpha", shm="mpir")
            large = large.with_params(composition=flat[collective])
        bands = {small: (0, 31), middle: (32, 4999), large: (5000, 1 << 40)}
        safe = [c for c in bands if not faults_of(c, library.version, Delivery.PRELOAD)]
        rules += [rule(c, shape, *bands[c]) for c in safe]
    return rules


def run_under_selector(library, tree_type, shape, folder):
    # A tree leaf with other latencies is what hangs a pinned wave.
    leaf = rule(tree("bcast", "tree", "kary", **DEEP_WAVE), shape, 100)
    environment = selecting(library, rules_of_every_kind(library, tree_type, shape), folder, shape)
    result = run_awkward_calls(library, shape, environment | grafted(library, [leaf], folder))
    assert OFF not in result.stderr


def test_the_awkward_calls_pass(library, tmp_path):
    run_under_selector(library, WAVE, SHAPE, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [Shape(6), Shape(3, 2), Shape(1, 3)], ids=str)
@pytest.mark.parametrize("tree_type", TOPOLOGY_TREE_TYPES)
def test_the_awkward_calls_pass_with_every_tree(each_library, tree_type, shape, tmp_path):
    run_under_selector(each_library, tree_type, shape, tmp_path)
