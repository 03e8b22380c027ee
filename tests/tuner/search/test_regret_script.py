import sys
from subprocess import run

import orjson
import pytest

from algorithms.cost import CostModel
from algorithms.mpich.space import Space
from benchmarks.evaluators.interface import Point, Sample
from evaluation.sweep import SWEEP, Sweep, contenders
from tests.topology.shapes import shuffled
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.placement import Placement
from tuner.storage.records import EXPLORE, MEASUREMENT, Measurement
from tuner.storage.store import Store

PLACEMENT = Placement(shuffled(example_dragonfly(8)).nodes)
CANDIDATES = Space("bcast", (5, 0), PLACEMENT, None, topology_trees=False).candidates(8)
POINTS = [Point(PLACEMENT.shape, candidate, 8) for candidate in CANDIDATES]


def test_a_sweep_repeats_the_default_and_the_contenders():
    times = zip(POINTS, ([90], [10, 10], [30, 10.5], [12]), strict=False)
    samples = {point: [Sample(point, t, "a") for t in times_us] for point, times_us in times}
    assert contenders(POINTS[:5], samples, within=1.1) == [*POINTS[:3], POINTS[4]]


@pytest.mark.slow
def test_a_sweep_is_replayed_with_its_launch_costs(tmp_path):
    model, at_s = CostModel(EXAMPLE_NETWORK, PLACEMENT), 0.0
    with Store.write(tmp_path) as store:
        store.add(SWEEP, Sweep(PLACEMENT, EXAMPLE_NETWORK, (5, 0)))
        for index, point in enumerate(POINTS):
            at_s += 1 if index % 5 else 3
            sample = Sample(point, model.predict_us(point.candidate, 8), launch=str(index // 5))
            store.add(MEASUREMENT, Measurement(EXPLORE, at_s, sample))
    script = [sys.executable, "-m", "evaluation.regret", tmp_path, "--seeds=1", "--budget=128"]
    done = run([*script, "--plot", tmp_path / "r.png"], capture_output=True, timeout=300)
    figures = orjson.loads(done.stdout)["bcast"]
    assert figures["launch_s"] == 3
    assert figures["sweep_of_30_samples_s"] == 30 * len(POINTS)
    assert figures["regret_by_budget_s"] == {
        method: {"128": 1} for method in ("model", "model, without the topology", "tpe", "random")
    }
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
