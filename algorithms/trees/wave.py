"""topology_wave: switch after switch, each rank joins the sender that reaches it soonest."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from algorithms.mpich.terms import INT_MAX
from algorithms.trees.hierarchy import Group, Place
from algorithms.trees.key import WaveLatencies
from algorithms.trees.tree import Edge
from topology.errors import TunerError

_NEVER = 2**60


class _Senders:
    """One switch's reached ranks as (time when free, rank), with the earliest first.

    Not heapq: MPICH's tree depends on where its own heap leaves equal times.
    """

    def __init__(self) -> None:
        self.heap: list[tuple[int, int]] = []

    def add(self, time: int, rank: int) -> None:
        heap, slot = self.heap, len(self.heap)
        heap.append((time, rank))
        while slot and time < heap[above := (slot - 1) // 2][0]:
            heap[slot], heap[above] = heap[above], heap[slot]
            slot = above

    def take_first(self, busy_for: int) -> int:
        heap, slot = self.heap, 0
        time, rank = heap[0] = heap[0][0] + busy_for, heap[0][1]
        while (below := 2 * slot + 1) < len(heap):
            if below + 1 < len(heap) and heap[below + 1][0] < heap[below][0]:
                below += 1
            if heap[below][0] >= time:
                break
            heap[slot], heap[below] = heap[below], heap[slot]
            slot = below
        return rank


class _Wave:
    def __init__(self, places: Sequence[Place], latencies: WaveLatencies, switches: int) -> None:
        self.places = places
        self.latencies = latencies
        self.senders: list[_Senders] = []
        # Of each switch's first sender: when it is free, and where MPICH believes it to be.
        self.free_at = np.full(switches, _NEVER)
        self.group = np.zeros(switches, dtype=np.int64)
        self.switch = np.zeros(switches, dtype=np.int64)

    def cover(self, ranks: Sequence[int]) -> Iterator[Edge]:
        """Reach the ranks of one more switch. The first rank of the first switch is the root."""
        own = len(self.senders)
        self.senders.append(_Senders())
        if own == 0:
            self.senders[0].add(0, ranks[0])
            self._update(0, {})
            ranks = ranks[1:]
        # Ranks at one place tie, and the lowest wins. Only leaders' switches have several places.
        waiting: dict[Place, deque[int]] = {}
        for rank in sorted(ranks):
            waiting.setdefault(self.places[rank], deque()).append(rank)
        arrivals = {place: self._arrivals_at(place) for place in waiting}
        while waiting:
            time, child, source = min(
                (row.item(best := int(row.argmin())), waiting[place][0], best)
                for place, row in arrivals.items()
            )
            time += 2 * self.latencies.overhead
            if time >= INT_MAX:
                raise TunerError(
                    "these wave latencies overflow MPICH's 32-bit arrival times; "
                    "divide all four by one factor"
                )
            yield self.senders[source].take_first(self.latencies.overhead), child
            self.senders[own].add(time, child)
            place = self.places[child]
            waiting[place].popleft()
            if not waiting[place]:
                del waiting[place], arrivals[place]
            for changed in {source, own}:
                self._update(changed, arrivals)

    def _arrivals_at(self, place: Place) -> NDArray[np.int64]:
        """When each switch's first sender could reach a rank at this place."""
        known = slice(len(self.senders))
        _, diff_groups, diff_switches, same_switches = self.latencies
        in_group = np.where(self.switch[known] == place[1], same_switches, diff_switches)
        latency = np.where(self.group[known] == place[0], in_group, diff_groups)
        arrivals: NDArray[np.int64] = self.free_at[known] + latency
        return arrivals

    def _update(self, index: int, arrivals: dict[Place, NDArray[np.int64]]) -> None:
        """Bring everything up to date with one switch's first sender."""
        time, rank = self.senders[index].heap[0]
        group, switch = self.places[rank]
        self.free_at[index], self.group[index], self.switch[index] = time, group, switch
        _, diff_groups, diff_switches, same_switches = self.latencies
        for (to_group, to_switch), row in arrivals.items():
            in_group = same_switches if to_switch == switch else diff_switches
            row[index] = time + (in_group if to_group == group else diff_groups)


def wave_edges(
    groups: Sequence[Group], places: Sequence[Place], latencies: WaveLatencies
) -> Iterator[Edge]:
    """`places` is where MPICH looks each rank's latencies up, which need not be where it is."""
    wave = _Wave(places, latencies, sum(len(group.switches) for group in groups))
    for group in groups:
        # Every group starts at the index that the root's switch has in the root's group.
        start = groups[0].leading % len(group.switches)
        for ranks in group.switches[start:] + group.switches[:start]:
            yield from wave.cover(ranks)
