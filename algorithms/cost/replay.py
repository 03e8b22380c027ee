"""Replays a schedule message by message, in the order of time."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count

from algorithms.cost.fabric import Fabric
from algorithms.schedules.steps import Manner, Schedule, Wait
from topology.model import Level

# A long message enters shared links in slices, so that those sent at one time share them fairly.
_SLICE_BYTES = 16_384
_MOST_SLICES = 4


@dataclass(frozen=True, slots=True)
class _Route:
    latency_us: float
    overhead_us: float
    between_nodes: bool
    first_link: int
    first_us_per_byte: float
    later_links: tuple[tuple[int, float], ...]  # each with its microseconds per byte


@dataclass(slots=True)
class _Transfer:
    source: int
    target: int
    size_bytes: int
    route: _Route
    handshake_latencies: float
    acknowledged: bool
    sent_us: float | None = None
    expected_us: float | None = None  # when its receive was posted
    arrived_us: float | None = None
    released_us: float | None = None  # when its sender may go on
    earliest_us: float = 0.0  # when it can have left, beside its sender's other long messages


_Turn = tuple[list[_Transfer], list[_Transfer], Manner]  # one rank's sends and receives of a round
_Action = Callable[[_Transfer, float], object]


class Replay:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.route = cache(self._find_route)

    def time_us(self, schedule: Schedule) -> float:
        return _Run(self, schedule).finish_us()

    def _find_route(self, source: int, target: int) -> _Route:
        fabric = self.fabric
        level, links = fabric.path(source, target)
        (first, *later) = ((link, float(fabric.us_per_byte[link])) for link in links)
        costs = float(fabric.latency_us[level]), float(fabric.overhead_us[level])
        return _Route(*costs, level > Level.NODE, *first, tuple(later))


class _Run:
    """Replays one schedule. Each rank is a generator that pauses until a time it needs is known."""

    def __init__(self, replay: Replay, schedule: Schedule) -> None:
        self._route = replay.route
        self._fabric = replay.fabric
        self._free_at_us = [0.0] * len(replay.fabric.us_per_byte)
        self._events: list[tuple[float, int, _Action, _Transfer]] = []
        self._order = count()
        self._finished_us: dict[int, float] = {}
        self._ranks = {r: self._rank(r, turns) for r, turns in self._programs(schedule).items()}

    def finish_us(self) -> float:
        for rank in self._ranks.values():
            next(rank, None)
        while self._events:
            now_us, _, action, transfer = heapq.heappop(self._events)
            action(transfer, now_us)
        return max((self._finished_us[rank] for rank in self._ranks), default=0.0)

    def _programs(self, schedule: Schedule) -> dict[int, list[_Turn]]:
        programs: dict[int, list[_Turn]] = defaultdict(list)
        protocol = cache(self._fabric.protocol)
        for messages, manner in (batch for step in schedule for batch in step.batches()):
            turns: dict[int, _Turn] = {}
            expected_us = 0.0 if manner.receives is Wait.DETACHED else None
            for source, target, _, size_bytes in messages:
                route = self._route(source, target)
                steps, receipt = protocol(size_bytes) if route.between_nodes else (0.0, False)
                transfer = _Transfer(
                    source, target, size_bytes, route, steps, receipt, None, expected_us
                )
                turns.setdefault(source, ([], [], manner))[0].append(transfer)
                turns.setdefault(target, ([], [], manner))[1].append(transfer)
            for rank, turn in turns.items():
                programs[rank].append(turn)
        return programs

    def _rank(self, rank: int, turns: list[_Turn]) -> Iterator[None]:
        now_us = 0.0
        detached: list[_Transfer] = []
        reduce_us_per_byte = 1 / self._fabric.network.reduce_bytes_per_us
        for sends, receives, manner in turns:
            if manner.receives is Wait.TOGETHER:
                for transfer in receives:
                    self._expect(transfer, now_us)
            if manner.sends is not Wait.IN_TURN and len(sends) > 1:
                _interleave(sends, now_us)
            for transfer in sends:
                self._send(transfer, now_us)
                now_us += transfer.route.overhead_us
                if manner.sends is Wait.IN_TURN:
                    while transfer.released_us is None:
                        yield
                    now_us = max(now_us, transfer.released_us)
            work_us = 0.0
            for transfer in receives:
                if manner.receives is Wait.IN_TURN:
                    self._expect(transfer, now_us)
                while transfer.arrived_us is None:
                    yield
                now_us = max(now_us + transfer.route.overhead_us, transfer.arrived_us)
                if manner.reduces and manner.receives is Wait.TOGETHER:
                    work_us += transfer.size_bytes * reduce_us_per_byte
                elif manner.reduces:
                    now_us += transfer.size_bytes * reduce_us_per_byte
            if manner.sends is Wait.DETACHED:
                detached += sends
            else:
                for transfer in sends:
                    while transfer.released_us is None:
                        yield
                    now_us = max(now_us, transfer.released_us)
            now_us += work_us
        for transfer in detached:
            while transfer.released_us is None:
                yield
            now_us = max(now_us, transfer.released_us)
        self._finished_us[rank] = now_us

    def _at(self, time_us: float, action: _Action, transfer: _Transfer) -> None:
        heapq.heappush(self._events, (time_us, next(self._order), action, transfer))

    def _send(self, transfer: _Transfer, now_us: float) -> None:
        transfer.sent_us = now_us
        if transfer.handshake_latencies:
            self._shake_hands(transfer)
            return
        if not transfer.acknowledged:
            transfer.released_us = now_us
        self._at(now_us, self._leave, transfer)

    def _expect(self, transfer: _Transfer, now_us: float) -> None:
        transfer.expected_us = now_us
        if transfer.handshake_latencies:
            self._shake_hands(transfer)

    def _shake_hands(self, transfer: _Transfer) -> None:
        if transfer.sent_us is not None and transfer.expected_us is not None:
            latency_us = transfer.route.latency_us
            asked_us = max(transfer.sent_us, transfer.expected_us - latency_us)
            leaves_us = asked_us + transfer.handshake_latencies * latency_us
            self._at(leaves_us, self._leave, transfer)

    def _leave(self, transfer: _Transfer, now_us: float) -> None:
        """Queue on the sender's own link, which takes messages whole and in order."""
        route = transfer.route
        start_us = max(now_us, self._free_at_us[route.first_link])
        busy_us = transfer.size_bytes * route.first_us_per_byte
        self._free_at_us[route.first_link] = start_us + busy_us
        slices = _slices(transfer)
        if slices == 1 and start_us == now_us:
            self._cross_last(transfer, now_us)
            return
        for index in range(slices):
            action = self._cross_last if index == slices - 1 else self._cross
            self._at(start_us + busy_us * index / slices, action, transfer)

    def _cross(self, transfer: _Transfer, now_us: float) -> float:
        """Queue one slice on the rest of the path. It is through when the slowest link is."""
        free_at_us, size_bytes = self._free_at_us, transfer.size_bytes / _slices(transfer)
        through_us = now_us + size_bytes * transfer.route.first_us_per_byte
        for link, us_per_byte in transfer.route.later_links:
            start_us = free_at_us[link] if free_at_us[link] > now_us else now_us
            free_at_us[link] = end_us = start_us + size_bytes * us_per_byte
            if end_us > through_us:
                through_us = end_us
        return through_us

    def _cross_last(self, transfer: _Transfer, now_us: float) -> None:
        through_us = max(self._cross(transfer, now_us), transfer.earliest_us)
        transfer.arrived_us = through_us + transfer.route.latency_us
        if transfer.acknowledged:
            self._at(transfer.arrived_us, self._acknowledge, transfer)
        elif transfer.handshake_latencies:
            transfer.released_us = transfer.arrived_us
            next(self._ranks[transfer.source], None)
        next(self._ranks[transfer.target], None)

    def _acknowledge(self, transfer: _Transfer, now_us: float) -> None:
        """Send the receipt, which waits behind whatever is queued on the way back."""
        back = self._route(transfer.target, transfer.source)
        queues_us = [self._free_at_us[link] for link, _ in back.later_links]
        through_us = max(now_us, self._free_at_us[back.first_link], *queues_us)
        transfer.released_us = through_us + back.latency_us
        next(self._ranks[transfer.source], None)


def _interleave(sends: list[_Transfer], now_us: float) -> None:
    """Share a sender's link among its messages with a handshake, which are all fetched at once."""
    long = [transfer for transfer in sends if transfer.handshake_latencies]
    for transfer in long:
        route = transfer.route
        sent_bytes = sum(min(other.size_bytes, transfer.size_bytes) for other in long)
        handshake_us = transfer.handshake_latencies * route.latency_us
        transfer.earliest_us = now_us + handshake_us + sent_bytes * route.first_us_per_byte


def _slices(transfer: _Transfer) -> int:
    slices = transfer.size_bytes // _SLICE_BYTES
    return _MOST_SLICES if slices > _MOST_SLICES else slices or 1
