"""Builds topology_wave. Switch after switch, each rank joins the sender that reaches it soonest."""

import heapq
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from algorithms.mpich.terms import INT_MAX
from algorithms.trees.hierarchy import Group, Place
from algorithms.trees.tree import Edge
from topology.errors import TunerError

_Ints = NDArray[np.int64]
_Places = Place | tuple[_Ints, _Ints]  # groups and switches
_NEVER = 2**60


class WaveLatencies(NamedTuple):
    """A wave's latencies, in the order of WAVE_DEFAULTS. Only their ratios count."""

    overhead: int
    diff_groups: int
    diff_switches: int
    same_switches: int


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
        # Of each covered switch's first sender: when it is free, and where MPICH believes it to be.
        self.free_at, self.group, self.switch = np.zeros((3, switches), dtype=np.int64)

    def cover(self, ranks: Sequence[int]) -> Iterator[Edge]:
        """Reach the ranks of one more switch. The first rank of the first switch is the root."""
        own = len(self.senders)
        self.senders.append(_Senders())
        if own == 0:
            self.senders[0].add(0, ranks[0])
            ranks = ranks[1:]
        waiting = sorted(ranks)
        places = list(dict.fromkeys(self.places[rank] for rank in waiting))
        # Only in a tree of node leaders can MPICH believe one switch's ranks to be apart.
        if len(places) > 1:
            yield from self._cover_scattered(waiting, places)
        elif places:
            yield from self._cover_in_order(waiting, places[0])
        self._note(own)

    def _cover_in_order(self, waiting: list[int], place: Place) -> Iterator[Edge]:
        """Reach ranks that are all in one place, lowest first. The earliest switch wins a tie."""
        own, heap = len(self.senders) - 1, self.senders[-1].heap
        outside = [
            *zip(self._arrivals([place])[0].tolist(), range(own), strict=True),
            (_NEVER, own),
        ]
        heapq.heapify(outside)
        latency_from = cache(lambda other: int(self._latencies(other, place)))
        for child in waiting:
            time, source = outside[0]
            if heap and (inside := heap[0][0] + latency_from(self.places[heap[0][1]])) < time:
                yield self._send(own, child, inside), child
            else:
                yield self._send(source, child, time), child
                free_at, other = self._note(source)
                heapq.heapreplace(outside, (free_at + latency_from(other), source))

    def _cover_scattered(self, waiting: list[int], places: list[Place]) -> Iterator[Edge]:
        """Reach ranks in several places: first the one reached soonest, and the lowest in a tie."""
        own = len(self.senders) - 1
        rows = [places.index(self.places[rank]) for rank in waiting]
        arrivals = np.full((len(waiting), own + 1), _NEVER)
        arrivals[:, :own] = self._arrivals(places)[rows]
        groups, switches = np.array(places)[rows].T
        penalty = np.zeros(len(waiting), dtype=np.int64)  # for those reached already
        latencies_from = cache(lambda other: self._latencies(other, (groups, switches)))
        changed = {own} if self.senders[own].heap else set()
        for _ in waiting:
            for index in changed:
                free_at, other = self._note(index)
                arrivals[:, index] = latencies_from(other) + penalty + free_at
            row, source = divmod(int(arrivals.argmin()), own + 1)
            yield self._send(source, waiting[row], arrivals.item(row, source)), waiting[row]
            arrivals[row] = penalty[row] = _NEVER
            changed = {source, own}
        for index in changed:
            self._note(index)

    def _send(self, source: int, child: int, time: int) -> int:
        """Send from a switch's first sender to a rank of the latest switch. Return the sender."""
        time += 2 * self.latencies.overhead
        if time >= INT_MAX:
            raise TunerError(
                "these wave latencies overflow MPICH's 32-bit arrival times; "
                "divide all four by one factor"
            )
        sender = self.senders[source].take_first(self.latencies.overhead)
        self.senders[-1].add(time, child)
        return sender

    def _arrivals(self, places: list[Place]) -> _Ints:
        """Return when each covered switch's first sender could reach a rank in each place."""
        covered = slice(len(self.senders) - 1)
        groups, switches = np.array(places).T[:, :, np.newaxis]
        latencies = self._latencies((self.group[covered], self.switch[covered]), (groups, switches))
        return self.free_at[covered] + latencies

    def _latencies(self, sources: _Places, targets: _Places) -> _Ints:
        (group, switch), (to_group, to_switch) = sources, targets
        _, diff_groups, diff_switches, same_switches = self.latencies
        in_group = np.where(switch == to_switch, same_switches, diff_switches)
        return np.where(group == to_group, in_group, diff_groups)

    def _note(self, index: int) -> tuple[int, Place]:
        """Record and return when a switch's first sender is free, and where it is."""
        time, rank = self.senders[index].heap[0]
        self.free_at[index] = time
        self.group[index], self.switch[index] = place = self.places[rank]
        return time, place


def wave_edges(
    groups: Sequence[Group], places: Sequence[Place], latencies: WaveLatencies
) -> Iterator[Edge]:
    """Yield the wave's edges. `places` is where MPICH believes each rank to be, maybe wrongly."""
    wave = _Wave(places, latencies, sum(len(group.switches) for group in groups))
    for group in groups:
        # Every group starts at the index that the root's switch has in the root's group.
        start = groups[0].leading % len(group.switches)
        for ranks in group.switches[start:] + group.switches[:start]:
            yield from wave.cover(ranks)
