"""The catalogue's faults against the real libraries, and all that obeys them."""

import json

import pytest

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.catalog import algorithms_for
from algorithms.mpich.cvars import PREFIX
from algorithms.mpich.faults import faults_of
from algorithms.mpich.terms import WAVE
from benchmarks.mpich import InstalledMpich
from tests.programs import HERE, build_program, launch
from tests.safety.support import pin, pin_plan, rule, tree
from tests.support import tuner
from tests.tuner.runs import mpich_on
from topology.placement import Shape
from tuner.plan import Plan
from tuning_json.mpich.builtin import read_builtin

SHAPE = Shape(7)


def multiplying(k):
    return Candidate.of("allreduce", "recursive_multiplying", k=k)


def padded(library, environment, what, folder):
    program = build_program(library.program("mpicc"), HERE / "padded.c")
    return launch(library, SHAPE, environment, [program, what], folder)


@pytest.mark.slow
def test_padded_pairs_are_wrong_exactly_where_the_catalogue_says(each_library, tmp_path):
    for algorithm in algorithms_for("allreduce", each_library.version):
        params = {p.name: p.values[0] for p in algorithm.parameters}
        for radix in [{"k": 3}, {"k": 4}] if "k" in params else [{}]:
            candidate = Candidate.of("allreduce", algorithm.name, **params | radix)
            if candidate.algorithm != "smp":  # it needs nodes with several ranks
                result = padded(each_library, pin(candidate), "pairs", tmp_path)
                is_known = bool(faults_of(candidate, each_library.version, Delivery.FILE))
                assert bool(result.returncode) == is_known, candidate
                assert ("wrong MPI_LONG_DOUBLE_INT" in result.stdout) == is_known


@pytest.mark.slow
def test_a_checking_allocator_sees_the_overrun_at_k_2(each_library, tmp_path):
    checking = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": 3}
    result = padded(each_library, pin(multiplying(2)) | checking, "pairs", tmp_path)
    is_known = bool(faults_of(multiplying(2), each_library.version, Delivery.FILE))
    assert ("invalid pointer" in result.stderr) == is_known


@pytest.mark.slow
def test_k_brucks_misplaces_data_with_gaps(each_library, tmp_path):
    forced = {PREFIX + "ALLTOALL_INTRA_ALGORITHM": "k_brucks"}
    assert padded(each_library, {}, "alltoall", tmp_path).returncode == 0
    assert "wrong alltoall" in padded(each_library, forced, "alltoall", tmp_path).stdout


@pytest.mark.parametrize(
    ("k", "version", "severities"), [(3, "4.3", ["error"]), (2, "4.3", ["warning"]), (3, "5.0", [])]
)
def test_check_and_explain_obey_the_catalogue(library, tmp_path, k, version, severities):
    document = json.loads(read_builtin(library.path).mpir)
    document["collective=allreduce"]["comm_type=intra"] = {
        "is_commutative=yes": {
            "algorithm=MPIR_Allreduce_intra_recursive_multiplying": {f"k={k}": {}}
        },
        "is_commutative=no": {"algorithm=MPIR_Allreduce_intra_recursive_doubling": {}},
    }
    (file := tmp_path / "site.json").write_text(json.dumps(document))
    findings = json.loads(tuner("check", file, "--mpich", version, "--json").stdout)["findings"]
    assert [f["severity"] for f in findings if "LONG_DOUBLE_INT" in f["consequence"]] == severities
    call = ("--coll", "allreduce", "--ranks", 8, "--bytes", 32)
    explained = tuner("explain", file, "--mpich", version, *call)
    assert (
        explained.returncode == ("LONG_DOUBLE_INT" in explained.stdout) == ("error" in severities)
    )


def test_a_stored_plan_loses_only_what_is_unsafe(library, library_43):
    ring = rule(Candidate("allreduce", "ring"), SHAPE, 1000)
    aware = pin_plan(tree("allreduce", "tree", "topology_aware"))
    wave = tree("bcast", "tree", WAVE)
    files = Plan((rule(multiplying(4), SHAPE, 8, 999), ring))
    plan, older = files + aware + pin_plan(wave), mpich_on(library_43, SHAPE)

    safe, notes = mpich_on(library, SHAPE).without_known_faults(plan)
    assert safe == files + aware
    [(collective, text)] = notes
    assert (collective, "--assume-no-spawn" in text) == ("bcast", True)

    safe, notes = older.without_known_faults(plan)
    assert (safe, len(notes)) == (Plan((ring,)), 3)

    promised = pin_plan(wave, assumes_no_spawn=True)
    assert older.without_known_faults(promised) == (promised, [])


def test_ucc_counts_as_an_override():
    names = [PREFIX + "CH4_UCC_ENABLE", PREFIX + "CH4_UCX_ENABLE_UCC"]
    assert (
        InstalledMpich.overrides_in(dict.fromkeys([*names, PREFIX + "CH4_UCC_ENABLE_DEBUG"], "1"))
        == names
    )
