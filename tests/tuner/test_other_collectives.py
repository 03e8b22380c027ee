"""The collectives whose buffers grow with the ranks, and the one with no size."""

import json
import os
from dataclasses import replace

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES, sizes_for
from tests.support import tuner
from tests.tuner.runs import mpich_on
from topology.errors import TunerError
from topology.placement import Shape
from tuner.plan import Plan
from tuner.request import parse_collectives
from tuning_json.table import Rule


def test_all_means_every_collective():
    assert parse_collectives("all") == tuple(COLLECTIVES)


@pytest.mark.parametrize("name", ["igather", "alltoallw", "gatherv"])
def test_a_refused_name_says_why(name):
    with pytest.raises(TunerError, match=f"cannot tune {name}, since .* one algorithm"):
        parse_collectives(f"bcast,MPI_{name}")


def test_sizes_follow_from_the_buffers():
    sizes, limit = (8, 32_768, 131_072, 1 << 20), 1 << 20
    assert sizes_for("bcast", sizes, 16, limit) == sizes
    assert sizes_for("alltoall", sizes, 12, limit) == (8, 32_768, 65_536)
    assert sizes_for("alltoall", sizes, 1 << 20, limit) == (8,)
    assert sizes_for("alltoall", sizes, 12, None) == sizes
    assert sizes_for("barrier", sizes, 12, None) == (0,)


def test_the_memory_check_counts_a_block_for_each_rank(tmp_path):
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2048  # fits a bcast
    words = ["--coll", "bcast,allgather", "--nodes", 32, "--sizes", size, "--out", tmp_path]
    result = tuner("search", *words, "--backend", "emulated", timeout=60)
    assert result.returncode == 2
    assert "for allgather, 32 ranks on one machine have memory" in " ".join(result.stderr.split())


def test_a_narrow_rule_on_totals_holds_where_it_is_verified(library, tmp_path):
    tuned = mpich_on(library, Shape(8))
    setup = replace(tuned.setup, shapes=(Shape(16), Shape(64)))
    narrow = Rule(Candidate("allgather", "ring"), 17, 63, 1, 1000, 1100)
    plan = Plan((narrow,))
    assert replace(tuned, setup=setup).followed(plan, (), None, tmp_path) == plan


@pytest.mark.slow
def test_a_search_of_blocks_and_a_barrier_can_be_explained_and_compared(tmp_path):
    (tmp_path / "calls.csv").write_text("MPI_Barrier,-,100\nalltoall,1k,50\n")
    words = ["--coll", "barrier,alltoall,reduce_scatter", "--nodes", 12, "--backend", "model"]
    searched = tuner("search", *words, "--calls", "calls.csv", cwd=tmp_path)
    assert searched.returncode == 0, searched.stderr
    explained = tuner(
        "explain", "tuner-out", "--coll", "barrier", "--ranks", 12, "--json", cwd=tmp_path
    )
    evidence = json.loads(explained.stdout)["evidence"]
    assert (evidence["route"], [row["size_bytes"] for row in evidence["rows"]]) == ("file", [0])
    compared = tuner("diff", "builtin", "tuner-out/tuning.json", "--json", cwd=tmp_path)
    changed = {each["collective"] for each in json.loads(compared.stdout)["differences"]}
    assert changed == {"barrier", "alltoall", "reduce_scatter"}
