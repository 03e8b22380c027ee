"""Open MPI's rules files, with no Open MPI installed."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from algorithms.mpich.faults import Promise
from algorithms.openmpi import space
from algorithms.openmpi.catalog import HAN_SIMPLE, TUNED
from algorithms.openmpi.faults import is_safe
from benchmarks.evaluators.interface import Source
from benchmarks.openmpi.installation import InstalledOpenMpi
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.placement import Shape
from tuner.cli import check, diff, explain
from tuner.libraries.openmpi.library import OpenMpi, _damage_in_plan
from tuner.libraries.openmpi.reach import idle_rules
from tuner.plan import Plan
from tuner.request import Machine
from tuner.storage.records import OpenMpiSetup, Setup
from tuning_json.openmpi.fences import fenced
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import format_rules, parse
from tuning_json.table import Rule

INSTALLED = InstalledOpenMpi(Path("libmpi.so"), "5.0.11", "build", "Open MPI", True)
SETUP = Setup(Source.MEASURED, {}, (Shape(8), Shape(4, 2)), (8, 4096), example_dragonfly(8).nodes)
LIBRARY = OpenMpi(SETUP, OpenMpiSetup(INSTALLED, Machine(), EXAMPLE_NETWORK, EXAMPLE_NETWORK))
LINEAR = Rule(Candidate("allreduce", "basic_linear"), 8, 8, 1, 1, 4096)
RING = "1 # one\n2 2\n1 1\n0 0 0 0\n8 2\n0 0 0 0\n4096 4 0 0\n"


def run(command, *words):
    result = CliRunner().invoke(command.command, [*map(str, words), "--json"])
    return result.exit_code, json.loads(result.stdout)


def saved(folder, text):
    (path := folder / "site.rules").write_bytes(text.encode())
    return path


@given(
    name=st.sampled_from(["allreduce", "allgather", "reduce_scatter"]),
    nodes=st.lists(st.integers(2, 9), min_size=2, max_size=2).map(sorted),
    sizes=st.lists(st.integers(1, 40), min_size=2, max_size=2).map(sorted),
)
def test_a_rule_covers_its_ranges_and_no_more(name, nodes, sizes):
    rule = Rule(TUNED[name].candidate(3), *nodes, 1, *sizes)
    rules, findings = parse(
        format_rules(fenced(RulesFile(Component.TUNED), [rule], True)), Component.TUNED
    )
    assert not findings
    for ranks in range(2, 12):
        for size in range(43):
            is_chosen = rules.entry(name, ranks, size).choice.number == 3
            assert is_chosen == rule.covers(name, Shape(ranks), size)


def test_only_a_promise_admits_what_is_wrong_for_some_calls():
    def names(collective, *promises):
        found = space.candidates(collective, Shape(16), 1 << 20, (5, 0), True)
        return {c.algorithm for c in found if is_safe(c, promises)}

    assert names("reduce") == {"default", "linear", "in-order_binary", "rabenseifner"}
    assert names("allreduce", Promise.COMMUTATIVE) - names("allreduce") == {
        "ring",
        "segmented_ring",
    }
    assert "scatter_allgather_ring" in names("bcast", Promise.SAME_DATATYPE) - names("bcast")


def test_han_gets_a_file_only_where_it_would_take_the_call():
    simple = Rule(Candidate("allreduce", HAN_SIMPLE), 4, 4, 2, 1, 4096)
    assert set(LIBRARY.export(Plan((LINEAR,)), Path()).texts) == {"tuned.rules", "env.sh"}
    assert "1 han @simple" in LIBRARY.export(Plan((simple,)), Path()).texts["han.rules"]


def test_a_rule_that_a_layout_of_as_many_ranks_hides_is_idle():
    hidden = Rule(Candidate("allreduce", "rabenseifner"), 4, 4, 2, 4000, 9000)
    assert idle_rules(SETUP, LIBRARY.mpi, Plan((LINEAR, hidden))) == [hidden]
    assert idle_rules(SETUP, LIBRARY.mpi, Plan((LINEAR, replace(hidden, min_bytes=4097)))) == []


def test_a_stored_rule_of_no_algorithm_is_damage():
    assert not list(_damage_in_plan(Plan((LINEAR,)), ()))
    for candidate in (Candidate("allreduce", "recexch"), Candidate("bcast", "chain")):
        assert list(_damage_in_plan(Plan((replace(LINEAR, candidate=candidate),)), ()))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "the file ends before"),
        (RING[:-4], "the file ends before"),
        (RING.replace("\n", "\r"), "lone CR"),
        (RING, "is not right for every call"),
        (RING.replace("4096 4", "4096 9"), "has no algorithm 9"),
        (RING.replace("4096 4", "0100 3"), "octal"),
        ("1\n2 1\n8 1\n64 3 0 0\n", "starts at 64 bytes"),
        ("1\n15 1\n1 2\n0 1 0 0\n64 2 0 0\n", "changes its algorithm by size"),
        ("1 bcast 1 global_communicator 1 1 1\n0 3\n", "no component's name"),
    ],
)
def test_check_names_the_trap(tmp_path, text, problem):
    code, found = run(check, saved(tmp_path, text))
    assert code == 1
    assert any(problem in finding["problem"] + finding["fix"] for finding in found["findings"])


@pytest.mark.parametrize("text", [RING, "\ufeff" + RING.replace("\n", " \r\n")])
def test_the_commands_read_a_file_however_it_was_saved(tmp_path, text):
    path = saved(tmp_path, f"{text}# --assume-commutative\n")
    assert run(check, path) == (0, {"layer": "tuned", "errors": 0, "warnings": 0, "findings": []})
    call = (path, "--coll", "allreduce", "--ranks", 9, "--bytes", "4k")
    assert run(explain, *call)[1]["algorithm"] == "ring"
    assert run(explain, *call, "--op", "non-commutative")[0] == 1
    [found] = run(diff, "builtin", path)[1]["differences"]
    assert (found["min_ranks"], found["max_ranks"], found["min_bytes"]) == (8, None, 4096)
