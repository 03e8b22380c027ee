"""Predicts a collective's time from its messages and the network."""

from collections.abc import Callable
from functools import lru_cache

from algorithms.candidate import Candidate
from algorithms.cost.estimate import Estimate
from algorithms.cost.fabric import Fabric
from algorithms.cost.levels import LevelsModel
from algorithms.cost.replay import Replay
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.schedules import Scheduler, TreeBuilder
from algorithms.schedules.steps import Schedule
from algorithms.trees import build_tree
from topology.model import Network
from topology.placement import Placement

# A replay takes some microseconds for each message; beyond these, the estimate takes over.
_MOST_REPLAYED_RANKS = 64
_MOST_REPLAYED_MESSAGES = 2000


class CostModel:
    def __init__(
        self,
        network: Network,
        placement: Placement,
        trees: TreeBuilder = build_tree,
        schedule: Callable[[Candidate, int, int], Schedule] | None = None,
    ) -> None:
        """`schedule` gives a library's messages for a size and a root, in place of MPICH's."""
        fabric = Fabric(network, placement)
        self._schedule = schedule or Scheduler(placement, trees).schedule
        self._replay = Replay(fabric) if placement.ranks <= _MOST_REPLAYED_RANKS else None
        self._estimate = Estimate(fabric)
        self._time_us = lru_cache(maxsize=16_384)(self._compute_us)
        self._levels = LevelsModel(fabric, placement, self._time_us)
        self._call_us = float(fabric.overhead_us.min())

    def predict_us(self, candidate: Candidate, size_bytes: int, root: int = 0) -> float:
        """From a common start until the last rank has finished. Even an idle call takes time."""
        if is_hierarchical(candidate):
            return self._levels.predict_us(candidate, size_bytes, root) or self._call_us
        return self._time_us(self._schedule(candidate, size_bytes, root)) or self._call_us

    def _compute_us(self, schedule: Schedule) -> float:
        if self._replay and sum(s.message_count for s in schedule) <= _MOST_REPLAYED_MESSAGES:
            return self._replay.time_us(schedule)
        return self._estimate.time_us(schedule)
