"""Lists the messages that each of MPICH's algorithms really sends."""

from collections.abc import Callable
from functools import lru_cache

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.mpich.terms import whole_elements
from algorithms.schedules.call import Invocation, composed
from algorithms.schedules.steps import RankGroup, Schedule
from algorithms.schedules.sweeps import Sweeps, tree_sweeps
from algorithms.trees import Tree, TreeKey, build_tree, tree_key
from topology.placement import Placement

TreeBuilder = Callable[[TreeKey, Placement, bool], Tree]


class Scheduler:
    """Gives one placement's schedules, building each tree once."""

    def __init__(self, placement: Placement, trees: TreeBuilder = build_tree) -> None:
        self._placement = placement
        self._trees = trees
        self._sweeps = lru_cache(maxsize=256)(self._build_sweeps)

    def schedule(self, candidate: Candidate, size_bytes: int, root: int = 0) -> Schedule:
        """Return a call's steps. Candidates that send the same messages alike get equal ones."""
        called, placement = collective(candidate.collective), self._placement
        if called.reduces:
            size_bytes = whole_elements(size_bytes)
        if called.size_key and not size_bytes:
            return ()
        comm, root = RankGroup(placement.ranks), root if called.is_rooted else 0
        call = Invocation(candidate, comm, placement.ppn, size_bytes, root, self._sweeps_of)
        return tuple(step for step in composed(call) if step.message_count)

    def _sweeps_of(self, candidate: Candidate, comm: RankGroup, root: int) -> Sweeps:
        key = tree_key(candidate, root)
        assert key, f"{candidate} names no tree type"
        return self._sweeps(key, comm.stride > 1)

    def _build_sweeps(self, key: TreeKey, leaders_only: bool) -> Sweeps:
        return tree_sweeps(self._trees(key, self._placement, leaders_only).children, key.root)
