"""What a finished run asks of another layout, and what it knows already."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from benchmarks.evaluators.interface import Point, Sample
from topology.model import Level
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.pipeline.rig import Rig
from tuner.run import Run
from tuner.search.carry import Evidence, times_of
from tuner.search.problem import Candidates, Cell, Problem
from tuner.storage.records import MEASUREMENT, PREDICTION, RESULT, Goal, MpiSetup
from tuner.workload.carrying import carried
from tuner.workload.weights import as_weight, calls_of, weigher

_MOST_MODELLED_RANKS = 1 << 15  # beyond, the model sees all the nodes but fewer ranks on each
_SHARE_OF_MEMORY = 0.5


def goal_of(run: Run, collective: str) -> Goal:
    """Return the last command that tuned a collective, whose options and calls hold for it."""
    goals = [result.attempt.goal for result in run.store.all(RESULT)]
    return [goals[-1], *(goal for goal in goals if collective in goal.collectives)][-1]


def with_unseen_levels(run: Run) -> MpiSetup:
    """Return the run's machine, with a longer latency for each level that its probe never crossed.

    It grows as it did from the level before, and at least as the described network's does. The
    shortlists decide how the race is launched, so they cannot wait for another probe.
    """
    mpi, nodes = run.library.mpi, run.searched.setup.nodes
    assert mpi
    seen = max(nodes[0].level_to(node) for node in nodes)
    links, described = list(mpi.fitted_network.links), mpi.described_network.links
    for level in list(Level)[seen + 1 :] if run.setup.source.is_real else ():
        growth = described[level].latency_us / described[level - 1].latency_us
        if level is Level.GLOBAL:
            growth = max(growth, links[Level.GROUP].latency_us / links[Level.SWITCH].latency_us)
        links[level] = replace(links[level], latency_us=growth * links[level - 1].latency_us)
    return replace(mpi, fitted_network=replace(mpi.fitted_network, links=tuple(links)))


def evidence_in(run: Run) -> Callable[[str], Evidence]:
    """Return each collective's samples, from the folder's searches and extensions."""
    forced = (m.outcome for m in run.store.all(MEASUREMENT) if not m.stage.under_export)
    samples = [outcome for outcome in forced if isinstance(outcome, Sample)]
    samples += (sample for extension in run.extensions for sample in extension.samples)
    predictions, searched = run.store.all(PREDICTION), run.searched.setup
    return lambda name: Evidence(
        times_of(samples, name),
        times_of(predictions, name),
        lambda shape: (searched if shape in searched.shapes else run.setup).placement(shape),
    )


def problem_for(rig: Rig, shape: Shape, collective: str, goal: Goal) -> Problem:
    """Return one collective's problem on a layout. It has no cell if recorded calls have none."""
    setup, site, policy = rig.library.setup, rig.site, goal.policy
    assert isinstance(site, Site)
    called = COLLECTIVES[collective]
    calls = calls_of(carried(goal.weights, goal.recorded, shape)[0])
    calls = [c for c in calls if c.collective == collective and c.shape in (None, shape)]
    most_bytes = _SHARE_OF_MEMORY * site.most_buffer_bytes([shape])
    sizes = [
        s for s in setup.sizes_of(collective) if called.buffer_bytes(s, shape.ranks) <= most_bytes
    ]
    sizes = sizes if calls or not goal.weights else []
    weight_of = sizes and weigher(map(as_weight, calls), collective, sizes, [shape])

    @cache
    def candidates(cell: Cell) -> Candidates:
        ours = rig.selectors_candidates(collective, cell) if policy.selector else ()
        offered = rig.library.candidates(collective, cell, policy)
        return {**offered, **dict.fromkeys(ours, Delivery.PRELOAD)}

    def predict_us(point: Point) -> float:
        assert rig.predict_us
        return rig.predict_us(replace(point, shape=modelled(point.shape)))

    return Problem(
        Candidate(collective),
        tuple(Cell(shape, size_bytes) for size_bytes in sizes),
        candidates,
        predict_us,
        lambda cell: weight_of(cell.size_bytes, shape) if weight_of else 1.0,
    )


def modelled(shape: Shape) -> Shape:
    """Return a layout that is quick to predict, and on which the same candidates can run."""
    if shape.ranks <= _MOST_MODELLED_RANKS or shape.ppn <= 2:
        return shape
    return Shape(shape.nodes, 1 << max(2, _MOST_MODELLED_RANKS // shape.nodes).bit_length() - 1)
