"""Any search ends in an export that opens, whatever its folder held before."""

import random

import pytest

from algorithms.collectives import COLLECTIVES
from tests.support import ROOT, loading_openmpi
from topology.placement import Shape
from tuner import export_tuning, run_search
from tuner.libraries import open_run
from tuner.report.summary import summary_of

MODEL = {"backend": "model", "topology": ROOT / "examples/ragged.toml"}
FLAGS = (
    "selector",
    "pin",
    "assume_commutative",
    "assume_no_spawn",
    "assume_contiguous",
    "assume_same_datatype",
)


def tuned(summary):
    return {result["collective"] for result in summary["results"]}


def test_every_collective_is_tuned_on_full_nodes(tmp_path):
    summary = run_search("all", 4, ppn=2, sizes="8,64k", out=tmp_path, **MODEL)
    assert tuned(summary) == set(COLLECTIVES)


def test_a_folder_keeps_its_ranges_when_other_layouts_join_them(tmp_path):
    run_search("allreduce", [2, 7], ppn=3, sizes="1G", selector=True, out=tmp_path, **MODEL)
    before = open_run(tmp_path).result.plan.choice("allreduce", Shape(5, 3), 1 << 30)
    run_search("ibcast", 1, ppn=3, sizes=8, out=tmp_path, **MODEL)
    summary = run_search("reduce_scatter", 3, ppn=1, sizes=8, out=tmp_path, **MODEL)
    assert tuned(summary) == {"allreduce", "ibcast", "reduce_scatter"}
    assert open_run(tmp_path).result.plan.choice("allreduce", Shape(5, 3), 1 << 30) == before
    assert not before[1].is_default


@pytest.mark.parametrize(
    ("mpi", "seed"),
    [
        *((name, seed) for name in ("library", "library_43") for seed in range(2)),
        *(pytest.param("Open MPI", seed, marks=pytest.mark.slow) for seed in range(2)),
    ],
)
def test_random_searches_add_up_in_one_folder(mpi, seed, request, tmp_path, monkeypatch):
    if mpi == "Open MPI":
        path = loading_openmpi()["MPI4PY_LIBMPI"]
    else:
        path = request.getfixturevalue(mpi).path
    monkeypatch.setenv("MPI4PY_LIBMPI", str(path))
    draw, asked = random.Random(f"{mpi} {seed}"), set()
    thread_level = draw.choice(["single", "multiple"])
    for _ in range(3):
        ppn = draw.randint(1, 3)
        nodes = draw.sample(range(1 + (ppn == 1), 8), draw.randint(1, 2))
        collectives = draw.sample(sorted(COLLECTIVES), 2)
        summary = run_search(
            collectives,
            nodes,
            ppn=ppn,
            sizes=draw.choice(["4", "1000", "8,64k", "2M"]),
            thread_level=thread_level,
            out=tmp_path,
            **{flag: draw.random() < 0.5 for flag in FLAGS},
            **MODEL,
        )
        asked.update(collectives)
        assert tuned(summary) == asked
        assert summary_of(open_run(tmp_path)) == summary
        assert export_tuning(tmp_path)
