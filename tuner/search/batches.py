"""Choosing the next measurements: the most gain per second, with a launch's cost counted."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from topology.placement import Shape
from tuner.search.problem import Cell

# A shape, and what the evaluator needs it started with: None where anything will do.
Launch = tuple[Shape, Hashable]


@dataclass(frozen=True)
class Offer:
    """More samples of one candidate in one cell."""

    cell: Cell
    index: int  # among the cell's candidates
    launch_key: Hashable
    samples: int
    gain: float
    cost_s: float


def best_batch(
    offers: Sequence[Offer], running: Launch | None, launch_s: float, length_s: float, left_s: float
) -> tuple[Launch, list[Offer]] | None:
    """About `length_s` of the best offers that one launch can serve, if any fit in `left_s`."""
    by_launch: dict[Launch, list[Offer]] = defaultdict(list)
    for offer in offers:
        by_launch[offer.cell.shape, offer.launch_key].append(offer)
    launches = dict.fromkeys([*([running] if running else []), *by_launch])
    # A launch with a key serves the offers that need none as well, for the same price.
    keyed = {shape for shape, key in launches if key is not None}
    best: tuple[float, Launch, list[Offer]] | None = None
    for launch in launches:
        shape, key = launch
        if key is None and shape in keyed and launch != running:
            continue
        served = by_launch[launch] + (by_launch[shape, None] if key is not None else [])
        start_s = 0.0 if launch == running else launch_s
        queue = _queue(served, left_s - start_s)
        gains = accumulate(gain for gain, _ in queue)
        costs = accumulate(offer.cost_s for _, offer in queue)
        rate = max((g / (c + start_s) for g, c in zip(gains, costs, strict=True)), default=0.0)
        if queue and (best is None or rate > best[0]):
            best = rate, launch, [offer for _, offer in queue]
    if best is None:
        return None
    _, launch, chosen = best
    if launch != running:
        length_s = max(length_s, launch_s / 2)
        opener = next((offer for offer in chosen if offer.launch_key == launch[1]), None)
        chosen.sort(key=lambda offer: offer is not opener)
        launch = launch[0], chosen[0].launch_key
    ends = accumulate(offer.cost_s for offer in chosen)
    return launch, chosen[: max(1, sum(end_s <= length_s for end_s in ends))]


def _queue(offers: Sequence[Offer], room_s: float) -> list[tuple[float, Offer]]:
    """Best rate first. Only one candidate wins a cell, so each further offer there counts less."""
    taken: dict[Cell, int] = defaultdict(int)
    discounted = []
    for offer in sorted(offers, key=lambda offer: -offer.gain / offer.cost_s):
        taken[offer.cell] += 1
        discounted.append((offer.gain / taken[offer.cell], offer))
    queue = []
    for gain, offer in sorted(discounted, key=lambda pair: -pair[0] / pair[1].cost_s):
        if offer.cost_s <= room_s:
            room_s -= offer.cost_s
            queue.append((gain, offer))
    return queue
