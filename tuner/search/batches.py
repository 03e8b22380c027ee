"""Choosing the next measurements: the most gain per second, with a launch's cost counted."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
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


_Queue = list[tuple[float, Request]]  # each with its gain, given those before it


def best_batch(
    requests: Sequence[Request],
    running: JobKey | None,
    launch_s: float,
    length_s: float,
    left_s: float,
) -> list[Request]:
    """Return about `length_s` of the best requests that one launch can serve within `left_s`."""
    by_launch: dict[JobKey, list[Request]] = defaultdict(list)
    for request in requests:
        by_launch[request.cell.shape, request.launch_key].append(request)
    launches = dict.fromkeys([*([running] if running else []), *by_launch])
    # A launch with a key serves the requests that need none as well, at no extra cost.
    keyed = {shape for shape, key in launches if key is not None}
    queues = {
        (shape, key): _queue(
            by_launch[shape, key] + (by_launch[shape, None] if key is not None else []),
            left_s - (0.0 if (shape, key) == running else launch_s),
        )
        for shape, key in launches
        if key is not None or shape not in keyed or (shape, key) == running
    }
    rates = {
        launch: _best_rate(queue, 0.0 if launch == running else launch_s)
        for launch, queue in queues.items()
        if queue
    }
    if not rates:
        return []
    launch = max(rates, key=rates.__getitem__)
    if launch == running:
        launch = _overdue(queues, launch, launch_s, left_s) or launch
    chosen = [request for _, request in queues[launch]]
    if launch != running:
        length_s = max(length_s, launch_s / 2)
        opener = next((request for request in chosen if request.launch_key == launch[1]), None)
        chosen.sort(key=lambda request: request is not opener)
    ends = accumulate(request.cost_s for request in chosen)
    return chosen[: max(1, sum(end_s <= length_s for end_s in ends))]


def _overdue(
    queues: Mapping[JobKey, _Queue], running: JobKey, launch_s: float, left_s: float
) -> JobKey | None:
    """Return another launch of the running layout, if one should start now.

    Staying always looks cheaper until no time is left to launch. But what needs no key can be
    timed in either, so moving costs only the running key's requests and the last ones to fit.
    """

    def keyed(launch: JobKey) -> _Queue:
        return [item for item in queues[launch] if item[1].launch_key is not None]

    spare_s, displaced_gain = left_s - launch_s, 0.0
    for gain, request in queues[running]:
        spare_s -= request.cost_s
        displaced_gain += gain if spare_s < 0 else 0
    to_beat = max(_best_rate(keyed(running), 0.0), displaced_gain / (launch_s or math.inf))
    rates = {
        launch: _best_rate(keyed(launch), launch_s)
        for launch in queues
        if launch[0] == running[0] and launch != running
    }
    return max((k for k in rates if rates[k] > to_beat), key=rates.__getitem__, default=None)


def _best_rate(queue: _Queue, start_s: float) -> float:
    """Return the most gain per second that the first few requests give, after `start_s`."""
    gains = accumulate(gain for gain, _ in queue)
    costs = accumulate(request.cost_s for _, request in queue)
    return max((g / (c + start_s) for g, c in zip(gains, costs, strict=True)), default=0.0)


def _queue(requests: Sequence[Request], room_s: float) -> _Queue:
    """Sort those that fit by gain per second. Only one wins a cell, so later ones count less."""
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
