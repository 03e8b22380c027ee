"""The compositions on real MPICH and Open MPI."""

import os
import sys
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import pytest

from algorithms.candidate import Candidate
from algorithms.compositions import COMPOSITIONS, parts_of
from benchmarks.conformance.cases import cases_at_the_edges, cases_within
from benchmarks.conformance.driver import first_fault
from benchmarks.launch.job import Launch
from benchmarks.launch.local_ranks import napping_ranks
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.selector import build_selector, ready_for_trials
from tests.benchmarks import test_selector_levels as levels
from tests.benchmarks.test_selector_levels import placed, sanitized, scattered, under_rules
from tests.programs import HERE, launch, run_awkward_calls, run_block_calls
from tests.safety.support import rule
from topology.placement import Shape

any_mpi = levels.any_mpi
EVERY = [Candidate(name, each) for name, names in COMPOSITIONS.items() for each in names]


def test_each_is_right_in_every_form_and_makes_the_calls_that_its_prediction_adds_up(
    any_mpi, tmp_path
):
    shape = Shape(3)
    calls = [(candidate, count) for candidate in EVERY for count in (2, 100)]
    environment = ready_for_trials(any_mpi, tmp_path, placed(scattered(shape, 1), tmp_path))
    environment["LD_PRELOAD"] = (
        f"{build_selector(any_mpi)} {shared_library([HERE / 'inner_calls.c'])}"
    )
    environment["MPI4PY_LIBMPI"] = any_mpi.path
    words = [f"{c.collective}:{c.algorithm}:{count}" for c, count in calls]
    result = launch(
        any_mpi, shape, environment, [sys.executable, HERE / "composed_calls.py", *words]
    )
    assert result.returncode == 0, result.stderr[:3000]
    for (candidate, count), line in zip(calls, result.stdout.splitlines(), strict=True):
        unit = 8 if "reduce" in candidate.collective else 1  # the others go as bytes
        names, counts = line.lower().split()[::2], line.split()[1::2]
        made = [(name, int(count) * unit) for name, count in zip(names, counts, strict=True)]
        assert sorted(made) == sorted(parts_of(candidate, shape.ranks, 8 * count)), candidate


def banded_rules(shape):
    """Give each composition small and large sizes. Some then call a collective that calls them."""
    edges = (1, 30, 100, 300, 1000, 3000, 20_000)
    return [
        replace(rule(Candidate(name, names[turn % len(names)]), shape, low, high - 1), min_nodes=1)
        for name, names in COMPOSITIONS.items()
        for turn, (low, high) in enumerate(pairwise(edges if len(names) > 1 else edges[::6]))
    ]


@pytest.mark.slow
def test_the_conformance_pass_finds_no_fault_nor_the_sanitizer(any_mpi, tmp_path):
    shape = Shape(3, 2)
    rules = banded_rules(shape)
    environment = under_rules(any_mpi, rules, scattered(shape, 2), tmp_path)
    if any_mpi.name == "MPICH":
        environment |= sanitized(any_mpi)
    environment["LD_PRELOAD"] += " " + napping_ranks()["LD_PRELOAD"]
    environment |= {**any_mpi.pretended_nodes(shape), "MPI4PY_LIBMPI": str(any_mpi.path)}
    ready = Launch(any_mpi.emulating_launcher().command(shape, []), os.environ | environment)
    cases = [case for name in COMPOSITIONS for case in cases_at_the_edges(name, shape.ranks)]
    for each in rules:
        cases += cases_within(each.collective, shape.ranks, each.min_bytes, each.max_bytes, 1 << 18)
    assert first_fault(lambda: nullcontext(ready), shape.ranks, "single", cases) is None


def test_gather_and_scatter_look_at_no_argument_that_mpi_ignores(any_mpi, tmp_path):
    shape = Shape(3)
    environment = under_rules(any_mpi, banded_rules(shape), scattered(shape, 5), tmp_path)
    assert "selector" not in run_block_calls(any_mpi, shape, environment).stderr


@pytest.mark.slow
def test_awkward_calls_pass(library_43, tmp_path):
    shape = Shape(4)
    environment = under_rules(library_43, banded_rules(shape), scattered(shape, 6), tmp_path)
    assert "selector" not in run_awkward_calls(library_43, shape, environment).stderr
