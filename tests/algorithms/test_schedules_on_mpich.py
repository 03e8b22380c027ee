"""Schedules send the same bytes between each pair of nodes as real MPICH does."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithms_for, compositions_for
from algorithms.mpich.cvars import PREFIX, startup_cvars, switchable_cvars
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import SUPPORTED_VERSIONS
from algorithms.schedules import Scheduler
from benchmarks.emulator import emulate
from benchmarks.launch.launchers import Mpiexec
from tests.algorithms.cost_cases import scattered
from topology.coordinates import format_coordinates
from topology.model import Link, Network

PROGRAM = Path(__file__).with_name("forced_calls.py")
NETWORK = Network((Link(300, 125),) * 4, send_overhead_us=0)
SETTINGS = {"k": 3, "chunk_size": 32_768, "tree_type": "topology_aware"}
# The transport's header and receipt for each message, and the barriers between two calls.
FRAMING_BYTES, BARRIER_BYTES = 64, 400


def one_of_each(collective):
    yield Candidate(collective)
    for algorithm in algorithms_for(collective, SUPPORTED_VERSIONS[0]):
        params = {p.name: SETTINGS.get(p.name, p.values[0]) for p in algorithm.parameters}
        if "tree_type" in params and collective in ("iallreduce", "ibcast"):
            params["tree_type"] = "knomial_1"
        if Needs.IN_PLACE not in algorithm.needs:
            yield Candidate.of(collective, algorithm.name, **params)


def calls_of(candidates, sizes, root, ranks):
    """Large blocks shrink, so that each buffer stays about as large. A barrier has no size."""
    for candidate in candidates:
        called = COLLECTIVES[candidate.collective]
        if candidate.algorithm == "noncommutative" and ranks.bit_count() > 1:
            continue  # reduce_scatter's does not fall back, but aborts
        large = sizes[1] // 4 // called.buffer_bytes(1, ranks) * 4
        for size_bytes in (sizes[0], large) if called.size_key else (0,):
            yield candidate, size_bytes, root * called.is_rooted


def real_bytes(library, placement, calls, folder):
    (folder / "coordinates").write_text(format_coordinates(placement))
    startup = {"COORDINATES_FILE": folder / "coordinates"}
    orders = []
    for candidate, size_bytes, root in calls:
        startup |= startup_cvars(candidate)
        cvars = {n: library.encode(n, value) for n, value in switchable_cvars(candidate).items()}
        orders.append((candidate.collective, size_bytes, root, cvars))
    environment = {PREFIX + name: str(value) for name, value in startup.items()}
    environment |= {"MPI4PY_LIBMPI": str(library.path), "MPI4PY_RC_THREAD_LEVEL": "single"}
    mpiexec = Mpiexec(library.program("mpiexec"), binding="none").command(placement.shape, [])
    totals = []
    with (
        emulate(placement, NETWORK) as emulation,
        subprocess.Popen(
            ["timeout", "80", *mpiexec, sys.executable, PROGRAM, json.dumps(orders)],
            env=os.environ
            | emulation.environment
            | library.pretended_nodes(placement.shape)
            | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as job,
    ):
        for _ in job.stdout:
            totals.append(Counter(emulation.bytes_sent()))
            print(file=job.stdin, flush=True)
    assert job.returncode == 0
    return [totals[index + 1] - totals[index] for index in range(len(calls))]


def assert_same_bytes(library, placement, calls, folder):
    wrong = {}
    for call, real in zip(calls, real_bytes(library, placement, calls, folder), strict=True):
        planned, counts = Counter(), Counter()
        for step in Scheduler(placement).schedule(*call):
            for source, target, _, size in (m for batch in step.batches() for m in batch.messages):
                if placement.level_between(source, target):
                    planned[source, target] += size
                    counts.update([(source, target), (target, source)])
        for pair in planned | real:
            if not 0 <= real[pair] - planned[pair] <= BARRIER_BYTES + FRAMING_BYTES * counts[pair]:
                name = f"{call[0].collective} {call[0]}, {call[1]} bytes"
                wrong[name] = f"{pair}: {planned[pair]} planned, {real[pair]} sent"
    assert not wrong, json.dumps(wrong, indent=1)


@pytest.mark.parametrize(
    ("nodes", "root"),
    [(7, 3), *(pytest.param(*p, marks=pytest.mark.slow) for p in [(8, 0), (13, 9)])],
)
def test_every_algorithm(each_library, nodes, root, tmp_path):
    candidates = [c for collective in COLLECTIVES for c in one_of_each(collective)]
    calls = list(calls_of(candidates, (2000, 300_004), root, nodes))
    assert_same_bytes(each_library, scattered(nodes, per_switch=2, per_group=4), calls, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "ppn", "root"), [(3, 3, 4), (4, 2, 5)])
def test_every_composition(each_library, nodes, ppn, root, tmp_path):
    candidates = [Candidate(collective) for collective in COLLECTIVES]
    candidates += [
        candidate.with_params(composition=composition.name, shm="release_gather")
        for collective in COLLECTIVES
        for composition in compositions_for(collective)
        if (composition.collective, composition.name) != ("allreduce", "gamma")  # one node only
        for candidate in one_of_each(composition.collective)
    ]
    calls = list(calls_of(candidates, (2000, 100_004), root, nodes * ppn))
    placement = scattered(nodes, ppn, per_switch=1, per_group=2)
    assert_same_bytes(each_library, placement, calls, tmp_path)
