"""The probe recovers a network that it was not told about."""

import random
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from algorithms.cost.fabric import Fabric
from algorithms.cost.replay import Replay
from algorithms.schedules.steps import Pattern, RankGroup, Round, Split
from tests.algorithms.cost_cases import SLOW_NETWORK, scattered
from topology.example import example_dragonfly
from topology.model import Level, Link, Network, ProtocolStep, Topology
from topology.placement import Placement, Shape
from tuner.cluster.probe import fit_network
from tuner.cluster.site import open_site
from tuner.request import Machine

FAST_NETWORK = Network(
    links=(Link(0.4, 60_000), Link(1.2, 25_000), Link(2, 50_000), Link(5, 30_000)),
    send_overhead_us=0.2,
    protocol_steps=(ProtocolStep(16_384, 2),),
)


class ReplayedTraffic:
    def __init__(self, network, placement, noise=0.0):
        self._bursts = Replay(Fabric(network, placement))
        self._pings = Replay(Fabric(replace(network, acknowledged_above_bytes=None), placement))
        self._comm = RankGroup(placement.ranks)
        self._noise, self._draw = noise, random.Random(0)
        self.messages = 0

    def ping_us(self, pairs, size_bytes):
        return [self._time_us(self._pings, [pair], size_bytes) for pair in pairs]

    def burst_us(self, messages, size_bytes):
        return self._time_us(self._bursts, messages, size_bytes)

    def _time_us(self, replay, messages, size_bytes):
        self.messages += len(messages)
        step = Round(self._comm, Pattern.whole(*np.array(messages).T), Split(size_bytes))
        return replay.time_us((step,)) * self._draw.uniform(1, 1 + self._noise)


def probed(network, placement, quick=True, noise=0.0):
    return fit_network(ReplayedTraffic(network, placement, noise), placement, quick)


def numbers(links):
    return [value for link in links for value in (link.latency_us, link.bandwidth_bytes_per_us)]


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("network", [SLOW_NETWORK, FAST_NETWORK], ids=["receipts", "rendezvous"])
def test_every_parameter_is_recovered(network, quick):
    found = probed(network, scattered(14, ppn=4), quick, noise=0.04)
    assert numbers(found.links) == pytest.approx(numbers(network.links), rel=0.1)
    assert found.send_overhead_us == pytest.approx(network.send_overhead_us, rel=0.1)
    assert found.acknowledged_above_bytes == network.acknowledged_above_bytes
    assert [(s.above_bytes, round(s.extra_latencies)) for s in found.protocol_steps] == [
        (s.above_bytes, s.extra_latencies) for s in network.protocol_steps
    ]


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("above_bytes", [1024, 4096, 8192, 65_536, 131_072])
def test_a_protocol_step_is_found_where_it_is(above_bytes, quick):
    network = replace(FAST_NETWORK, protocol_steps=(ProtocolStep(above_bytes, 2),))
    (step,) = probed(network, scattered(16), quick, noise=0.02).protocol_steps
    assert step.above_bytes == above_bytes


@pytest.mark.parametrize(
    ("placement", "latencies_us"),
    [
        (scattered(3), [500, 500, 500]),
        (scattered(8), [500, 2000, 2000]),
        (scattered(3, per_switch=1, per_group=1), [8000, 8000, 8000]),
        (scattered(1, ppn=2), [1, 1, 1]),
    ],
)
def test_absent_levels_take_a_neighbours_values(placement, latencies_us):
    links = probed(SLOW_NETWORK, placement).links[Level.SWITCH :]
    assert [link.latency_us for link in links] == pytest.approx(latencies_us, rel=0.01)


@pytest.mark.parametrize("size_bytes", [8, 32, 128, 256, 4096])
def test_one_slow_burst_does_not_hide_or_move_the_receipt(size_bytes):
    placement = scattered(16)
    traffic = ReplayedTraffic(SLOW_NETWORK, placement)
    true_burst_us, delays_us = traffic.burst_us, {size_bytes: 20_000}

    def burst_us(messages, size):
        is_far = placement.level_between(*messages[0]) is Level.GLOBAL
        return true_burst_us(messages, size) + (delays_us.pop(size, 0) if is_far else 0)

    traffic.burst_us = burst_us
    assert fit_network(traffic, placement, quick=True).acknowledged_above_bytes == 128


def test_one_rank_has_nothing_to_measure():
    traffic = ReplayedTraffic(SLOW_NETWORK, scattered(1))
    assert len(fit_network(traffic, scattered(1), quick=True).links) == len(Level)
    assert traffic.messages == 0


def test_a_large_job_costs_fewer_messages_than_it_has_nodes():
    placement = Placement(example_dragonfly(4096).nodes)
    traffic = ReplayedTraffic(FAST_NETWORK, placement)
    fit_network(traffic, placement, quick=True)
    assert traffic.messages < 1000


@pytest.mark.slow
@pytest.mark.alone
def test_real_mpich_on_an_emulated_network():
    shape = Shape(6)
    links = (Link(300, 500), Link(3000, 50), Link(6000, 25), Link(20_000, 40))
    topology = Topology(scattered(6, 1, 2, 4).nodes, Network(links, send_overhead_us=0))
    site = open_site(Machine(backend="emulated"), [shape], topology)
    with closing(site.evaluator()) as evaluator:
        found = fit_network(evaluator.traffic(shape), site.placement(shape), quick=True)
    assert numbers(found.links[1:3]) == pytest.approx(numbers(links[1:3]), rel=0.5)
    assert found.links[Level.GLOBAL].latency_us == pytest.approx(20_000, rel=0.5)
    assumed = site.library.emulated(topology.network)
    assert found.acknowledged_above_bytes == assumed.acknowledged_above_bytes


def test_an_imported_topology_gets_uplinks_that_carry_several_nodes(tmp_path):
    (file := tmp_path / "topology.conf").write_text(
        "SwitchName=a Nodes=n[0-3]\nSwitchName=b Nodes=n[4-7]\nSwitchName=top Switches=a,b\n"
    )
    network = open_site(Machine("model", topology=file), [Shape(8)]).network
    _, card, *uplinks = (link.bandwidth_bytes_per_us for link in network.links)
    assert min(uplinks) > 4 * card
