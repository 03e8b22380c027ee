"""Predicts the time of our own algorithms: one chunk's journey, and a period for each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algorithms.collectives import collective
from algorithms.cost.fabric import Fabric
from algorithms.hierarchical.steps import Stage
from algorithms.mpich.terms import element_bytes
from algorithms.schedules.steps import Ints, Manner, Pattern, RankGroup, Round, Split, Wait

# More than a float's error in a count of elements, and less than the distance between two cuts.
_NUDGE = 1e-6


class Chunking(NamedTuple):
    chunk_bytes: int  # in a collective of blocks, a slice of each
    total_bytes: int
    element_bytes: int

    @classmethod
    def of(cls, name: str, ranks: int, size_bytes: int, chunk_size: int) -> "Chunking":
        called = collective(name)
        element = element_bytes(size_bytes) if called.reduces else 1
        size = max(1, size_bytes // element) * element
        chunk = max(1, min(chunk_size or size, size) // element) * element
        return cls(called.buffer_bytes(chunk, ranks), called.buffer_bytes(size, ranks), element)

    @property
    def chunks(self) -> int:
        return -(-self.total_bytes // self.chunk_bytes)


@dataclass(frozen=True, kw_only=True)
class _Spans(Split):
    """Cuts a buffer at whole elements, as the C does. Block 2i is a stage's message i."""

    stage: Stage
    element_bytes: int

    def bounds(self) -> Ints:
        elements = self.stage.spans.ravel() * (self.total_bytes // self.element_bytes) + _NUDGE
        return elements.astype(np.int64) * self.element_bytes


class _Round(NamedTuple):
    """What one round asks of its busiest link and its busiest rank."""

    path_us: float  # what it adds to the longest chain of latencies
    latency_us: float
    sending_us: float  # the overheads of all messages but one
    receiving_us: float
    overheads_us: float  # of a rank's sends and receives together
    link_us_per_byte: float
    reducing_us_per_byte: float
    rows: int  # messages to one rank, each of which is summed as it arrives
    far_share: float  # the longest message between nodes


class Load:
    """Sums up what some stages ask of the links and the ranks, for each chunk and byte."""

    def __init__(self, fabric: Fabric, stages: Sequence[Stage]) -> None:
        self._fabric = fabric
        self._patterns = {
            s: Pattern(s.sources, s.targets, 2 * np.arange(len(s.sources))) for s in stages
        }
        self.messages = sum(len(stage.sources) for stage in stages)
        self._rounds: list[_Round] = []
        links_us, ranks_us = np.zeros_like(fabric.us_per_byte), np.zeros(fabric.ranks)
        work_us, received = np.zeros(fabric.ranks), np.zeros(fabric.ranks)
        reached_us = np.zeros(fabric.ranks)  # if only latency counted
        for stage in stages:
            sources, targets, shares = stage.sources, stage.targets, np.diff(stage.spans).ravel()
            levels = fabric.levels(sources, targets)
            link_us = fabric.us_per_byte * sum(
                np.bincount(links, shares[crossing], len(links_us))
                for crossing, links in fabric.hops(sources, targets)
            )
            sending_us, receiving_us = (
                np.bincount(ends, fabric.overhead_us[levels], fabric.ranks)
                for ends in (sources, targets)
            )
            summed = stage.reduces * np.bincount(targets, shares, fabric.ranks)
            received += summed
            reducing_us = summed / fabric.network.reduce_bytes_per_us
            overhead_us = fabric.overhead_us[levels].max()  # the latency has one at each end
            before_us, latencies_us = reached_us.max(), fabric.latency_us[levels]
            np.maximum.at(reached_us, targets, reached_us[sources] + latencies_us)
            self._rounds.append(
                _Round(
                    path_us=float(reached_us.max() - before_us),
                    latency_us=float(latencies_us.max()),
                    sending_us=float(sending_us.max() - overhead_us),
                    receiving_us=float(receiving_us.max() - overhead_us),
                    overheads_us=float((sending_us + receiving_us).max()),
                    link_us_per_byte=float(link_us.max()),
                    reducing_us_per_byte=float(reducing_us.max()),
                    rows=int(np.bincount(targets).max()),
                    far_share=float((shares * (levels > 0)).max()),
                )
            )
            links_us += link_us
            ranks_us += sending_us + receiving_us
            work_us += reducing_us
        self.scratch_chunks = float(received.max())  # a rank has room for all that it will sum
        self._busiest = float(links_us.max()), float(ranks_us.max()), float(work_us.max())

    def first_chunk(self, chunking: Chunking) -> tuple[Round, ...]:
        """Return the schedule of one whole chunk."""
        everyone, (size_bytes, _, unit_bytes) = RankGroup(self._fabric.ranks), chunking
        return tuple(
            Round(
                everyone,
                pattern,
                _Spans(size_bytes, stage.spans.size, stage=stage, element_bytes=unit_bytes),
                Manner(Wait.DETACHED, Wait.DETACHED, stage.reduces),
                skips_empty=True,
            )
            for stage, pattern in self._patterns.items()
        )

    def rest_us(self, chunking: Chunking) -> float:
        """Return the time after the first chunk, when the busiest link or rank sets the pace."""
        link_us, rank_us, work_us = self._busiest
        rest_bytes = chunking.total_bytes - chunking.chunk_bytes
        return max(link_us * rest_bytes, rank_us * (chunking.chunks - 1) + work_us * rest_bytes)

    def rough_us(self, chunking: Chunking) -> float:
        """Estimate the time as if each round began when the one before had ended everywhere."""
        now_us, end_us, size_bytes = 0.0, 0.0, chunking.chunk_bytes
        for each in self._rounds:
            handshake, has_receipt = self._fabric.protocol(int(each.far_share * size_bytes))
            latency_us = (1 + handshake) * each.path_us
            link_us = each.link_us_per_byte * size_bytes
            reducing_us = each.reducing_us_per_byte * size_bytes
            one_us = link_us / each.rows
            last_arrives_us = latency_us + max(link_us, each.sending_us + one_us)
            now_us += max(
                last_arrives_us + reducing_us / each.rows,
                latency_us + one_us + each.receiving_us + reducing_us,
                each.overheads_us + reducing_us,
            )
            end_us = max(end_us, now_us + has_receipt * each.latency_us)
        return end_us + self.rest_us(chunking)
