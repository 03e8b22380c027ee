"""Estimates a schedule too long to replay: all ranks at once, round by round.

Messages compete only with those of their own round, in the order in which their senders post
them. That depends on no size, so it is worked out once. Pipelines and rings are extended from
their steady state, and rotations from some of their rounds. One node stands for all where each
does the same inside.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from algorithms.cost.fabric import Fabric, Floats
from algorithms.schedules.steps import (
    Ints,
    Manner,
    Pattern,
    Pipeline,
    RankGroup,
    Ring,
    Rotation,
    Round,
    Schedule,
    Step,
    Sweep,
    Wait,
)
from topology.model import Level

_Sizes = int | Ints
# Routes take about 80 bytes for each message, so only so many are kept.
_KEPT_ROUND_MESSAGES = 5_000_000
_KEPT_TREE_EDGES = 2_000_000
_SAMPLED_DISTANCES = 64  # a rotation is estimated from this many of its distances
_DENSE_SLOTS = 16  # for each message; up to here, counting in every slot is quicker than sorting


@dataclass(frozen=True)
class _Traffic:
    """One round's messages on the fabric. Each sender's are adjacent, in its order."""

    order: Ints  # where each stood in the pattern
    sources: Ints
    targets: Ints
    latency_us: Floats
    far_latency_us: Floats  # 0 within a node, where there are no protocol steps
    overhead_us: Floats
    first: Ints  # the index of its sender's first message
    posted_us: Floats  # after its sender entered the round
    alone_us_per_byte: Floats
    queued_us_per_byte: Floats  # behind all that are posted no later
    abreast_us_per_byte: Floats  # beside those posted in the same turn
    interleaved_us_per_byte: Floats  # beside its sender's others, if all have a handshake


@dataclass(frozen=True)
class _TreeTraffic:
    edges: _Traffic
    rounds: tuple[tuple[slice, Ints, Ints], ...]  # each one's edges, sources and targets
    by_receiver: Ints  # the edges in the order in which they are received
    last_received: Ints  # in that order, the place of the same receiver's last edge
    ranks: Ints
    busiest_us_per_byte: float


class Estimate:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._rounds: dict[tuple[RankGroup, bytes], _Traffic] = {}
        self._digests: WeakKeyDictionary[Pattern, bytes] = WeakKeyDictionary()
        self._room = _KEPT_ROUND_MESSAGES
        self._tree_router = cache(self._new_tree_router)
        self._ring_traffic = lru_cache(maxsize=16)(self._route_ring)
        self._ring_us = lru_cache(maxsize=1)(self._time_ring)  # each segment repeats the same ring

    def time_us(self, schedule: Schedule) -> float:
        clocks_us = np.zeros(self._fabric.ranks)
        end_us = 0.0
        for index, step in enumerate(schedule):
            if self._is_within_nodes(step.comm) and len(step.comm.firsts) > 1:
                is_final = all(self._is_within_nodes(later.comm) for later in schedule[index:])
                end_us = max(end_us, self._in_every_node(step, clocks_us, is_final))
            else:
                end_us = max(end_us, self._step(step, clocks_us))
        return float(max(end_us, clocks_us.max()))

    def _step(self, step: Step, clocks_us: Floats) -> float:
        """Move the clocks on. Return when the last send is released, if that may be later."""
        if isinstance(step, Pipeline):
            return self._pipeline(step, clocks_us)
        if isinstance(step, Round):
            self._round(step, clocks_us)
        elif isinstance(step, Rotation):
            self._rotation(step, clocks_us)
        else:
            ranks = self._ring_traffic(step.comm).sources
            clocks_us[ranks] = clocks_us[ranks].max() + self._ring_us(step)
        return 0.0

    def _is_within_nodes(self, comm: RankGroup) -> bool:
        ppn, firsts = self._fabric.ppn, comm.firsts
        return (comm.size, comm.stride, firsts.step, firsts.start % ppn) == (ppn, 1, ppn, 0)

    def _in_every_node(self, step: Step, clocks_us: Floats, is_final: bool) -> float:
        """Step one node for all, if they start alike or if only the last to finish matters."""
        ppn, firsts = step.comm.size, step.comm.firsts
        by_node_us = clocks_us[firsts[0] : firsts[-1] + ppn].reshape(-1, ppn)
        if not is_final and (by_node_us != by_node_us[0]).any():
            return self._step(step, clocks_us)
        latest_us = by_node_us.max(axis=0) if is_final else by_node_us[0].copy()
        end_us = self._step(replace(step, comm=replace(step.comm, firsts=range(1))), latest_us)
        by_node_us[:] = latest_us
        return end_us

    def _journeys(
        self, traffic: _Traffic, sizes: _Sizes, manner: Manner
    ) -> tuple[Floats, Floats, Floats]:
        """Return each message's arrival and release after its sender's entry, and its handshake."""
        handshake_us = traffic.far_latency_us * sum(
            step.extra_latencies * (sizes > step.above_bytes)
            for step in self._fabric.network.protocol_steps
        )
        receipt_us = traffic.far_latency_us * (sizes > self._fabric.acknowledged_above_bytes)
        waits = handshake_us + receipt_us > 0
        flight_us = handshake_us + traffic.latency_us + traffic.alone_us_per_byte * sizes
        usual_bytes = sizes if isinstance(sizes, int) else sizes.mean()
        queued_us_per_byte = traffic.queued_us_per_byte
        if manner.sends is not Wait.IN_TURN and handshake_us.any():
            shared_us_per_byte = (handshake_us > 0) * traffic.interleaved_us_per_byte
            queued_us_per_byte = np.maximum(queued_us_per_byte, shared_us_per_byte)
        arrive_us = flight_us + np.maximum(traffic.posted_us, queued_us_per_byte * usual_bytes)
        if manner.sends is Wait.IN_TURN:
            flight_us += traffic.abreast_us_per_byte * usual_bytes
            held_us = np.where(waits, flight_us + receipt_us, traffic.overhead_us)
            before_us = held_us.cumsum() - held_us
            arrive_us = np.maximum(arrive_us, before_us - before_us[traffic.first] + flight_us)
        release_us = np.where(
            waits, arrive_us + receipt_us, traffic.posted_us + traffic.overhead_us
        )
        return arrive_us, release_us, handshake_us

    def _work_us(self, traffic: _Traffic, sizes: _Sizes, manner: Manner) -> Floats:
        reduce_us = manner.reduces * sizes / self._fabric.network.reduce_bytes_per_us
        return np.broadcast_to(reduce_us, traffic.sources.shape)

    def _round(self, step: Round, clocks_us: Floats) -> None:
        traffic = self._round_traffic(step.comm, step.pattern)
        sizes: _Sizes = step.split.total_bytes
        if step.split.blocks > 1:
            sizes = step.comm.for_each(step.spans()[1])[traffic.order]
        arrive_us, release_us, handshake_us = self._journeys(traffic, sizes, step.manner)
        start_us = clocks_us[traffic.sources]
        expected_us = clocks_us[traffic.targets] - traffic.latency_us
        start_us = np.where(handshake_us > 0, np.maximum(start_us, expected_us), start_us)
        if step.skips_empty:
            start_us = np.where(sizes > 0, start_us, -np.inf)
        np.maximum.at(clocks_us, traffic.sources, start_us + release_us)
        np.add.at(clocks_us, traffic.targets, traffic.overhead_us)
        np.maximum.at(clocks_us, traffic.targets, start_us + arrive_us)
        if step.manner.reduces:
            np.add.at(clocks_us, traffic.targets, self._work_us(traffic, sizes, step.manner))

    def _pipeline(self, step: Pipeline, clocks_us: Floats) -> float:
        """Move the clocks through a pipeline. Return the time when the last send is released."""
        ranks = self._tree_traffic(step.comm, step.sweeps[0][0]).ranks
        start_us = clocks_us[ranks].max()
        if len(step.sweeps) == 1:
            end_us, period_us = self._sweep(step, 0, step.chunk_bytes, clocks_us)
        else:  # up and down, so one chunk at a time
            for index in range(len(step.sweeps)):
                end_us, _ = self._sweep(step, index, step.chunk_bytes, clocks_us)
            period_us = clocks_us[ranks].max() - start_us
        if step.chunks == 1:
            return end_us
        short_us = period_us
        if step.first_chunk_bytes < step.chunk_bytes:
            scratch_us = np.zeros_like(clocks_us)
            for index in range(len(step.sweeps)):
                _, short_us = self._sweep(step, index, step.first_chunk_bytes, scratch_us)
            if len(step.sweeps) > 1:
                short_us = scratch_us.max()
        rest_us = short_us + (step.chunks - 2) * period_us
        clocks_us[ranks] += rest_us
        return end_us + rest_us

    def _sweep(
        self, step: Pipeline, index: int, size_bytes: int, clocks_us: Floats
    ) -> tuple[float, float]:
        """Pass one chunk. Return its last release, and how often such a chunk could follow."""
        sweep, manner = step.sweeps[index]
        tree = self._tree_traffic(step.comm, sweep)
        edges = tree.edges
        arrive_us, release_us, handshake_us = self._journeys(edges, size_bytes, manner)
        work_us = self._work_us(edges, size_bytes, manner)
        paced = manner.receives is not Wait.DETACHED
        # How long its receiver is kept by each message, and by all of them.
        kept_us = edges.overhead_us + work_us
        if paced:
            kept_us += (handshake_us > 0) * (handshake_us + edges.alone_us_per_byte * size_bytes)
        busy_us = np.bincount(edges.targets, kept_us, len(clocks_us))
        entry_us = clocks_us[tree.ranks].min()
        # A receiver that has waited for one message still has its later ones to deal with.
        ready_us = arrive_us + work_us
        so_far_us = kept_us[tree.by_receiver].cumsum()
        ready_us[tree.by_receiver] += so_far_us[tree.last_received] - so_far_us
        for part, sources, targets in tree.rounds:
            np.maximum.at(clocks_us, targets, clocks_us[sources] + ready_us[part])
        # Rounds may overlap, but the busiest link must still carry all of them.
        link_us = tree.busiest_us_per_byte * size_bytes
        last = tree.ranks[clocks_us[tree.ranks].argmax()]
        clocks_us[last] = max(clocks_us[last], entry_us + link_us + edges.latency_us.max())
        end_us = float((clocks_us[edges.sources] + release_us).max())
        sending_us = edges.posted_us + edges.overhead_us
        if manner.sends is Wait.IN_TURN:
            sending_us = release_us
        rank_us = max((busy_us[edges.sources] + sending_us).max(), busy_us.max())
        return end_us, max(link_us, rank_us)

    def _time_ring(self, step: Ring) -> float:
        """Return the time of one piece's lap, or of all pieces on the slowest edge if longer."""
        traffic = self._ring_traffic(step.comm)
        manner = Manner(reduces=step.reduces)
        sizes, counts = np.unique(step.pieces()[2], return_counts=True)
        held_us = np.zeros_like(traffic.latency_us)
        for size_bytes, count in zip(sizes.tolist(), counts.tolist(), strict=True):
            if size_bytes or step.piece_bytes is None:
                arrive_us, release_us, _ = self._journeys(traffic, size_bytes, manner)
                work_us = self._work_us(traffic, size_bytes, manner)
                link_us = (traffic.alone_us_per_byte + traffic.queued_us_per_byte) * size_bytes
                turn_us = np.maximum(release_us + traffic.overhead_us + work_us, link_us)
                held_us += count * turn_us
        # Sizes rise, so these are the largest piece's costs. Alone on its way, it meets no queue.
        hop_us = (arrive_us - traffic.queued_us_per_byte * size_bytes + work_us).mean()
        lap_us = counts.sum() * hop_us
        laps = (step.comm.size - 1) / step.comm.size
        return float(laps * max(lap_us, held_us.max()))

    def _rotation(self, step: Rotation, clocks_us: Floats) -> None:
        step = replace(step, window=min(step.window, _SAMPLED_DISTANCES))
        stride = -(-len(step.windows) // (_SAMPLED_DISTANCES // step.window))
        rounds = [step.round(start) for start in step.windows[(stride - 1) // 2 :: stride]]
        start_us = clocks_us.max()
        for each in rounds:
            self._round(each, clocks_us)
        share = sum(each.message_count for each in rounds) / step.message_count
        clocks_us += (clocks_us.max() - start_us) * (1 / share - 1)

    def _round_traffic(self, comm: RankGroup, pattern: Pattern) -> _Traffic:
        """Return a round's routes, kept while there is room. Sizes cycle, so an LRU would miss."""
        if pattern not in self._digests:  # many algorithms pair the same ranks
            pairs = np.concatenate([pattern.sources, pattern.targets])
            self._digests[pattern] = hashlib.sha256(pairs.data).digest()
        key = comm, self._digests[pattern]
        if traffic := self._rounds.get(key):
            return traffic
        traffic = self._route_round(comm, pattern)
        if len(traffic.sources) <= self._room:
            self._room -= len(traffic.sources)
            self._rounds[key] = traffic
        return traffic

    def _tree_traffic(self, comm: RankGroup, sweep: Sweep) -> _TreeTraffic:
        return self._tree_router(comm.size * len(comm.firsts))(comm, sweep)

    def _new_tree_router(self, ranks: int) -> Callable[[RankGroup, Sweep], _TreeTraffic]:
        """Return a cache for trees of one size, so that flat ones do not evict the leaders'."""
        kept = min(256, max(4, _KEPT_TREE_EDGES // ranks))
        return lru_cache(maxsize=kept)(self._route_tree)

    def _route_round(self, comm: RankGroup, pattern: Pattern) -> _Traffic:
        sources, targets = comm.world_ranks(pattern.sources), comm.world_ranks(pattern.targets)
        return self._route(sources, targets, np.zeros_like(sources))

    def _route_ring(self, comm: RankGroup) -> _Traffic:
        members = np.arange(comm.size)
        return self._route_round(comm, Pattern.whole(members, members + 1))

    def _route_tree(self, comm: RankGroup, sweep: Sweep) -> _TreeTraffic:
        """Route a tree. Edges whose senders are equally many hops from a start form one round."""
        hops = np.zeros(comm.size, dtype=np.int64)
        for pattern in sweep.patterns:
            np.maximum.at(hops, pattern.targets, hops[pattern.sources] + 1)
        members = np.concatenate([pattern.sources for pattern in sweep.patterns])
        sources = comm.world_ranks(members)
        targets = comm.world_ranks(np.concatenate([p.targets for p in sweep.patterns]))
        rounds = comm.for_each(hops[members])
        edges = self._route(sources, targets, rounds)
        stops = np.bincount(rounds).cumsum().tolist()
        parts = map(slice, [0, *stops], stops)
        by_receiver = np.lexsort((edges.order, edges.targets))
        receivers = edges.targets[by_receiver]
        links = np.concatenate([links for _, links in self._fabric.hops(sources, targets)])
        return _TreeTraffic(
            edges=edges,
            rounds=tuple((part, edges.sources[part], edges.targets[part]) for part in parts),
            by_receiver=by_receiver,
            last_received=np.searchsorted(receivers, receivers, side="right") - 1,
            ranks=comm.world_ranks(np.arange(comm.size)),
            busiest_us_per_byte=(np.bincount(links)[links] * self._fabric.us_per_byte[links]).max(),
        )

    def _route(self, sources: Ints, targets: Ints, rounds: Ints) -> _Traffic:
        """Route several rounds in one go. Only the messages of the same round compete."""
        fabric = self._fabric
        senders = rounds * fabric.ranks + sources
        order = np.argsort(senders, kind="stable")
        sources, targets, rounds, senders = (a[order] for a in (sources, targets, rounds, senders))
        first = np.searchsorted(senders, senders)
        turns = np.arange(len(first)) - first
        span = int(turns.max()) + 1
        alone, queued, abreast = np.zeros((3, len(first)))
        for crossing, links in fabric.hops(sources, targets):
            us_per_byte = fabric.us_per_byte[links[0]]
            queue = (rounds[crossing] * len(fabric.us_per_byte) + links) * span
            ahead, beside = _crowding(queue + turns[crossing], span)
            for cost, messages in ((alone, 1), (queued, ahead), (abreast, beside)):
                cost[crossing] = np.maximum(cost[crossing], messages * us_per_byte)
        levels = fabric.levels(sources, targets)
        latency_us, overhead_us = fabric.latency_us[levels], fabric.overhead_us[levels]
        is_far = levels > Level.NODE
        siblings = is_far * np.bincount(first, is_far)[first]
        card_bytes_per_us = fabric.network.links[Level.SWITCH].bandwidth_bytes_per_us
        return _Traffic(
            order=order,
            sources=sources,
            targets=targets,
            latency_us=latency_us,
            far_latency_us=latency_us * is_far,
            overhead_us=overhead_us,
            first=first,
            posted_us=turns * overhead_us,
            alone_us_per_byte=alone,
            queued_us_per_byte=queued - alone,
            abreast_us_per_byte=abreast - alone,
            interleaved_us_per_byte=siblings / card_bytes_per_us - alone,
        )


def _crowding(slots: Ints, span: int) -> tuple[Ints, Ints]:
    """Count, for each message, those in its queue up to its slot, and those in that slot.

    Each queue has `span` slots, one for each turn.
    """
    if slots.max() < _DENSE_SLOTS * len(slots):
        counts = np.bincount(slots, minlength=(slots.max() // span + 1) * span)
        return counts.reshape(-1, span).cumsum(axis=1).ravel()[slots], counts[slots]
    taken, slot, counts = np.unique(slots, return_inverse=True, return_counts=True)
    through = counts.cumsum()
    ahead = through - (through - counts)[np.searchsorted(taken, taken - taken % span)]
    return ahead[slot], counts[slot]
