"""Extending the default sizes upwards, as far as the budget and the nodes' memory allow."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from benchmarks.evaluators.interface import Point
from topology.errors import TunerError
from tuner.cluster.site import Site
from tuner.pipeline.work import Work
from tuner.request import GRID_STEP, LARGE_BUFFER_BYTES
from tuner.search.bench import Bench
from tuner.storage.records import SETUP

_SHARE_OF_MEMORY = 0.5  # the tuner and the library need some too, and a pin is tried beyond these
_LEAST_GROWTH = 1.5  # of a call's time, from one size to the next


def add_large_sizes(work: Work) -> None:
    """Give each collective the large sizes that it can afford, unless the user chose the sizes."""
    setup = work.setup
    if not (work.rig.library.mpi and setup.most_buffer_bytes) or work.request.weights:
        return
    settled = setup.large_sizes if work.resumed_s else {}
    names = [name for name in work.collectives if COLLECTIVES[name].size_key]
    searches = max(1, len(names)) * (1 + work.request.policy.selector)  # it needs as long again
    call_s = work.bench.clock.large_call_s(setup.layouts) / searches
    found = {name: tuple(_affordable(work, name, call_s)) for name in names if name not in settled}
    keep_large_sizes(work, found)


def keep_large_sizes(work: Work, sizes: Mapping[str, tuple[int, ...]]) -> None:
    """Make these the large sizes of their collectives, in the folder too."""
    if not sizes.items() <= work.setup.large_sizes.items():
        work.setup.large_sizes.update(sizes)  # in place, so that the library keeps its predictions
        work.bench.store.add(SETUP, work.setup)


def sizes_above(work: Work, collective: str, size_bytes: int) -> Iterator[int]:
    """Yield the larger sizes on the grid for which the nodes have memory."""
    site, shapes = work.rig.site, work.setup.shapes
    assert isinstance(site, Site)
    most_bytes = min(LARGE_BUFFER_BYTES, _SHARE_OF_MEMORY * site.most_buffer_bytes(shapes))
    blocks = COLLECTIVES[collective].buffer_bytes(1, max(shape.ranks for shape in shapes))
    while 0 < (size_bytes := GRID_STEP * size_bytes) * blocks <= most_bytes:
        yield size_bytes


def _affordable(work: Work, collective: str, left_s: float) -> Iterator[int]:
    """Time the default at ever larger sizes, and yield those whose calls fit in `left_s` in all."""
    shape = max(work.setup.shapes, key=lambda shape: shape.ranks)
    usual = replace(work.setup, large_sizes={}).sizes_of(collective)
    point = Point(shape, Candidate(collective), usual[-1])
    call_s = _call_s(work.bench, point)
    for size_bytes in sizes_above(work, collective, usual[-1]):
        if _LEAST_GROWTH * call_s >= left_s:
            return
        point = replace(point, size_bytes=size_bytes)
        try:
            call_s = _call_s(work.bench, point)
        except TunerError:  # a node has less memory than it seemed, and nobody asked for this size
            return
        if (left_s := left_s - call_s) > 0:
            yield point.size_bytes


def _call_s(bench: Bench, point: Point) -> float:
    """Return what a sample costs. Of two, only the first pays for buffers and warming up."""
    costs_s = []
    for _ in range(2):
        began_s = bench.clock.spent_s
        bench.sample(point)
        costs_s.append(bench.clock.spent_s - began_s)
    return min(costs_s)
