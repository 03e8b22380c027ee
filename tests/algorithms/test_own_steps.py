"""The steps of our own algorithms: proved by the checker, and read by the cost model."""

import math
import random
from functools import cache
from itertools import product

import numpy as np
import pytest

from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import Chunking, Load
from algorithms.hierarchical.entries import (
    LEVELS,
    MODES_OF,
    OWN_ALGORITHMS,
    SHARED_LEVELS,
    Scheme,
    flaws_in,
    scheme_of,
)
from algorithms.hierarchical.space import HierarchicalSpace, all_schemes
from algorithms.hierarchical.steps import stages_of
from algorithms.mpich.entries import ALGORITHMS
from algorithms.openmpi.catalog import TUNED
from tests.algorithms.checker import (
    COMBINE,
    COPY,
    INPUT,
    OUTPUT,
    RECEIVE,
    SEND,
    WHOLE,
    Step,
    Unsound,
    programs_of,
    prove,
)
from tests.support import tuner
from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK
from topology.model import Level, Link, Network, Node
from topology.placement import Placement

EACH = [(a, name) for a, entry in OWN_ALGORITHMS.items() for name in entry.collectives]


def scattered(nodes, ppn, seed=0):
    draw = random.Random(seed)
    switches = [draw.randrange(7) for _ in range(nodes)]
    return Placement(tuple(Node(f"n{i}", s // 3, s) for i, s in enumerate(switches)), ppn)


def flat(nodes, ppn=1):
    return Placement(tuple(Node(f"n{i}", 0, 0) for i in range(nodes)), ppn)


@pytest.mark.parametrize(("algorithm", "name"), [e for e in EACH if e[0] != SHARED_LEVELS])
def test_every_scheme_is_proved_on_seeded_placements(algorithm, name):
    draw, schemes = random.Random(name), all_schemes(algorithm, name, list(Level), (2, 3, 16))
    for seed in range(max(40, len(schemes))):
        placement = scattered(seed % 13 + 1, draw.choice([1, 1, 2, 3]), seed)
        root = draw.randrange(placement.ranks)
        prove(name, programs_of(name, schemes[seed % len(schemes)], placement, root), root)


@pytest.mark.parametrize(("algorithm", "name"), EACH)
def test_so_is_one_on_a_large_ragged_placement(algorithm, name):
    scheme = all_schemes(algorithm, name, list(Level), [4])[0]
    nodes = 15 if algorithm == "placed_ring" else 45  # which has many more steps
    prove(name, programs_of(name, scheme, scattered(nodes, 3), 37), 37)


def busiest_link(stages, placement):
    """Return the most chunks that enter or leave any node, switch or group."""
    network = Network((Link(1, 1e9), *[Link(1, 1)] * 3), 0, reduce_bytes_per_us=1e9)
    return Load(Fabric(network, placement), stages).rest_us(Chunking(1, 2, 1))


@pytest.mark.parametrize("name", OWN_ALGORITHMS["circulant"].collectives)
@pytest.mark.parametrize("radix", [2, 3])
def test_a_circulant_needs_no_extra_round_or_byte_at_any_count(name, radix):
    passes = 2 if name == "allreduce" else 1
    for nodes in range(2, 30):
        stages = stages_of(name, Scheme("circulant", radix=radix), flat(nodes))
        assert len(stages) == passes * len(np.base_repr(nodes - 1, radix))
        assert busiest_link(stages, flat(nodes)) == pytest.approx(passes * (nodes - 1) / nodes)


@pytest.mark.parametrize("name", ["bcast", "reduce"])
@pytest.mark.parametrize("radix", [2, 3, 4])
def test_disjoint_trees_load_each_node_once_and_stay_shallow(name, radix):
    for nodes in range(2, 45):
        scheme, placement = Scheme("disjoint_trees", radix=radix), flat(nodes, nodes % 2 + 1)
        prove(name, programs_of(name, scheme, placement, 1), 1)
        assert busiest_link(stages_of(name, scheme, placement, 1), placement) == pytest.approx(1)
        assert len(stages_of(name, scheme, flat(nodes))) <= math.log(nodes, radix) + 3


@pytest.mark.parametrize("name", ["bcast", "reduce"])
def test_a_chain_loads_every_link_once_from_any_root(name):
    placement = scattered(13, 2)
    for root in range(placement.ranks):
        stages = stages_of(name, Scheme("placed_chain"), placement, root)
        assert busiest_link(stages, placement) == pytest.approx(1)


def flat_exchange():
    """Return three programs. The first sends twice, copies its own row and adds the others."""
    programs = programs_of("allreduce", Scheme(LEVELS, "mmme", 3), scattered(3, 1))
    actions = [step.action for step in programs[0].steps]
    assert actions == [SEND, SEND, COPY, RECEIVE, RECEIVE, COMBINE, COMBINE]
    return programs


def swap(steps, a, b):
    steps[a], steps[b] = steps[b], steps[a]


def change(steps, index, **fields):
    steps[index] = steps[index]._replace(**fields)


FAULTS = {
    r"contributions \[0, 2\]": lambda steps: steps.pop(5),
    r"contributions \[0, 1, 1, 2\]": lambda steps: steps.insert(5, steps[5]),
    "different orders": lambda steps: swap(steps, 5, 6),
    "all wait": lambda steps: steps.pop(0),
    "never received": lambda steps: steps.append(steps[0]),
    "lacks a result": lambda steps: [steps.pop(index) for index in (6, 5, 2)],
    "before it is there": lambda steps: swap(steps, 4, 5),
    "changes what it is sending": lambda steps: steps.insert(4, steps[0]._replace(buffer=OUTPUT)),
    "over other data": lambda steps: change(steps, 3, buffer=2),
    "ends differ": lambda steps: change(steps, 3, span=(0.0, 0.5)),
    "oversteps": lambda steps: change(steps, 6, span=(0.0, 1.5)),
    "changes the input": lambda steps: change(steps, 6, other=INPUT),
    "rounds of 0 fall": lambda steps: change(steps, 6, round=0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_finds_a_planted_fault(fault):
    programs = flat_exchange()
    prove("allreduce", programs)
    FAULTS[fault](programs[0].steps)
    with pytest.raises(Unsound, match=fault):
        prove("allreduce", programs)


def test_the_checker_finds_a_broadcast_that_writes_at_its_root():
    programs = programs_of("bcast", Scheme(LEVELS, "tttt", 2), scattered(3, 1))
    programs[0].steps[:0] = [Step(COPY, INPUT, WHOLE, OUTPUT, 0)]
    with pytest.raises(Unsound, match="must not write"):
        prove("bcast", programs)


@pytest.mark.parametrize(("algorithm", "name"), list(product(OWN_ALGORITHMS, MODES_OF)))
def test_the_catalogue_and_the_c_accept_the_same_schemes(algorithm, name):
    placement, entry = scattered(2, 1), OWN_ALGORITHMS[algorithm]
    letters = map("".join, product("mtse", repeat=4)) if entry.has_modes else [""]
    for modes, radix in product(letters, [1, 2, 5] if entry.radices else [0]):
        scheme = Scheme(algorithm, modes, radix)
        if next(flaws_in(scheme.candidate(name)), None):
            with pytest.raises(TunerError):
                stages_of(name, scheme, placement)
        else:
            assert stages_of(name, scheme, placement)
            assert scheme_of(scheme.candidate(name)) == scheme


@pytest.mark.parametrize(("algorithm", "name"), EACH)
def test_a_single_rank_sends_nothing(algorithm, name):
    scheme = all_schemes(algorithm, name, list(Level))[0]
    assert stages_of(name, scheme, scattered(1, 1)) == []


def test_no_library_has_an_algorithm_of_the_same_name():
    theirs = [*ALGORITHMS, *(a for tuned in TUNED.values() for a in tuned.algorithms)]
    assert OWN_ALGORITHMS.keys().isdisjoint(algorithm.name for algorithm in theirs)


@cache
def shortlists_of(name):
    placements = scattered(7, 1), flat(13), flat(2, 4)
    spaces = [HierarchicalSpace(name, placement, EXAMPLE_NETWORK) for placement in placements]
    return [space.candidates(size) for space in spaces for size in (8, 1 << 16, 1 << 24)]


@pytest.mark.parametrize(("algorithm", "name"), EACH)
def test_each_is_offered_at_some_size(algorithm, name):
    shortlists = shortlists_of(name)
    offered = [candidate for shortlist in shortlists for candidate in shortlist]
    assert all(0 < len(shortlist) <= 7 for shortlist in shortlists)
    assert algorithm in {candidate.algorithm for candidate in offered}
    assert not [flaw for candidate in offered for flaw in flaws_in(candidate)]


@pytest.mark.slow
def test_with_no_compiler_a_search_leaves_ours_out(tmp_path):
    words = ["search", "--backend", "model", "--coll", "allgather", "--nodes", 16, "--sizes", "1k"]
    for compiler, has_ours in (("cc", True), ("no-such-compiler", False)):
        result = tuner(*words, "--selector", "--out", tmp_path / compiler, env={"CC": compiler})
        assert result.returncode == 0, result.stderr
        assert ("levels" in (tmp_path / compiler / "store.jsonl").read_text()) == has_ours
