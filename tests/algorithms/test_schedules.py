"""Schedules, run on data, compute their collective."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import SHARED_MEMORY_ALGORITHMS, algorithms_for, compositions_for
from algorithms.mpich.terms import ELEMENT_BYTES, SUPPORTED_VERSIONS
from algorithms.schedules import Scheduler
from tests.algorithms.cost_cases import scattered

# Either side of the built-in thresholds, and of the pieces in which the ring gathers.
COUNTS = st.integers(1, 70) | st.sampled_from([512, 513, 3072, 3073, 20_001])


def assert_all_hear_of_all(candidate, placement, size_bytes):
    """Tell whether it packs its blocks. Offsets then say nothing, so bytes are held to MPICH's."""
    called = COLLECTIVES[candidate.collective]
    size_bytes *= bool(called.size_key)
    heard, moved = np.eye(placement.ranks, dtype=bool), np.zeros((placement.ranks,) * 2)
    for step in Scheduler(placement).schedule(candidate, size_bytes):
        for messages, manner in step.batches():
            before = heard.copy()
            for source, target, _, size in messages:
                assert source != target
                heard[target] &= manner.reduces or not called.reduces  # or it is overwritten
                heard[target] |= before[source]
                moved[source, target] += size
    assert heard.all()
    others_bytes = size_bytes * (placement.ranks - 1)  # a block for each other rank
    assert moved.sum(axis=0).min() >= (
        others_bytes if called.gathers else min(size_bytes, others_bytes)
    )
    assert moved.sum(axis=1).min() >= called.scatters * others_bytes


def assert_blocks_travel(candidate, placement, size_bytes, root):
    """Follow each block between its rank and the root. Offsets count from the root's own."""
    ranks, gathers = placement.ranks, COLLECTIVES[candidate.collective].gathers
    own = np.roll(np.eye(ranks, dtype=bool), root, axis=0)
    at_root = np.outer(np.arange(ranks) == root, np.ones(ranks, dtype=bool))
    held, wanted = (own, at_root) if gathers else (at_root, own)
    for step in Scheduler(placement).schedule(candidate, size_bytes, root):
        for source, target, at, size in (m for batch in step.batches() for m in batch.messages):
            blocks = slice(at // size_bytes, (at + size) // size_bytes)
            assert held[source, blocks].all() and not held[target, blocks].any()
            held[target, blocks] = True
    assert held[wanted].all()


def assert_computes(candidate, placement, size_bytes, root):
    """Each byte is a number of its own, and a sum shows any that is missed or added twice."""
    called = COLLECTIVES[candidate.collective]
    if called.is_rooted and (called.gathers or called.scatters):
        assert_blocks_travel(candidate, placement, size_bytes, root)
        return
    if called.gathers or called.scatters or not called.size_key:
        assert_all_hear_of_all(candidate, placement, size_bytes)
        return
    data = np.random.default_rng(0).integers(1, 2**40, (placement.ranks, size_bytes))
    expected = data[root].copy() if not called.reduces else data.sum(axis=0)
    for step in Scheduler(placement).schedule(candidate, size_bytes, root):
        for messages, manner in step.batches():
            assert all(source != target for source, target, _, _ in messages)
            payloads = [data[source, at : at + size].copy() for source, _, at, size in messages]
            for (_, target, at, size), payload in zip(messages, payloads, strict=True):
                assert len(payload) == size
                data[target, at : at + size] *= manner.reduces
                data[target, at : at + size] += payload
    results = data[root] if candidate.collective in ("reduce", "ireduce") else data
    assert (results == expected).all()


def draw_candidate(data, collective, algorithm, size_bytes):
    special = {
        "k": st.integers(2, 9) | st.just(32),
        "chunk_size": st.integers(size_bytes // 9, size_bytes + 4) | st.just(0),
    }
    params = {
        p.name: data.draw(special.get(p.name, st.sampled_from(p.values)), label=p.name)
        for p in algorithm.parameters
    }
    return Candidate.of(collective, algorithm.name, **params)


def runnable_as(collective):
    return algorithms_for(collective, SUPPORTED_VERSIONS[-1])


ALGORITHMS = [a for name in COLLECTIVES for a in runnable_as(name) if a.collective == name]
COMPOSITIONS = [c for name in COLLECTIVES for c in compositions_for(name)]


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.json_name)
@given(nodes=st.integers(1, 28), ppn=st.sampled_from([1, 1, 2]), count=COUNTS, data=st.data())
def test_every_algorithm_computes_its_collective(algorithm, nodes, ppn, count, data):
    placement = scattered(nodes if count < 4000 else nodes % 4 + 1, ppn)
    collective = algorithm.collective
    size_bytes = count * ELEMENT_BYTES
    if collective == "bcast":
        size_bytes -= data.draw(st.integers(0, 3))
    candidate = draw_candidate(data, collective, algorithm, size_bytes)
    flat = [c.name for c in COMPOSITIONS if c.collective == collective and not c.within_node]
    if flat:
        candidate = candidate.with_params(composition=flat[0])
    assert_computes(
        candidate, placement, size_bytes, data.draw(st.integers(0, placement.ranks - 1))
    )


@pytest.mark.parametrize("composition", COMPOSITIONS, ids=lambda c: c.json_name)
@given(nodes=st.integers(1, 5), ppn=st.integers(2, 9), count=COUNTS, data=st.data())
def test_every_composition_computes_its_collective(composition, nodes, ppn, count, data):
    placement = scattered(nodes, ppn if count < 4000 else 2)
    collective, size_bytes = composition.collective, count * ELEMENT_BYTES
    algorithm = data.draw(st.sampled_from(runnable_as(collective)))
    candidate = draw_candidate(data, collective, algorithm, size_bytes).with_params(
        composition=composition.name, shm=data.draw(st.sampled_from(SHARED_MEMORY_ALGORITHMS))
    )
    assert_computes(
        candidate, placement, size_bytes, data.draw(st.integers(0, placement.ranks - 1))
    )


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize(("nodes", "ppn"), [(1, 4), (9, 1), (4, 2), (3, 3)])
@pytest.mark.parametrize("size_bytes", [8, 4096, 20_000])
def test_the_built_in_choice_computes_its_collective(collective, nodes, ppn, size_bytes):
    assert_computes(Candidate(collective), scattered(nodes, ppn), size_bytes, nodes * ppn - 1)


@pytest.mark.parametrize("called", COLLECTIVES.values(), ids=COLLECTIVES)
def test_a_lone_rank_sends_nothing_and_nor_does_an_empty_call_but_a_barrier(called):
    default = Candidate(called.name)
    assert Scheduler(scattered(1)).schedule(default, 4096) == ()
    assert bool(Scheduler(scattered(3, 3)).schedule(default, 0)) == (called.name == "barrier")


def test_candidates_that_send_the_same_share_one_schedule():
    schedule = Scheduler(scattered(16)).schedule
    tree = Candidate.of("bcast", "tree", tree_type="knomial_2", k=2, is_non_blocking=0)
    assert schedule(tree, 1000) == schedule(Candidate("bcast", "binomial"), 1000)
    assert schedule(tree, 1000) != schedule(tree.with_params(is_non_blocking=1), 1000)
    assert schedule(tree, 1000) != schedule(tree.with_params(k=4), 1000)
