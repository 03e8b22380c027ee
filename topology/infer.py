"""Switches and groups from measured latencies alone.

A few nodes time their way to all others, and the gaps in those times give the levels. Then one
node of each group, and one of each switch, finds its neighbours. A slow node looks far from
everyone, so nodes that stand alone are placed last, by which switch is nearest to them.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import pairwise
from statistics import median, quantiles

from topology.layout import layout_of, nodes_of
from topology.model import Level, Node, Topology
from topology.units import format_time

Pair = tuple[int, int]
Ping = Callable[[Sequence[Pair]], list[float]]

# Each pair holds the ratio for the quietest network, then that for the noisiest.
_LEVEL_RATIOS = (1.07, 1.25)  # between the typical latencies of two levels
_GAP_RATIOS = (1.02, 1.12)  # between the slowest pair of one level and the fastest of the next
_AGREEMENT_RATIO = 1.08
_MOST_TRIES = 5
_DOUBTED_PAIRS = 4
_STRAY_SHARE = 0.0005

_LANDMARKS = 8
_MOST_LONERS = 8  # more lone nodes than this have their own switches, and are not slow
_MOST_SUSPECTS = 3
_HIDES_A_LEVEL = 0.07  # a spread this wide may be two levels that are 10% apart
_STANDS_OUT_RATIO = 1.01
_DELAY_PENALTY = 0.01  # of two places that fit alike, prefers the one that needs no slow node


class Survey:
    """The latencies between nodes. Each pair is timed when it is first asked for."""

    def __init__(self, ping_us: Ping) -> None:
        self._ping_us = ping_us
        self.latencies_us: dict[Pair, float] = {}
        self._disagreements: list[float] = []  # between each pair's two best times, as a share

    @property
    def level_ratio(self) -> float:
        """The ratio by which two levels must differ to stand out from this survey's noise."""
        return self._beyond_noise(5, *_LEVEL_RATIOS)

    @property
    def gap_ratio(self) -> float:
        return self._beyond_noise(2.5, *_GAP_RATIOS)

    def _beyond_noise(self, multiple: float, least: float, most: float) -> float:
        return min(max(1 + multiple * median(self._disagreements), least), most)

    def measure(self, pairs: Iterable[Pair]) -> None:
        """Time the new pairs, each until its two best times agree: noise only adds time."""
        wanted = ((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
        tries: dict[Pair, list[float]] = {p: [] for p in wanted if p not in self.latencies_us}
        for _ in range(_MOST_TRIES):
            if unsure := [pair for pair, times in tries.items() if not _is_settled(times)]:
                for pair, time_us in zip(unsure, self._ping_us(unsure), strict=True):
                    tries[pair] = sorted([*tries[pair], time_us])
        self.latencies_us |= {pair: times[0] for pair, times in tries.items()}
        self._disagreements += [times[1] / times[0] - 1 for times in tries.values()]

    def row_us(self, node: int, others: Sequence[int]) -> list[float]:
        self.measure((node, other) for other in others)
        return [self.latencies_us[min(node, other), max(node, other)] for other in others]

    def worst(self, left_out: Sequence[int]) -> tuple[float, Pair]:
        """Return the slowest time and its pair. Time the slowest few again, in case of noise."""
        times_us = self.without(left_out)
        doubted = nlargest(_DOUBTED_PAIRS, times_us, key=times_us.__getitem__) * 2
        for pair, time_us in zip(doubted, self._ping_us(doubted), strict=True):
            self.latencies_us[pair] = times_us[pair] = min(times_us[pair], time_us)
        return max((time_us, pair) for pair, time_us in times_us.items())

    def without(self, nodes: Sequence[int]) -> dict[Pair, float]:
        left_out = set(nodes)
        return {pair: t for pair, t in self.latencies_us.items() if left_out.isdisjoint(pair)}


def _level_cuts_us(survey: Survey, left_out: Sequence[int], fewest_far: int) -> list[float]:
    """Return the latencies that separate the levels: at most two, in rising order.

    They lie in the clearest gaps between the times. A gap counts only with `fewest_far` pairs
    above it, and a few strays inside do not close it.
    """
    ordered = sorted(survey.without(left_out).values())
    gap_ratio, level_ratio = survey.gap_ratio, survey.level_ratio
    reach = 1 + int(len(ordered) * _STRAY_SHARE)
    gaps: list[int] = []
    for low in range(len(ordered) - reach - max(reach, fewest_far) + 1):
        if ordered[low + reach] >= ordered[low] * gap_ratio:
            above = range(low + 1, low + reach + 1)
            gaps.append(max(above, key=lambda high: ordered[high] / ordered[high - 1]))
    gaps = sorted(set(gaps))
    while gaps:
        typical = [median(ordered[a:b]) for a, b in pairwise([0, *gaps, len(ordered)])]
        ratio, weakest = min((b / a, i) for i, (a, b) in enumerate(pairwise(typical)))
        if ratio >= level_ratio and len(gaps) <= 2:
            break
        del gaps[weakest]
    return [math.sqrt(ordered[gap - 1] * ordered[gap]) for gap in gaps]


def _is_settled(times_us: Sequence[float]) -> bool:
    return len(times_us) > 1 and times_us[1] <= times_us[0] * _AGREEMENT_RATIO


def infer_topology(names: Sequence[str], ping_us: Ping) -> Topology:
    """Infer a topology from latencies. `ping_us` times pairs of indices into `names`."""
    if len(names) < 3:
        return Topology(nodes_of([[names]]), notes=("Too few nodes to tell switches apart.",))
    survey = Survey(ping_us)
    everyone = range(len(names))
    landmarks = random.Random(0).sample(everyone, min(_LANDMARKS, len(names)))
    survey.measure((landmark, node) for node in everyone for landmark in landmarks)
    suspects = _slow_nodes(survey, most=min(_MOST_SUSPECTS, max(1, len(names) - 4)))
    healthy = [node for node in everyone if node not in suspects]
    cuts_us = _level_cuts_us(survey, suspects, fewest_far=len(landmarks) - 2)
    groups = _cluster(survey, healthy, cuts_us[1]) if len(cuts_us) == 2 else [healthy]
    switches = [
        (group, members)
        for group, nodes in enumerate(groups)
        for members in (_cluster(survey, nodes, cuts_us[0]) if cuts_us else [nodes])
    ]
    placed = {
        node: Node(names[node], group, switch)
        for switch, (group, members) in enumerate(switches)
        for node in members
    }
    loners = [members[0] for _, members in switches if len(members) == 1]
    slow_notes = []
    for node in (loners if len(loners) <= _MOST_LONERS else []) + suspects[::-1]:
        placed[node], delay_us = _best_place(survey, placed, node, names[node], suspects)
        if delay_us:
            slow_notes.append(
                f"{names[node]} answers {format_time(delay_us)} later than its peers: "
                "it is slow, or alone on a farther switch."
            )
        elif node in suspects:
            suspects.remove(node)
    topology = Topology(nodes_of(layout_of(placed[node] for node in everyone), names))
    return replace(topology, notes=(_describe(topology, survey, suspects), *slow_notes))


def _slow_nodes(survey: Survey, most: int) -> list[int]:
    """Find the nodes with several latencies above the worst among all other nodes.

    In a healthy tree every node has the same worst latency.
    """
    slow: list[int] = []
    while len(slow) < most:
        _, ends = survey.worst(slow)
        others_worst_us, node = min((survey.worst([*slow, end])[0], end) for end in ends)
        times_us = survey.without(slow).values()
        if sum(time_us > others_worst_us * _STANDS_OUT_RATIO for time_us in times_us) < 2:
            break
        slow.append(node)
    return slow


def _cluster(survey: Survey, nodes: list[int], cut_us: float) -> list[list[int]]:
    """Split the nodes into sets whose members are nearer to each other than the cut."""
    parts = []
    while nodes:
        first, *rest = nodes
        row = zip(survey.row_us(first, rest), rest, strict=True)
        near = [node for time_us, node in sorted(row) if time_us < cut_us]
        rest = sorted({*rest} - {*near})
        if near:  # a second opinion, in case the first node is slow
            row = zip(survey.row_us(near[0], rest), rest, strict=True)
            near += [node for time_us, node in row if time_us < cut_us]
        parts.append([first, *near])
        nodes = sorted({*rest} - {*near})
    return parts


def _best_place(
    survey: Survey, placed: Mapping[int, Node], node: int, name: str, suspects: list[int]
) -> tuple[Node, float]:
    """Return the place that best explains a node's latencies, and the node's own delay or 0."""
    others = {index: other for index, other in placed.items() if index not in (node, *suspects)}
    by_level = defaultdict(list)
    for (a, b), time_us in survey.without([node, *suspects]).items():
        by_level[others[a].level_to(others[b])].append(time_us)
    typical_us = {level: median(times) for level, times in by_level.items()}
    if node in placed and any(placed[node].level_to(o) not in typical_us for o in others.values()):
        return placed[node], 0.0  # it alone shows that level, so there is nothing to compare with

    by_switch = defaultdict(list)
    for other, time_us in zip(others.values(), survey.row_us(node, [*others]), strict=True):
        by_switch[other.group, other.switch].append(time_us)
    seen = {Node("", *at): (median(times), len(times)) for at, times in by_switch.items()}
    groups = sorted({other.group for other in placed.values()})
    new_switch = max(other.switch for other in placed.values()) + 1
    places = [replace(switch, name=name) for switch in seen]
    places += [Node(name, group, new_switch) for group in [*groups, groups[-1] + 1]]
    fits = {
        place: _fit_delay([(typical_us[place.level_to(s)], *seen[s]) for s in seen])
        for place in places
        if all(place.level_to(switch) in typical_us for switch in seen)
    }
    best = min(fits, key=fits.__getitem__)
    delay_us = fits[best][1]
    if delay_us < typical_us[min(typical_us)] * (survey.level_ratio - 1):
        return best, 0.0
    if best.switch == new_switch and Level.GLOBAL not in typical_us:
        # Equally far from every switch, and farther than they are from each other.
        is_far = delay_us >= typical_us[Level.GROUP] * (survey.level_ratio - 1)
        return (places[-1] if is_far else best), 0.0
    return best, delay_us


def _fit_delay(rows: Sequence[tuple[float, float, int]]) -> tuple[float, float]:
    """Fit `seen = expected + delay` over the switches. Return the relative misfit and the delay."""
    weighted = [(seen - expected, count / seen**2) for expected, seen, count in rows]
    delay_us = max(0.0, sum(late * w for late, w in weighted) / sum(w for _, w in weighted))
    misfit = sum((late - delay_us) ** 2 * w for late, w in weighted)
    return misfit + _DELAY_PENALTY * (delay_us / min(seen for _, seen, _ in rows)) ** 2, delay_us


def _describe(topology: Topology, survey: Survey, suspects: Sequence[int]) -> str:
    count = len(topology.nodes)
    timed = f"{len(survey.latencies_us):,} of {count * (count - 1) // 2:,} pairs of nodes"
    spread = _widest_spread(topology, survey.without(suspects))
    doubt = (
        f" Like pairs differ by {spread:.0%}, so it cannot tell levels that close apart; measure "
        "on idle nodes, or give --topology."
        if spread >= _HIDES_A_LEVEL
        else ""
    )
    if topology.switch_count == 1:
        verdict = "may not be flat, but" if doubt else "is flat:"
        return f"The network {verdict} the latencies of {timed} show no levels.{doubt}"
    return f"Switches and groups are inferred from the latencies of {timed}.{doubt}"


def _widest_spread(topology: Topology, latencies_us: Mapping[Pair, float]) -> float:
    """Return the largest relative spread of latencies within one level, without outliers."""
    by_level = defaultdict(list)
    for (a, b), time_us in latencies_us.items():
        by_level[topology.nodes[a].level_to(topology.nodes[b])].append(time_us)
    cuts = (quantiles(times, n=50, method="inclusive") for times in by_level.values() if times[1:])
    return max((each[-1] / each[0] - 1 for each in cuts), default=0.0)
