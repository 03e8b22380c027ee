"""The selector's own algorithms on real MPICH and Open MPI."""

import ctypes
import os
import random
import subprocess
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest

from algorithms.collectives import collective
from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import Chunking, Load
from algorithms.hierarchical.entries import (
    MODES_OF,
    OWN_ALGORITHMS,
    SHARED_LEVELS,
    Scheme,
    hierarchical,
    modes_spelt,
    scheme_of,
)
from algorithms.hierarchical.space import HierarchicalSpace, all_schemes
from algorithms.hierarchical.steps import stages_of
from algorithms.mpich.cvars import PREFIX
from benchmarks.conformance.cases import cases_at_the_edges, cases_within
from benchmarks.conformance.driver import first_fault
from benchmarks.launch.job import Launch
from benchmarks.launch.local_ranks import napping_ranks
from benchmarks.libraries import load_mpi
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.selector import (
    AT_ONCE_VARIABLE,
    TABLE_VARIABLE,
    build_selector,
    format_own_table,
    format_table,
    ready_for_trials,
    required_cvars,
)
from tests.programs import (
    HERE,
    build_program,
    launch,
    run_awkward_calls,
    run_block_calls,
    run_spawning,
)
from tests.safety.support import rule, tree
from tests.support import loading_openmpi
from topology.coordinates import format_coordinates
from topology.example import EXAMPLE_NETWORK
from topology.model import Level, Link, Network, Node
from topology.placement import Placement, Shape

NAMES = list(MODES_OF)  # in the order of the C's patterns
WITH_SPLITS = NAMES[:5]
SOURCES = HERE.parent.parent / "benchmarks/preload/algorithms/steps"


def scattered(shape, seed):
    draw = random.Random(seed)
    switches = [draw.randrange(5) for _ in range(shape.nodes)]
    return Placement(tuple(Node(f"n{i}", s // 3, s) for i, s in enumerate(switches)), shape.ppn)


@pytest.fixture(scope="module", params=["MPICH", pytest.param("Open MPI", marks=pytest.mark.slow)])
def any_mpi(request, library):
    if request.param == "MPICH":
        return library
    return load_mpi(os.environ | loading_openmpi())


def algorithms_of(name):
    return [algorithm for algorithm, entry in OWN_ALGORITHMS.items() if name in entry.collectives]


def drawn(name, draw, turn):
    """Return a candidate. The collective's algorithms take turns."""
    algorithms = algorithms_of(name)
    schemes = all_schemes(algorithms[turn % len(algorithms)], name, list(Level), (2, 3, 16))
    return draw.choice(schemes).candidate(name, draw.choice([0, 0, 50, 1000]))


def placed(placement, folder):
    path = folder / "coordinates.txt"
    path.write_text(format_coordinates(placement))
    return {PREFIX + "COORDINATES_FILE": str(path)}


def under_rules(library, rules, placement, folder):
    table = folder / "selector.txt"
    formatter = format_table if library.name == "MPICH" else format_own_table
    table.write_text(formatter(rules, library))
    cvars = {PREFIX + name: str(value) for name, value in required_cvars(rules).items()}
    selector = {"LD_PRELOAD": str(build_selector(library)), TABLE_VARIABLE: str(table)}
    return selector | {AT_ONCE_VARIABLE: "1"} | cvars | placed(placement, folder)


def run(library, shape, environment, *words):
    spied = f"{environment['LD_PRELOAD']} {shared_library([HERE / 'spy.c'])}"
    program = build_program(library.program("mpicc"), HERE / "own_algorithms.c")
    result = launch(library, shape, environment | {"LD_PRELOAD": spied}, [program, *words])
    assert result.returncode == 0, result.stderr[:3000]
    return result


def make_calls(library, placement, calls, folder, preload=None):
    """Return, by call and rank, the ledger's three figures and the bytes sent to each rank."""
    lines = (
        (NAMES.index(c.collective), name, modes or "-", radix, c.get("chunk_size"), *rest)
        for c, *rest in calls
        for name, modes, radix in [scheme_of(c)]
    )
    (folder / "calls").write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
    environment = ready_for_trials(library, folder, placed(placement, folder)) | (preload or {})
    output = run(library, placement.shape, environment, "calls", folder / "calls").stdout
    table = np.array(sorted([*map(int, line.split())] for line in output.splitlines()))
    table = table.reshape(len(calls), placement.ranks, -1)
    return table[:, :, 2:5], table[:, :, 5:]


def drawn_calls(ranks, seed, count):
    """Each is a candidate, a count, a root, flags for in place and gaps, and a communicator."""
    draw = random.Random(seed)
    return [
        (
            drawn(NAMES[index % len(NAMES)], draw, index // len(NAMES)),
            draw.choice([1, 3, ranks + 1, 300]),
            draw.randrange(ranks),
            draw.randrange(4),
            draw.choice([0, 0, 0, 1, 2, 3]),
        )
        for index in range(count)
    ]


def scheduled_bytes(candidate, placement, size_bytes, root):
    name, ranks = candidate.collective, placement.ranks
    root *= collective(name).is_rooted
    stages = stages_of(name, scheme_of(candidate), placement, root)
    load = Load(Fabric(EXAMPLE_NETWORK, placement), stages)
    with patch("algorithms.cost.levels.element_bytes", return_value=4):  # the program's
        chunk, total, element = Chunking.of(name, ranks, size_bytes, candidate.get("chunk_size"))
    sent = np.zeros((ranks, ranks), dtype=int)
    for start in range(0, total, chunk):
        for step in load.first_chunk(Chunking(min(chunk, total - start), total, element)):
            np.add.at(sent, (step.pattern.sources, step.pattern.targets), step.spans()[1])
    return sent


def check_drawn_calls(library, shape, seed, count, folder, preload=None):
    placement, calls = scattered(shape, seed), drawn_calls(shape.ranks, seed, count)
    _, sent = make_calls(library, placement, calls, folder, preload)
    for (candidate, elements, root, _, communicator), pairs in zip(calls, sent, strict=True):
        if candidate.algorithm == SHARED_LEVELS and shape.ppn > 1:
            continue  # the spy cannot see into the window
        assert pairs.any(), candidate
        if not communicator:
            expected = scheduled_bytes(candidate, placement, 4 * elements, root)
            assert (pairs == expected).all(), (candidate.collective, str(candidate), elements, root)


def test_results_are_right_and_each_pair_sends_its_schedules_bytes(any_mpi, tmp_path):
    check_drawn_calls(any_mpi, Shape(7), 1, 100, tmp_path)


def first_schemes(name):
    return [all_schemes(algorithm, name, list(Level))[0] for algorithm in algorithms_of(name)]


def test_a_message_may_have_more_chunks_than_there_are_tags(any_mpi, tmp_path):
    calls = [(s.candidate(n, 12), 2000, 1, 0, 0) for n in NAMES for s in first_schemes(n)]
    _, sent = make_calls(any_mpi, scattered(Shape(2), 1), calls, tmp_path)
    assert sent.any(axis=(1, 2)).all()


def test_a_long_last_chunk_is_halved_and_still_right(library, tmp_path):
    names, count = ("allreduce", "reduce"), 500_001
    calls = [(first_schemes(name)[0].candidate(name, 1 << 20), count, 1, 1, 0) for name in names]
    _, sent = make_calls(library, scattered(Shape(2), 1), calls, tmp_path)
    assert sent[0].sum() == 2 * 4 * count and sent[1].any()


def test_short_messages_within_a_node_take_the_window_and_no_others(any_mpi, tmp_path):
    def shared(name, chunk=0):
        modes = "ssss" if name in WITH_SPLITS else "tttt"
        return Scheme(SHARED_LEVELS, modes, 2).candidate(name, chunk)

    short = [(shared(name), 7, n, n % 4, n // 4) for name in NAMES for n in range(6)]
    ahead = [(shared("bcast"), 7, 0, 0, 0)] * 20  # a root would outrun a mailbox
    others = [(shared("allreduce"), 30_000, 0, 0, 0), (shared("allreduce", 16), 7, 0, 0, 0)]
    _, sent = make_calls(any_mpi, scattered(Shape(2, 3), 1), short + ahead + others, tmp_path)
    within = sent[:, :3, :3].any(axis=(1, 2)) | sent[:, 3:, 3:].any(axis=(1, 2))
    assert not within[:-2].any() and within[-2:].all() and sent[0].any()


def test_the_window_keeps_communicators_apart(library, tmp_path):
    shape, shared = Shape(1, 3), Scheme(SHARED_LEVELS, "tttt", 4).candidate("bcast")
    environment = under_rules(library, [rule(shared, shape)], scattered(shape, 1), tmp_path)
    assert run(library, shape, environment, "crossed").stderr == ""


def test_ranks_with_room_for_more_chunks_do_not_block_their_leader(library, tmp_path):
    """The leader has requests for 73 of the 256 chunks, and the others have them for all."""
    flat = hierarchical("allreduce", modes_spelt("mmmt"), 16, 4096)
    _, sent = make_calls(library, scattered(Shape(8), 1), [(flat, 1 << 18, 0, 0, 0)] * 3, tmp_path)
    assert (sent.sum(axis=(1, 2)) == 2 * 7 << 20).all()


def sanitized(library):
    asked = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True)
    selector = build_selector(library, ["-fsanitize=address,undefined", "-g"])
    return {
        "LD_PRELOAD": f"{asked.stdout.strip()} {selector}",
        "ASAN_OPTIONS": "detect_leaks=0",
        "UBSAN_OPTIONS": "halt_on_error=1",
    }


@pytest.mark.slow
def test_so_they_do_on_shared_nodes_under_the_address_sanitizer(each_library, tmp_path):
    preload = sanitized(each_library)
    check_drawn_calls(each_library, Shape(4, 2), each_library.release, 150, tmp_path, preload)


def test_no_search_offers_one_that_would_need_more_scratch_memory():
    """Where only latency counts, the fastest would gather all the ranks' messages at once."""
    placement = Placement(tuple(Node(f"n{i}", 0, 0) for i in range(16)))
    network = Network((Link(1e6, 1e6),) * 4, 10, reduce_bytes_per_us=1e6)
    flat = hierarchical("allreduce", modes_spelt("meee"), 16)
    space = HierarchicalSpace("allreduce", placement, network)
    assert flat in space.candidates(1 << 16) and flat not in space.candidates(1 << 20)


def job_rules(shape, allreduce):
    trees = [hierarchical(name, modes_spelt("mstt"), 3) for name in ("reduce", "bcast")]
    trees += [hierarchical(name, modes_spelt("mttt"), 3) for name in ("gather", "scatter")]
    splits = [hierarchical(name, modes_spelt("msss"), 3) for name in WITH_SPLITS[3:]]
    return [
        replace(rule(candidate.with_params(chunk_size=256), shape, 1, 4000), min_nodes=2)
        for candidate in (allreduce, *trees, *splits)
    ]


@pytest.fixture(params=["levels", "placed_ring"])  # the others run in the same way as the first
def allreduce(request):
    return all_schemes(request.param, "allreduce", list(Level), [3])[0].candidate("allreduce")


def test_real_jobs_keep_their_communicators_wildcards_bits_and_handlers(
    any_mpi, allreduce, tmp_path
):
    shape = Shape(5)
    environment = under_rules(any_mpi, job_rules(shape, allreduce), scattered(shape, 3), tmp_path)
    assert run(any_mpi, shape, environment, "job").stderr == ""


def test_threads_may_call_at_once_and_only_the_trees_are_off(any_mpi, allreduce, tmp_path):
    shape, has_trees = Shape(3), any_mpi.name == "MPICH"
    trees = [rule(tree("bcast", "tree", "topology_aware"), shape, 5000)] * has_trees
    rules = job_rules(shape, allreduce) + trees
    environment = under_rules(any_mpi, rules, scattered(shape, 4), tmp_path)
    warnings = run(any_mpi, shape, environment, "threads").stderr.splitlines()
    assert [w.partition(":")[0] for w in warnings] == [
        "mpi-tuner selector has no trees"
    ] * has_trees


def banded_rules(shape, seed):
    draw = random.Random(seed)
    return [
        replace(rule(candidate, shape, low, high - 1), min_nodes=1)
        for name in NAMES
        for turn, (low, high) in enumerate(pairwise((1, 40, 400, 4000, 1 << 30)))
        for candidate in [drawn(name, draw, turn).with_params(chunk_size=low // 4 * 9)]
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "seed"), [(Shape(3, 2), 5), (Shape(5), 8)], ids=str)
def test_the_conformance_pass_finds_no_fault_nor_the_sanitizer(any_mpi, shape, seed, tmp_path):
    rules = banded_rules(shape, seed)
    environment = under_rules(any_mpi, rules, scattered(shape, seed), tmp_path)
    if any_mpi.name == "MPICH":
        environment |= sanitized(any_mpi)
    environment["LD_PRELOAD"] += " " + napping_ranks()["LD_PRELOAD"]
    environment |= {**any_mpi.pretended_nodes(shape), "MPI4PY_LIBMPI": str(any_mpi.path)}
    ready = Launch(any_mpi.emulating_launcher().command(shape, []), os.environ | environment)
    cases = [case for name in NAMES for case in cases_at_the_edges(name, shape.ranks)]
    for each in rules:
        cases += cases_within(each.collective, shape.ranks, each.min_bytes, each.max_bytes, 1 << 18)
    assert first_fault(lambda: nullcontext(ready), shape.ranks, "single", cases) is None


@pytest.mark.parametrize(
    "shape", [Shape(5), pytest.param(Shape(3, 2), marks=pytest.mark.slow)], ids=str
)
def test_gather_and_scatter_go_by_the_arguments_that_count(any_mpi, shape, tmp_path):
    """Each size has other messages, so a rank that went by an ignored count would hang."""
    rules = [each for each in banded_rules(shape, 7) if each.collective in ("gather", "scatter")]
    environment = under_rules(any_mpi, rules, scattered(shape, 7), tmp_path)
    assert "selector" not in run_block_calls(any_mpi, shape, environment).stderr


@pytest.mark.slow
def test_awkward_calls_and_spawned_worlds_pass(library, tmp_path):
    shape = Shape(4)
    environment = under_rules(library, banded_rules(shape, 6), scattered(shape, 6), tmp_path)
    assert "selector" not in run_awkward_calls(library, shape, environment).stderr
    run_spawning(library, shape, environment, 4, 2)


@pytest.mark.parametrize(("name", "letters"), [("allreduce", "stse"), ("allgather", "ssss")])
def test_setting_up_for_100000_ranks_runs_a_bounded_number_of_blocks_for_each(name, letters):
    sources = [HERE / "large_set_up.c", *SOURCES.glob("*.[ch]")]
    built = ctypes.CDLL(str(shared_library(sources, flags=["-fsanitize-coverage=trace-pc"])))
    blocks, ranks = ctypes.c_long.in_dll(built, "blocks_run"), 100_000
    blocks.value = 0
    assert 0 < built.set_up(ranks, letters.encode(), NAMES.index(name)) < 1000
    assert ranks < blocks.value < 2000 * ranks
