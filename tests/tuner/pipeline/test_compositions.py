"""Compositions in a search, on simulated time."""

import json

import pytest

from algorithms.candidate import Candidate
from algorithms.compositions import compositions_of, is_composition, parts_of
from tests.support import tuner
from tests.tuner.simulated import Cluster
from topology.placement import Shape
from tuner.storage.records import EXPLORE, MEASUREMENT

BY_ALLREDUCE = Candidate("reduce", "by_allreduce")
SEARCH = {"nodes": "6", "budget": 60, "sizes": "64k", "selector": True}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("tuner.pipeline.deliver.write_report", lambda run: None)


def with_slow_reductions(point):
    """Slow all that the model favours for reduce, and the default allreduce a little."""
    if point.candidate == Candidate("allreduce"):
        return 2
    return 20 if point.candidate.collective == "reduce" and point.candidate != BY_ALLREDUCE else 1


@pytest.mark.parametrize(
    ("name", "size_bytes", "parts"),
    [
        ("allreduce", 808, [("reduce_scatter_block", 200), ("allgather", 200), ("allreduce", 8)]),
        ("allreduce", 800, [("reduce_scatter_block", 200), ("allgather", 200)]),
        ("allreduce", 8, [("reduce", 8), ("bcast", 8)]),  # with too few elements to share out
        ("bcast", 14, [("scatter", 3), ("allgather", 3), ("bcast", 2)]),
        ("reduce_scatter", 8, [("allreduce", 32)]),
    ],
)
def test_the_parts_carry_the_whole_message(name, size_bytes, parts):
    assert parts_of(compositions_of(name, 4, size_bytes)[-1], 4, size_bytes) == parts


def test_no_rank_is_asked_for_much_memory_that_only_the_root_has():
    assert compositions_of("gather", 16, 1 << 20) and not compositions_of("gather", 17, 1 << 20)


def test_one_that_wins_is_exported_explained_and_proved_again_when_its_parts_change(tmp_path):
    cluster, folder = Cluster(factor=with_slow_reductions), tmp_path / "run"
    run = cluster.search(folder, "reduce", **SEARCH)
    assert run.result.plan.choice("reduce", Shape(6), 1 << 16)[1] == BY_ALLREDUCE
    assert "\nby_allreduce reduce nodes 6 6 ppn 1 " in (folder / "selector.txt").read_text()

    call = ("--coll", "reduce", "--ranks", 6, "--bytes", "64k", "--json")
    explained = json.loads(tuner("explain", folder, *call, "--thread-level", "multiple").stdout)
    assert explained["algorithm"] == "by_allreduce"
    assert {step["collective"] for step in explained["steps"]} == {"allreduce"}
    ordered = json.loads(tuner("explain", folder, *call, "--op", "non-commutative").stdout)
    assert ordered["evidence"]["route"] != "selector"

    for other, is_timed_again in (("barrier", False), ("allreduce", True)):
        cluster.timed.clear()
        run = cluster.search(folder, other, **SEARCH)
        assert any(point.candidate == BY_ALLREDUCE for point in cluster.timed) == is_timed_again
    assert run.result.plan.only("allreduce").in_files


def test_they_take_little_of_a_search_on_a_sound_library(tmp_path):
    run = Cluster().search(
        tmp_path / "run", "allreduce", "6", 40, selector=True, sizes="8,512,4k,64k"
    )
    searched = [m.outcome.point for m in run.store.all(MEASUREMENT) if m.stage == EXPLORE]
    assert 0 < sum(is_composition(point.candidate) for point in searched) < len(searched) / 20
    assert not any(is_composition(rule.candidate) for rule in run.result.plan.rules)
