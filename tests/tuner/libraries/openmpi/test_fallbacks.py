"""Rules keep away from the calls that Open MPI hands on to another algorithm."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from algorithms.candidate import Candidate
from algorithms.openmpi import space
from algorithms.openmpi.catalog import FLAT_TUNED, HAN_SIMPLE, TUNED
from algorithms.openmpi.fallbacks import fallbacks
from topology.placement import Shape
from tuner.cli import explain
from tuner.libraries.openmpi.reach import guarded
from tuner.plan import Plan
from tuning_json.table import Rule

HALVING = Candidate("reduce", "rabenseifner")


def spans_left(rule):
    plan, notes = guarded(Plan((rule,)))
    assert bool(notes) == (plan.rules != (rule,))
    assert guarded(plan) == (plan, [])
    return [(each.min_bytes, each.max_bytes) for each in plan.rules]


def test_halving_starts_where_the_widest_type_has_an_element_for_each_rank():
    def is_offered(size_bytes):
        return HALVING in space.candidates("reduce", Shape(256, 32), size_bytes, (5, 0), True)

    assert [is_offered(kib << 10) for kib in (32, 128, 256)] == [False, False, True]
    assert spans_left(Rule(HALVING, 256, 256, 32, 1, 1 << 20)) == [(256 << 10, 1 << 20)]
    assert spans_left(Rule(HALVING, 256, 256, 32, 1, 64 << 10)) == []


def test_a_rule_across_layouts_must_suit_them_all():
    assert spans_left(Rule(HALVING, 3, 7, 2, 1, 4096, max_ppn=5)) == [(1024, 4096)]
    neighbor = Rule(Candidate("allgather", "neighbor"), 5, 7, 2, 1, 4096)
    assert spans_left(neighbor) == [(1, 4096)]
    assert spans_left(replace(neighbor, ppn=3)) == []


def test_a_rule_that_leads_to_the_built_in_choice_avoids_its_linear_sizes():
    flat = Rule(Candidate("allreduce", FLAT_TUNED), 256, 256, 32, 1, 1 << 20)
    assert spans_left(flat) == [(1, (32 << 10) - 1), (256 << 10, 1 << 20)]
    simple = Rule(Candidate("allreduce", HAN_SIMPLE), 32, 32, 4, 1, 4096)
    assert spans_left(simple) == [(1, 127), (1024, 4096)]


@pytest.mark.parametrize("collective", ["allreduce", "bcast", "reduce"])
def test_no_built_in_type_falls_back_under_a_guarded_rule(collective):
    for candidate in space.settings_of(collective, (5, 0)):
        for first, _ in spans_left(Rule(candidate, 5, 12, 3, 1, 1 << 30)):
            for width in (1, 2, 4, 6, 8, 12, 16, 20, 32):
                assert not any(fallbacks(candidate, 36, -(-first // width), width))


@pytest.mark.parametrize(
    ("collective", "named", "ranks", "size", "operation", "runs"),
    [
        ("allreduce", "ring", 16, 8, "built-in", "recursive_doubling"),
        ("allreduce", "ring", 16, 8, "non-commutative", "recursive_doubling"),
        ("allreduce", "ring", 16, 128, "built-in", "ring"),
        ("allreduce", "segmented_ring", 16, 8, "built-in", "recursive_doubling"),
        ("allreduce", "segmented_ring", 16, 16_376, "built-in", "ring"),
        ("allreduce", "segmented_ring", 16, 16_384, "built-in", "segmented_ring"),
        ("allreduce", "rabenseifner", 12, 56, "built-in", "basic_linear"),
        ("allreduce", "rabenseifner", 12, 64, "built-in", "rabenseifner"),
        ("reduce", "rabenseifner", 12, 4096, "non-commutative", "linear"),
        ("allgather", "recursive_doubling", 12, 1024, "built-in", "bruck"),
        ("allgather", "recursive_doubling", 16, 1024, "built-in", "recursive_doubling"),
        ("allgather", "neighbor", 7, 1024, "built-in", "ring"),
        ("bcast", "scatter_allgather", 16, 120, "built-in", "basic_linear"),
        ("bcast", "scatter_allgather_ring", 16, 120, "built-in", "basic_linear"),
        ("bcast", "split_binary_tree", 16, 2040, "built-in", "chain"),
        ("bcast", "split_binary_tree", 16, 2048, "built-in", "split_binary_tree"),
    ],
)
def test_explain_names_what_runs(tmp_path, collective, named, ranks, size, operation, runs):
    tuned, path = TUNED[collective], tmp_path / "site.rules"
    path.write_text(f"1\n{tuned.number} 1\n1 1\n0 {tuned.number_of(named)} 0 1024\n")
    call = ("--coll", collective, "--ranks", ranks, "--bytes", size, "--op", operation, "--json")
    result = CliRunner().invoke(explain.command, list(map(str, (path, *call))))
    assert (result.exit_code, json.loads(result.stdout)["algorithm"]) == (0, runs)
