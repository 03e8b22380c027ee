"""Choosing the next measurements: the most gain per second, with a launch's cost counted."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from topology.placement import Shape
from tuner.search.problem import Cell

# What a job is launched for: a shape, and the evaluator's launch key (None if any will do).
JobKey = tuple[Shape, Hashable]


@dataclass(frozen=True)
class Request:
    """More samples of one candidate in one cell."""

    cell: Cell
    index: int  # among the cell's candidates
    launch_key: Hashable
    samples: int
    gain: float
    cost_s: float


def best_batch(
    requests: Sequence[Request],
    running: JobKey | None,
    launch_s: float,
    length_s: float,
    left_s: float,
) -> list[Request]:
    """About `length_s` of the best requests that one launch can serve, if any fit in `left_s`."""
    by_launch: dict[JobKey, list[Request]] = defaultdict(list)
    for request in requests:
        by_launch[request.cell.shape, request.launch_key].append(request)
    launches = dict.fromkeys([*([running] if running else []), *by_launch])
    # A launch with a key serves the requests that need none as well, at no extra cost.
    keyed = {shape for shape, key in launches if key is not None}
    best: tuple[float, JobKey, list[Request]] | None = None
    for launch in launches:
        shape, key = launch
        if key is None and shape in keyed and launch != running:
            continue
        served = by_launch[launch] + (by_launch[shape, None] if key is not None else [])
        start_s = 0.0 if launch == running else launch_s
        queue = _queue(served, left_s - start_s)
        gains = accumulate(gain for gain, _ in queue)
        costs = accumulate(request.cost_s for _, request in queue)
        rate = max((g / (c + start_s) for g, c in zip(gains, costs, strict=True)), default=0.0)
        if queue and (best is None or rate > best[0]):
            best = rate, launch, [request for _, request in queue]
    if best is None:
        return []
    _, launch, chosen = best
    if launch != running:
        length_s = max(length_s, launch_s / 2)
        opener = next((request for request in chosen if request.launch_key == launch[1]), None)
        chosen.sort(key=lambda request: request is not opener)
    ends = accumulate(request.cost_s for request in chosen)
    return chosen[: max(1, sum(end_s <= length_s for end_s in ends))]


def _queue(requests: Sequence[Request], room_s: float) -> list[tuple[float, Request]]:
    """Those that fit, by gain per second. One candidate wins a cell, so later ones count less."""
    taken: dict[Cell, int] = defaultdict(int)
    discounted = []
    for request in sorted(requests, key=lambda request: -request.gain / request.cost_s):
        taken[request.cell] += 1
        discounted.append((request.gain / taken[request.cell], request))
    queue = []
    for gain, request in sorted(discounted, key=lambda pair: -pair[0] / pair[1].cost_s):
        if request.cost_s <= room_s:
            room_s -= request.cost_s
            queue.append((gain, request))
    return queue
