"""Measure each level of a running job's network, and fit the cost model's parameters.

It times a fixed, small number of pairs and bursts, however large the job is.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import cycle, zip_longest
from statistics import median

import numpy as np

from benchmarks.evaluators.interface import Pair, Traffic
from topology.example import EXAMPLE_NETWORK
from topology.model import Level, Link, Network, ProtocolStep
from topology.placement import Placement

_TINY_BYTES = 8
_LADDER_BYTES = tuple(_TINY_BYTES << doubling for doubling in range(18))  # up to 1 MiB
_RECEIPT_BYTES = _LADDER_BYTES[:10]  # up to 4 KiB, which any transport sends eagerly
_STEP_LATENCIES = 0.5  # a smaller jump is taken for noise
_MOST_STEPS = 2
_MOST_TRIES = 4
_MOST_STREAMS = 256
_STREAMS_PER_NODE = 4
_TRAIN_LENGTH = 48


def fit_network(traffic: Traffic, placement: Placement, quick: bool) -> Network:
    """Measure the network. A level that the placement lacks takes a neighbour's values."""
    crossings = {level: pairs for level in Level if (pairs := _crossing(placement, level))}
    if not crossings:
        return EXAMPLE_NETWORK
    links = {level: _link(traffic, pairs, quick) for level, pairs in crossings.items()}
    every_link = tuple(_nearest(links, level) for level in Level)
    between_nodes = [pairs[0] for level, pairs in crossings.items() if level > Level.NODE]
    if not between_nodes:
        return Network(every_link, _overhead_us(traffic, crossings[Level.NODE][0]))
    # The longest latency stands out best from noise, and the shortest hides the least overhead.
    near, far = between_nodes[0], between_nodes[-1]
    steps = _protocol_steps(traffic, far, quick)
    return Network(
        links=every_link,
        send_overhead_us=_overhead_us(traffic, near),
        protocol_steps=steps,
        acknowledged_above_bytes=_acknowledged_above_bytes(traffic, far, links[max(links)], steps),
    )


def _crossing(placement: Placement, level: Level) -> list[Pair]:
    """Return pairs of ranks this far apart, as many as can share one of the level's links."""
    ppn = placement.ppn
    if level is Level.NODE:
        return [(rank, rank + ppn // 2) for rank in range(ppn // 2)]
    families: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, node in enumerate(placement.nodes):
        unit, family = (index, node.switch, node.group, None)[level - 1 : level + 1]
        families[family][unit].append(index)
    choices = []
    for units in families.values():
        inside, *others = sorted(units.values(), key=len, reverse=True)
        outside = [index for row in zip_longest(*others) for index in row if index is not None]
        choices.append((inside, outside))
    inside, outside = max(choices, key=lambda sides: min(map(len, sides)))
    lanes = range(min(ppn, _STREAMS_PER_NODE))
    nodes = list(zip(inside, cycle(outside)))
    return [(a * ppn + lane, b * ppn + lane) for lane in lanes for a, b in nodes][:_MOST_STREAMS]


def _link(traffic: Traffic, pairs: Sequence[Pair], quick: bool) -> Link:
    """Measure a link's latency, and the bandwidth that all the pairs get together.

    The bandwidth comes from the slope of time against size, which leaves out every fixed cost.
    """
    latency_us = median(traffic.ping_us(pairs[: 3 if quick else 8], _TINY_BYTES))
    largest = max(2**19, (2**22 if quick else 2**24) // len(pairs))
    sizes = [largest // divisor for divisor in ((4, 1) if quick else (8, 4, 2, 1))]
    times_us = [traffic.burst_us(pairs, size_bytes) for size_bytes in sizes]
    slope = float(np.polyfit(sizes, times_us, 1)[0])
    # Noise can flatten a slope; the transfer then still took most of what latency leaves over.
    least_slope = max(times_us[-1] - 4 * latency_us, times_us[-1] / 100) / largest / 2
    return Link(latency_us, len(pairs) / max(slope, least_slope))


def _nearest(links: dict[Level, Link], level: Level) -> Link:
    if level is Level.NODE and level not in links:
        return EXAMPLE_NETWORK.links[Level.NODE]  # no network says anything about memory
    alike = [other for other in links if (other is Level.NODE) == (level is Level.NODE)]
    return links[min(alike or links, key=lambda other: abs(other - level))]


def _overhead_us(traffic: Traffic, pair: Pair) -> float:
    one_us = traffic.burst_us([pair], _TINY_BYTES)
    train_us = traffic.burst_us([pair] * _TRAIN_LENGTH, _TINY_BYTES)
    return max(train_us - one_us, one_us / 100) / (_TRAIN_LENGTH - 1)


def _protocol_steps(traffic: Traffic, pair: Pair, quick: bool) -> tuple[ProtocolStep, ...]:
    """Find the sizes at which a ping's time jumps.

    Fit a line to pings of growing size, and add jumps while each explains most of the misfit.
    """
    from scipy.optimize import nnls

    times_us: dict[int, float] = {}

    def ping(sizes: Sequence[int]) -> None:
        times_us.update({s: traffic.ping_us([pair], s)[0] for s in sizes if s not in times_us})

    def fit(bounds: Sequence[int]) -> tuple[float, tuple[ProtocolStep, ...]]:
        terms = [[1, size, *(size > bound for bound in bounds)] for size in times_us]
        relative = np.array(terms) / np.array(list(times_us.values()))[:, None]
        (_, _, *jumps_us), misfit = nnls(relative, np.ones(len(terms)))
        latencies = (float(jump_us) / times_us[_TINY_BYTES] for jump_us in jumps_us)
        return misfit, tuple(map(ProtocolStep, bounds, latencies))

    def best_bound(bounds: Sequence[int]) -> int:
        # A jump below the largest size alone could as well be a change of slope.
        return min(sorted(times_us)[:-2], key=lambda bound: fit([*bounds, bound])[0])

    ping([*_LADDER_BYTES[::3], _LADDER_BYTES[-1]] if quick else _LADDER_BYTES)
    bounds: list[int] = []
    for _ in range(_MOST_STEPS):
        bound = best_bound(bounds)
        misfit, steps = fit([*bounds, bound])
        if steps[-1].extra_latencies < _STEP_LATENCIES or misfit > fit(bounds)[0] * 0.6:
            break
        ping([2 * bound, 4 * bound])
        bounds.append(best_bound(bounds))
    return tuple(s for s in fit(sorted(bounds))[1] if s.extra_latencies >= _STEP_LATENCIES)


def _acknowledged_above_bytes(
    traffic: Traffic, pair: Pair, link: Link, steps: Sequence[ProtocolStep]
) -> int | None:
    """Find the size above which a send waits for its receipt, if there is one.

    A burst lasts until its sender is done too, so it shows the receipt that a ping hides.
    """

    def burst_latencies(size_bytes: int, plausible: float) -> float:
        """Time a burst in latencies. Noise only adds, so try again if it is implausibly slow."""
        wire_us = size_bytes / link.bandwidth_bytes_per_us
        best = math.inf
        for _ in range(_MOST_TRIES):
            best = min(best, (traffic.burst_us([pair], size_bytes) - wire_us) / link.latency_us)
            if best < plausible:
                break
        return best

    tiny = burst_latencies(_TINY_BYTES, plausible=1.2)

    def waits(size_bytes: int) -> bool:
        unaided = tiny + sum(s.extra_latencies for s in steps if size_bytes > s.above_bytes)
        return burst_latencies(size_bytes, plausible=unaided + 1.2) > unaided + _STEP_LATENCIES

    if not waits(_RECEIPT_BYTES[-1]):
        return None
    first = bisect_left(_RECEIPT_BYTES, True, 1, len(_RECEIPT_BYTES) - 1, key=waits)
    return _RECEIPT_BYTES[first - 1]
