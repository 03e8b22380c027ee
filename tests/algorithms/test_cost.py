"""Costs that can be worked out by hand, and the estimate held to the replay."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.cost import CostModel
from algorithms.cost.estimate import Estimate
from algorithms.cost.fabric import Fabric
from algorithms.cost.replay import Replay
from algorithms.openmpi.schedules import schedule_of
from algorithms.schedules import Scheduler
from algorithms.trees import build_tree
from tests.algorithms.cost_cases import LINKS, SLOW_NETWORK, every_candidate, scattered
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.model import Link, Network, Node, ProtocolStep
from topology.placement import Placement, Shape

PLAIN = Network(LINKS, send_overhead_us=0, reduce_bytes_per_us=float("inf"))
RENDEZVOUS = replace(EXAMPLE_NETWORK, protocol_steps=(ProtocolStep(16_384, 2),))
SIZE = 125_000  # a millisecond on any link between nodes
BINOMIAL = Candidate("bcast", "binomial")


def flat_bcast(is_non_blocking=1, k=32):
    return Candidate.of("bcast", "tree", tree_type="kary", k=k, is_non_blocking=is_non_blocking)


def placed(*places, ppn=1):
    return Placement(tuple(Node(f"n{i}", *place) for i, place in enumerate(places)), ppn)


ONE_SWITCH = placed(*[(0, 0)] * 4)


@pytest.fixture(params=[Replay, Estimate])
def time_us(request):
    def compute(network, placement, candidate, size_bytes):
        schedule = Scheduler(placement).schedule(candidate, size_bytes)
        return pytest.approx(request.param(Fabric(network, placement)).time_us(schedule), rel=1e-6)

    return compute


@pytest.mark.parametrize(("other", "latency_us"), [((0, 0), 500), ((0, 1), 2000), ((1, 1), 8000)])
def test_a_message_pays_its_level_and_its_size(time_us, other, latency_us):
    assert time_us(PLAIN, placed((0, 0), other), BINOMIAL, SIZE) == latency_us + 1000


def test_ranks_of_one_node_use_its_memory(time_us):
    flat = BINOMIAL.with_params(composition="gamma")
    assert time_us(SLOW_NETWORK, placed((0, 0), ppn=2), flat, SIZE) == 1 + 25


def test_a_senders_messages_queue_on_its_link(time_us):
    assert time_us(PLAIN, ONE_SWITCH, flat_bcast(), SIZE) == 500 + 3 * 1000


@pytest.mark.parametrize(("above_bytes", "expected_us"), [(SIZE, 4000), (SIZE - 1, 2 * 3500)])
def test_sends_with_a_handshake_share_their_link(time_us, above_bytes, expected_us):
    """The root's first child has two children and its second has none."""
    network = replace(PLAIN, protocol_steps=(ProtocolStep(above_bytes, 2),))
    assert time_us(network, placed(*[(0, 0)] * 5), flat_bcast(k=2), SIZE) == expected_us


def test_each_send_costs_its_overhead(time_us):
    network = replace(PLAIN, send_overhead_us=100)
    assert time_us(network, ONE_SWITCH, flat_bcast(), 125) == 2 * 100 + 500 + 1


def test_an_uplink_is_shared(time_us):
    doubling = Candidate("allreduce", "recursive_doubling")
    halves = placed((0, 0), (0, 0), (0, 1), (0, 1))
    assert time_us(PLAIN, halves, doubling, SIZE) == (500 + 1000) + (2000 + 2 * 1000)


@pytest.mark.parametrize(
    ("size_bytes", "is_non_blocking", "expected_us"),
    [(125, 0, 500 + 3), (250, 1, 2 * 500 + 6), (250, 0, 3 * (2 * 500 + 2))],
)
def test_a_long_send_waits_for_its_receipt(time_us, size_bytes, is_non_blocking, expected_us):
    network = replace(PLAIN, acknowledged_above_bytes=125)
    assert time_us(network, ONE_SWITCH, flat_bcast(is_non_blocking), size_bytes) == expected_us


@pytest.mark.parametrize(("above_bytes", "expected_us"), [(SIZE, 3500), (SIZE - 1, 3 * 2500)])
def test_a_blocking_send_waits_for_its_handshake(time_us, above_bytes, expected_us):
    network = replace(PLAIN, protocol_steps=(ProtocolStep(above_bytes, 2),))
    assert time_us(network, ONE_SWITCH, flat_bcast(is_non_blocking=0), SIZE) == expected_us


def test_chunks_overlap_along_a_chain(time_us):
    chain = replace(flat_bcast(k=1), algorithm="pipelined_tree")
    chunked = chain.with_params(chunk_size=SIZE // 10, recv_pre_posted=1)
    assert time_us(PLAIN, ONE_SWITCH, chunked, SIZE) == 3 * (500 + 100) + 9 * 100


def test_an_allreduce_trees_chunks_do_not_overlap(time_us):
    tree = Candidate.of("allreduce", "tree", tree_type="kary", k=1, chunk_size=SIZE // 5)
    assert time_us(PLAIN, ONE_SWITCH, tree, SIZE) == 5 * 6 * (500 + 200)


def test_a_ring_takes_two_laps(time_us):
    assert time_us(PLAIN, ONE_SWITCH, Candidate("allreduce", "ring"), 100_000) == 6 * 700


def test_reducing_takes_time(time_us):
    network = replace(PLAIN, reduce_bytes_per_us=1250)
    assert time_us(network, ONE_SWITCH, Candidate("reduce", "binomial"), SIZE) == 2 * (1500 + 100)


@pytest.mark.parametrize(
    ("name", "algorithm", "least_mib"),
    [
        ("allreduce", "recursive_doubling", 32),
        ("allreduce", "ring", 128),
        ("scatter", "binomial", 16),
    ],
)
def test_a_scratch_buffer_of_32_mib_costs_its_page_faults(name, algorithm, least_mib):
    model = CostModel(replace(PLAIN, reduce_bytes_per_us=125), ONE_SWITCH)
    sizes = (least_mib << shift for shift in (18, 19, 20))
    quarter, half, whole = (model.predict_us(Candidate(name, algorithm), size) for size in sizes)
    assert half == pytest.approx(2 * quarter, rel=0.02)
    assert whole == pytest.approx(2 * half + 4 * 2**25 / 125, rel=0.02)


def test_a_gather_in_turns_costs_alike_whether_or_not_it_is_spelt_out():
    def each_rank_us(shape):
        schedule = partial(schedule_of, shape, False)
        model = CostModel(PLAIN, placed(*[(0, 0)] * shape.nodes), schedule=schedule)
        return model.predict_us(Candidate("gather", "linear_sync"), SIZE) / (shape.nodes - 1)

    assert each_rank_us(Shape(65)) == pytest.approx(each_rank_us(Shape(64)), rel=0.01)


@pytest.mark.parametrize("network", [SLOW_NETWORK, RENDEZVOUS], ids=["receipts", "rendezvous"])
@pytest.mark.parametrize("placement", [scattered(21), scattered(5, 3, 2, 4)], ids=["21x1", "5x3"])
def test_the_estimate_follows_the_replay(network, placement):
    fabric, scheduler = Fabric(network, placement), Scheduler(placement)
    engines = Replay(fabric), Estimate(fabric)
    errors, regrets = [], []
    for collective in ("allreduce", "bcast", "reduce"):
        candidates = every_candidate(collective)
        trees = [c for c in candidates if c.get("tree_type")]
        sample = [c for c in candidates if not c.get("tree_type")]
        sample += random.Random(0).sample(trees, 20)
        for size_bytes in (8, 24_000, 600_000):
            schedules = dict.fromkeys(scheduler.schedule(c, size_bytes) for c in sample)
            exact, rough = (np.array([e.time_us(s) for s in schedules]) for e in engines)
            errors += abs(np.log(rough / exact)).tolist()
            regrets.append(exact[rough.argsort()[:5]].min() / exact.min())
    assert np.median(errors) < 0.06
    assert np.quantile(errors, 0.9) < 0.25
    assert max(errors) < np.log(2.2)
    assert max(regrets) < 1.1


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize(
    "placement", [scattered(1), scattered(1, 2), scattered(2), scattered(35, 2)]
)
def test_every_prediction_is_a_positive_number(collective, placement):
    model = CostModel(RENDEZVOUS, placement)
    for candidate in every_candidate(collective)[::7]:
        for size_bytes in (0, 4, 2**30):
            time_us = model.predict_us(candidate, size_bytes, root=placement.ranks - 1)
            assert type(time_us) is float
            assert 0 < time_us < float("inf")


@pytest.mark.parametrize("name", ["pairwise", "scattered"])
def test_a_sampled_rotation_follows_the_replay(name):
    placement = scattered(100)
    schedule = Scheduler(placement).schedule(Candidate("alltoall", name), 24_000)
    fabric = Fabric(SLOW_NETWORK, placement)
    exact_us = Replay(fabric).time_us(schedule)
    assert Estimate(fabric).time_us(schedule) == pytest.approx(exact_us, rel=0.25)


def test_a_ring_of_ten_thousand_nodes_is_not_spelt_out():
    placement = Placement(example_dragonfly(10_240).nodes)
    network = replace(PLAIN, links=(Link(1, 1e9),) * 4)
    time_us = CostModel(network, placement).predict_us(Candidate("allreduce", "ring"), 2**20)
    assert time_us == pytest.approx(2 * 10_239, rel=0.01)


def test_a_tree_is_built_once_and_for_the_leaders():
    asked = []

    def trees(key, placement, leaders_only):
        asked.append((key.root, leaders_only))
        return build_tree(key, placement, leaders_only)

    model = CostModel(PLAIN, scattered(4, 2), trees)
    for size_bytes in (8, 1000):
        model.predict_us(flat_bcast().with_params(composition="alpha"), size_bytes, root=6)
    assert asked == [(3, True)]
