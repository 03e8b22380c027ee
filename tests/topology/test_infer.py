import random

import pytest

from tests.topology.shapes import partition
from topology.infer import infer_topology
from topology.layout import nodes_of
from topology.model import Topology

WIDE_US, NARROW_US = (500, 2000, 8000), (1.0, 1.5, 2.2)
SHAPES = [
    [[4, 4], [4, 4]],
    [[3, 3], [3, 3], [1]],
    [[4, 4], [4, 1]],
    [[5, 5], [3]],
    [[4, 4], [1]],
    [[2, 2]] * 4,
    [[4, 4, 4]],
    [[16]],
]


class Cluster:
    """Scattered names, up to 10% of noise on every time, and a spike on one in twenty."""

    def __init__(self, shape, latencies_us, seed, slow_by_us=0, noise=0.1):
        self.noise = noise
        self.random = random.Random(seed)
        self.names = [f"n{index}" for index in range(sum(map(sum, shape)))]
        unused = iter(self.random.sample(self.names, len(self.names)))
        layout = [[[next(unused) for _ in range(size)] for size in group] for group in shape]
        self.truth = Topology(nodes_of(layout, self.names))
        self.latencies_us, self.slow_by_us = latencies_us, slow_by_us
        self.slow = self.names.index(layout[0][0][0])
        self.timed = set()

    def infer(self):
        return infer_topology(self.names, lambda pairs: list(map(self.time_us, pairs)))

    def time_us(self, pair):
        self.timed.add(frozenset(pair))
        first, second = (self.truth.nodes[index] for index in pair)
        time_us = self.latencies_us[first.level_to(second) - 1]
        time_us += self.slow_by_us * (self.slow in pair)
        spike = self.random.uniform(1.5, 8) if self.random.random() < 0.05 else 1
        return time_us * self.random.uniform(1, 1 + self.noise) * spike


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("latencies_us", [WIDE_US, NARROW_US], ids=["wide", "narrow"])
@pytest.mark.parametrize("slowness", [0, 1, 4])
def test_the_network_is_recovered_despite_noise_and_a_slow_node(shape, latencies_us, slowness):
    for seed in range(5):
        cluster = Cluster(shape, latencies_us, seed, slowness * latencies_us[0])
        inferred = cluster.infer()
        assert partition(inferred) == partition(cluster.truth)
        assert [node.name for node in inferred.nodes] == cluster.names


def test_a_flat_network_is_called_flat_and_its_slow_node_named():
    cluster = Cluster([[12]], WIDE_US, seed=0, slow_by_us=2000)
    flat, slow = cluster.infer().notes
    assert "flat" in flat
    assert slow.startswith(f"n{cluster.slow} answers 2.")


def test_a_large_job_times_few_of_its_pairs():
    cluster = Cluster([[16] * 8] * 8, NARROW_US, seed=0)
    assert partition(cluster.infer()) == partition(cluster.truth)
    assert len(cluster.timed) < 0.06 * 1024 * 1023 / 2


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_handful_of_nodes_on_one_switch(count):
    assert Cluster([[count]], WIDE_US, seed=0).infer().switch_count == 1


@pytest.mark.parametrize("shape", [*SHAPES, [[4] * 4] * 2], ids=str)
@pytest.mark.parametrize("latencies_us", [(1.6, 1.9, 2.8), (2.0, 2.2, 2.42)], ids=str)
def test_close_levels_are_found_on_a_quiet_network(shape, latencies_us):
    for seed in range(5):
        cluster = Cluster(shape, latencies_us, seed, noise=0.03)
        inferred = cluster.infer()
        assert partition(inferred) == partition(cluster.truth)
        assert "cannot tell" not in inferred.notes[0]


@pytest.mark.parametrize("noise", [0.05, 0.1, 0.2, 0.5])
@pytest.mark.parametrize("latencies_us", [(2.0, 2.2, 2.42), (2.0, 2.2, 5.0)], ids=str)
def test_levels_that_noise_hides_are_not_denied(noise, latencies_us):
    for seed in range(10):
        cluster = Cluster([[4] * 3] * 2, latencies_us, seed, noise=noise)
        inferred = cluster.infer()
        assert partition(inferred) == partition(cluster.truth) or "cannot tell" in inferred.notes[0]
