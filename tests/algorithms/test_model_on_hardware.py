"""Fitting and scoring the model, on timings that a known network would give."""

import json
from functools import partial

import numpy as np
import pytest

from algorithms.candidate import Candidate
from algorithms.cost import CostModel
from algorithms.openmpi.schedules import schedule_of
from evaluation import model_on_hardware
from topology.model import Node
from topology.placement import Placement

NETWORK = model_on_hardware.network_of(np.array([3.0, 3.0, 2.0, 1.0, 0.5]))
ALGORITHMS = {
    "allreduce": {"ring_ompi": "ring", "recursive_doubling": "recursive_doubling"},
    "bcast": {"binary_ompi": "binary_tree", "linear_ompi": "basic_linear"},
    "allgather": {"bruck_ompi": "bruck"},
}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    def run(slowdowns, extra_rows=()):
        """Score runs of these node counts, each slowed by its own factor."""
        cells = ["run,collective,algorithm,origin,nodes,ppn,bytes,median_us", *extra_rows]
        places = ["run,node,group,switch"]
        for count, slowdown in slowdowns.items():
            placement = Placement(tuple(Node(str(i), i // 4, i // 2) for i in range(count)))
            places += [f"r{count},{n.name},g{n.group},s{n.switch % 2}" for n in placement.nodes]
            schedule = partial(schedule_of, placement.shape, False)
            model = CostModel(NETWORK, placement, schedule=schedule)
            for name, labels in ALGORITHMS.items():
                for label, algorithm in {"default_ompi": "default", **labels}.items():
                    origin = "default" if algorithm == "default" else "library"
                    for size in (64, 16_384, 1 << 20):
                        us = slowdown * model.predict_us(Candidate(name, algorithm), size)
                        total = size * count if name == "allgather" else size
                        cells.append(f"r{count},{name},{label},{origin},{count},1,{total},{us}")
        for name, lines in (("cells", cells), ("places", places)):
            (tmp_path / name).write_text("\ufeff" + "\r\n".join(lines))
        files = str(tmp_path / "cells"), str(tmp_path / "places")
        monkeypatch.setattr("sys.argv", ["model_on_hardware", *files, "--json"])
        model_on_hardware.main()
        return json.loads(capsys.readouterr().out)

    return run


def test_it_finds_the_network_and_the_best_algorithms(score):
    result = score({5: 1, 8: 1, 6: 1}, ["r5,bcast,mine,addition,5,1,64,0.01"])
    assert (result["cells"], result["allocations"]) == (27, 3)
    assert result["regret"] < 1.01 < result["default_regret"]
    assert result["median_error"] < 1.05
    assert result["fitted_to_all"]["latency_us"] == pytest.approx(4.5, rel=0.05)
    assert result["fitted_to_all"]["node_bytes_per_us"] == pytest.approx(10_000, rel=0.1)


def test_no_run_is_fitted_to_itself(score):
    assert score({5: 1, 8: 2})["median_error"] == pytest.approx(2, rel=0.1)


def test_an_algorithm_that_the_model_lacks_still_counts_as_the_best(score):
    assert score({5: 1}, ["r5,bcast,newer_ompi,library,5,1,64,0.01"])["regret"] > 2


def test_a_damaged_row_is_named(score):
    with pytest.raises(SystemExit, match="cells, line 2"):
        score({5: 1}, ["r5,bcast,binary_ompi,library,5,1,64,fast"])
