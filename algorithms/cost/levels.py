"""The time of a level-by-level algorithm: one chunk's journey, and a period for each other."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from algorithms.candidate import Candidate
from algorithms.cost.fabric import Fabric
from algorithms.hierarchical.entries import Modes, modes_of
from algorithms.hierarchical.schedule import Chunking, Stage, rounds, stages_of
from algorithms.hierarchical.units import Members
from algorithms.schedules.steps import Schedule
from topology.placement import Placement

_KEPT_RANKS = 200_000  # summed over the kept schedules


class Load:
    """What some stages ask of the links and the ranks, for each chunk and byte."""

    def __init__(self, fabric: Fabric, stages: Sequence[Stage]) -> None:
        self.stages, self._fabric = stages, fabric
        self.messages = sum(len(stage.pattern.sources) for stage in stages)
        self._rounds: list[tuple[float, float, float, float]] = []
        links_us, ranks_us = np.zeros_like(fabric.us_per_byte), np.zeros(fabric.ranks)
        work_us, received = np.zeros(fabric.ranks), np.zeros(fabric.ranks)
        for stage in stages:
            sources, targets = stage.pattern.sources, stage.pattern.targets
            levels = fabric.levels(sources, targets)
            link_us = fabric.us_per_byte * sum(
                np.bincount(links, stage.shares[crossing], len(links_us))
                for crossing, links in fabric.hops(sources, targets)
            )
            sending_us, receiving_us = (
                np.bincount(ends, fabric.overhead_us[levels], fabric.ranks)
                for ends in (sources, targets)
            )
            arriving = np.bincount(targets, stage.shares, fabric.ranks)
            received += arriving
            reducing_us = stage.reduces * arriving / fabric.network.reduce_bytes_per_us
            self._rounds.append(
                (
                    float(fabric.latency_us[levels].max()),
                    float(max(sending_us.max(), receiving_us.max())),
                    float(link_us.max() + reducing_us.max()),
                    float((stage.shares * (levels > 0)).max()),
                )
            )
            links_us += link_us
            ranks_us += sending_us + receiving_us
            work_us += reducing_us
        self.scratch_chunks = float(received.max())  # a rank has room for all that it will receive
        self._busiest = float(links_us.max()), float(ranks_us.max()), float(work_us.max())

    def rest_us(self, chunking: Chunking) -> float:
        """After the first chunk, the busiest link or rank sets the pace."""
        link_us, rank_us, work_us = self._busiest
        rest_bytes = chunking.total_bytes - chunking.chunk_bytes
        return max(link_us * rest_bytes, rank_us * (chunking.chunks - 1) + work_us * rest_bytes)

    def rough_us(self, chunking: Chunking) -> float:
        """As if each round began when the one before had ended everywhere."""
        now_us = end_us = 0.0
        for latency_us, overhead_us, us_per_byte, far_share in self._rounds:
            handshake, has_receipt = self._fabric.protocol(int(far_share * chunking.chunk_bytes))
            now_us += (
                (1 + handshake) * latency_us + overhead_us + us_per_byte * chunking.chunk_bytes
            )
            end_us = max(end_us, now_us + has_receipt * latency_us)
        return end_us + self.rest_us(chunking)


class LevelsModel:
    def __init__(
        self, fabric: Fabric, placement: Placement, time_us: Callable[[Schedule], float]
    ) -> None:
        self._fabric, self._placement, self._time_us = fabric, placement, time_us
        self.load = lru_cache(maxsize=max(8, _KEPT_RANKS // placement.ranks))(self._find_load)

    @cached_property
    def members(self) -> Members:
        return Members(self._placement)

    def predict_us(self, candidate: Candidate, size_bytes: int, root: int) -> float:
        name, ranks = candidate.collective, self._placement.ranks
        load = self.load(name, modes_of(candidate), candidate.number("k"), root)
        chunking = Chunking.of(name, ranks, size_bytes, candidate.number("chunk_size"))
        first = rounds(load.stages, ranks, chunking.chunk_bytes, chunking.element_bytes)
        return self._time_us(first) + load.rest_us(chunking)

    def _find_load(self, name: str, modes: Modes, radix: int, root: int) -> Load:
        return Load(self._fabric, stages_of(name, self.members, modes, radix, root))
