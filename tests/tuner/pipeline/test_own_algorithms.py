"""The selector's own algorithms, from a predicted search to its drawings."""

import pytest

from algorithms.hierarchical.entries import is_hierarchical
from tests.support import tuner
from topology.placement import Shape
from tuner import run_search
from tuner.libraries import open_run
from tuner.storage.tree_cache import TreeCache

SEARCH = {"coll": "allgather", "sizes": "1k", "backend": "model"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    run_search(nodes="6:16", out=folder, selector=True, **SEARCH)
    return folder


def test_every_node_count_of_a_range_gets_one(folder):
    plan = open_run(folder).result.plan
    choices = {n: plan.choice("allgather", Shape(n), 1024)[1] for n in range(6, 17)}
    assert len({choices[6], choices[11], choices[16]}) > 1
    assert all(map(is_hierarchical, choices.values()))


def test_the_chosen_one_is_drawn_and_explained(folder):
    tree_id = next(iter(TreeCache(folder).rules_by_tree()))
    shown = tuner("trees", "show", tree_id, "--run", folder).stdout
    for text in (shown, (folder / "report.html").read_text()):
        assert "top=split" in text and "This is the way of" in text


def test_a_ring_that_wins_reaches_the_table_and_the_report(tmp_path):
    run_search(coll="allreduce", nodes=5, sizes="64m", backend="model", selector=True, out=tmp_path)
    assert "\nplaced_ring allreduce nodes 5 5 ppn 1 " in (tmp_path / "selector.txt").read_text()
    assert "placed_ring by " in (tmp_path / "report.html").read_text()
    assert tuner("export", tmp_path).returncode == 0
