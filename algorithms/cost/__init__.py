"""Predicts a collective's time from its messages and the network."""

from collections.abc import Callable
from functools import lru_cache

from algorithms.candidate import Candidate
from algorithms.collectives import Collective, collective
from algorithms.cost.estimate import Estimate
from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import Chunking, Load
from algorithms.cost.replay import Replay
from algorithms.hierarchical.entries import Scheme, is_hierarchical, scheme_of
from algorithms.hierarchical.steps import stages_of
from algorithms.schedules import Scheduler, TreeBuilder
from algorithms.schedules.steps import Pipeline, Ring, Round, Schedule, Step
from algorithms.trees import build_tree
from topology.model import Network
from topology.placement import Placement

# A replay takes some microseconds for each message; beyond these, the estimate takes over.
_MOST_REPLAYED_RANKS = 64
_MOST_REPLAYED_MESSAGES = 2000
_KEPT_RANKS = 200_000  # summed over the kept loads of our own algorithms
# From this size on, glibc maps a buffer anew in each call, and every page of it faults.
_LEAST_FRESH_BYTES = 32 << 20
_SUMS_PER_FRESH_BYTE = 4  # that takes as long as summing the buffer so many times


class CostModel:
    def __init__(
        self,
        network: Network,
        placement: Placement,
        trees: TreeBuilder = build_tree,
        schedule: Callable[[Candidate, int, int], Schedule] | None = None,
    ) -> None:
        """Model MPICH's messages or, if `schedule` is given, the messages that it returns."""
        fabric = Fabric(network, placement)
        self._schedule = schedule or Scheduler(placement, trees).schedule
        self._replay = Replay(fabric) if placement.ranks <= _MOST_REPLAYED_RANKS else None
        self._estimate = Estimate(fabric)
        self._time_us = lru_cache(maxsize=16_384)(self._compute_us)
        self._fabric, self._placement = fabric, placement
        self._load = lru_cache(maxsize=max(8, _KEPT_RANKS // placement.ranks))(self._find_load)
        self._call_us = float(fabric.overhead_us.min())

    def predict_us(self, candidate: Candidate, size_bytes: int, root: int = 0) -> float:
        """Predict the time from a common start to the last rank's end. Idle calls take time too."""
        if is_hierarchical(candidate):
            return self._own_us(candidate, size_bytes, root) or self._call_us
        schedule = self._schedule(candidate, size_bytes, root)
        return self._time_us(schedule) + self._scratch_us(candidate, schedule) or self._call_us

    def _scratch_us(self, candidate: Candidate, schedule: Schedule) -> float:
        """Return the time that a library takes to get a buffer for sums or blocks in transit."""
        called = collective(candidate.collective)
        scratch_bytes = max((_scratch_bytes(step, called) for step in schedule), default=0)
        if scratch_bytes < _LEAST_FRESH_BYTES:
            return 0.0
        return _SUMS_PER_FRESH_BYTE * scratch_bytes / self._fabric.network.reduce_bytes_per_us

    def _own_us(self, candidate: Candidate, size_bytes: int, root: int) -> float:
        name, ranks = candidate.collective, self._placement.ranks
        load = self._load(name, scheme_of(candidate), root)
        chunking = Chunking.of(name, ranks, size_bytes, candidate.number("chunk_size"))
        return self._time_us(load.first_chunk(chunking)) + load.rest_us(chunking)

    def _find_load(self, name: str, scheme: Scheme, root: int) -> Load:
        return Load(self._fabric, stages_of(name, scheme, self._placement, root))

    def _compute_us(self, schedule: Schedule) -> float:
        if self._replay and sum(s.message_count for s in schedule) <= _MOST_REPLAYED_MESSAGES:
            return self._replay.time_us(schedule)
        return self._estimate.time_us(schedule)


def _scratch_bytes(step: Step, called: Collective) -> int:
    if isinstance(step, Round) and step.manner.reduces:
        return step.split.total_bytes
    if isinstance(step, Round):
        # Only an allgather has room in its result for the blocks that a rank passes on.
        lacks_room = called.scatters or (called.gathers and called.is_rooted)
        passes_on = lacks_room and not isinstance(step.pattern.width, int)
        return passes_on * step.split.total_bytes // 2
    if isinstance(step, Pipeline) and any(manner.reduces for _, manner in step.sweeps):
        return step.total_bytes
    if isinstance(step, Ring) and step.reduces:  # it sums in the result, if that has room
        return step.split.total_bytes if called.scatters else step.split.each_bytes
    return 0
