"""Timing a call on part of a job."""

from contextlib import closing
from itertools import groupby

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from benchmarks.evaluators.interface import Failure, Point, Sample, by_launch
from benchmarks.evaluators.model import ModelEvaluator
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from tests.programs import HERE
from tests.safety.support import tree
from topology.errors import TunerError
from topology.placement import Communicator, Shape
from tuner.cluster.site import open_site
from tuner.request import Machine

JOB = Shape(3, 2)
DEFAULT = Candidate("allreduce")


@pytest.fixture
def measure_under(library, monkeypatch):
    def measure(program, points):
        site = open_site(Machine("emulated"), [JOB])
        preloaded = shared_library([HERE / program], library.program("mpicc"))
        for name, value in preloading(preloaded).items():
            monkeypatch.setenv(name, value)
        with closing(site.evaluator()) as evaluator:
            return list(evaluator.measure(points))

    return measure


@pytest.mark.parametrize(
    ("shape", "job", "blocks"),
    [
        (JOB, JOB, {(0, 1, 2, 3, 4, 5)}),
        (Shape(3), JOB, {(0, 2, 4), (1, 3, 5)}),
        (Shape(1, 2), JOB, {(0, 1), (2, 3), (4, 5)}),
        (Shape(2, 2), Shape(5, 3), {(0, 1, 3, 4), (6, 7, 9, 10), ()}),
    ],
)
def test_a_job_is_cut_into_blocks_of_one_shape(shape, job, blocks):
    members = [Communicator(shape, job).members(rank) for rank in range(job.ranks)]
    assert set(map(tuple, members)) == blocks
    assert all(rank in block for rank, block in enumerate(members) if block)


@pytest.mark.parametrize("shape", [Shape(4), Shape(1, 3)])
def test_a_communicator_must_fit_its_job(shape):
    with pytest.raises(TunerError, match="does not fit a job of 3x2"):
        Communicator(shape, JOB)


def test_points_share_a_launch_by_their_job():
    world, alone, part = (
        Point(JOB, DEFAULT, 8),
        Point(Shape(2), DEFAULT, 8),
        Point(Shape(2), DEFAULT, 8, job=JOB),
    )
    assert by_launch(ModelEvaluator(float), [world, alone, part]) == [[world, part], [alone]]


def test_all_blocks_make_the_call_in_the_jobs_launch(measure_under, monkeypatch, tmp_path):
    monkeypatch.setenv("WATCH_FOLDER", str(tmp_path))
    points = [Point(Shape(2), Candidate(name), 4096, 1, JOB) for name in COLLECTIVES]
    points += [Point(JOB, DEFAULT, 4096), Point(Shape(3), DEFAULT, 4096, job=JOB)]
    outcomes = measure_under("members.c", points)
    assert all(isinstance(outcome, Sample) for outcome in outcomes)
    assert {outcome.point for outcome in outcomes} == set(points)
    assert len({outcome.launch for outcome in outcomes}) == 1
    notes = [(tmp_path / f"members-{rank}").read_text().splitlines() for rank in range(JOB.ranks)]
    world = "0 1 2 3 4 5"
    assert [[line for line, _ in groupby(lines)] for lines in notes] == [
        *[["0 2", world, "0 2 4"], ["1 3", world, "1 3 5"]] * 2,
        [world, "0 2 4"],
        [world, "1 3 5"],
    ]


def test_a_topology_tree_runs_on_a_block(measure_under, monkeypatch, tmp_path):
    monkeypatch.setenv("WATCH_FOLDER", str(tmp_path))
    aware = tree("allreduce", "tree", "topology_aware")
    outcomes = measure_under("members.c", [Point(Shape(3), aware, 4096, job=JOB)])
    assert {type(outcome) for outcome in outcomes} == {Sample}


def test_a_wrong_result_in_a_block_is_caught(measure_under):
    [outcome] = measure_under(
        "faulty.c", [Point(Shape(3), Candidate("allreduce", "ring"), 4096, job=JOB)]
    )
    assert isinstance(outcome, Failure)
    assert outcome.kind == "wrong result"
