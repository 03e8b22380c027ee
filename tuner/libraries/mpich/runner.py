"""MPICH at a site, as a `Runner`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.catalog import algorithm_of, deliveries_of, needs_coordinates
from algorithms.mpich.faults import Promise, faults_of, needs_contiguous
from algorithms.mpich.layers import layer_params, without_layers
from algorithms.mpich.space import Space
from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.libraries.mpich import overlaps
from tuner.libraries.mpich.prediction import predictor
from tuner.libraries.mpich.throttle import SCATTERED, Throttle
from tuner.libraries.mpich.topology_trees import TopologyTrees, may_be_exported
from tuner.library import Library, Proposal, Search
from tuner.mpi.runner import MpiRunner
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Ranking
from tuner.storage.records import Goal, MpichSetup, Row, Setup
from tuner.storage.tree_cache import TreeCache
from tuning_json.mpich.calls import Call, world_of
from tuning_json.mpich.resolve import resolve, unlike_default
from tuning_json.table import Rule


class MpichRunner(MpiRunner):
    race_step = TopologyTrees.step

    def __init__(
        self,
        library: Library,
        mpich: MpichSetup,
        site: Site,
        folder: Path,
        promises: Collection[Promise] = (),
    ) -> None:
        super().__init__(library, site, folder)
        self._mpich, self._promises = mpich, promises
        self._version, self._trees = mpich.installed.version, TreeCache(folder)
        self.predict_us = self.predictor(library.setup)
        self._space, self._all_candidates = cache(self._new_space), cache(self._safe_candidates)

    def predictor(self, setup: Setup) -> Callable[[Point], float]:
        return predictor(setup, self._mpich, self._trees.get)

    def shares(self, collective: str, goal: Goal) -> Mapping[str, float]:
        shares, step = dict(super().shares(collective, goal)), self.race_step
        if not self.source.launches:
            return shares | {step: 0.5}
        setup = self.library.setup
        cells = (
            Cell(shape, size_bytes)
            for shape in setup.shapes
            for size_bytes in setup.sizes_of(collective)
        )
        trees = (c for cell in cells for c in self._topology_trees(collective, cell))
        may_have_trees = may_be_exported(collective, goal.policy, self._version)
        if step not in shares and may_have_trees and any(trees):
            shares[step] = 0.2
        return shares

    def candidates(self, collective: str, cell: Cell, bench: Bench) -> Sequence[Candidate]:
        return [
            c for c in self._all_candidates(collective, cell) if Delivery.FILE in deliveries_of(c)
        ]

    def propose(self, search: Search, in_files: Ranking) -> Proposal:
        if search.collective == SCATTERED.collective:
            return Throttle(search, in_files, partial(self._default_in, search.collective))
        # The selector switches trees through CVARs, which threads share.
        has_trees = not (search.goal.policy.selector and self._mpich.is_threaded)
        return TopologyTrees(
            search,
            in_files,
            lambda cell: self._topology_trees(search.collective, cell) if has_trees else [],
            partial(self.own_candidates, search.collective),
            self.predict_us,
            self._version,
        )

    def as_exported(self, candidate: Candidate, search: Search) -> Candidate:
        """A hand-over to a collective that is tuned too cannot choose that one's algorithm."""
        algorithm = algorithm_of(candidate)
        if algorithm and algorithm.collective in search.others:
            return Candidate.of(candidate.collective, "nb", **layer_params(candidate))
        return candidate

    @property
    def has_base_files(self) -> bool:
        return self._mpich.base != self._mpich.builtin

    def idle_rules(self, plan: Plan) -> list[Rule]:
        return overlaps.idle_rules(self.library.setup, self._mpich, plan)

    def rules_reaching(self, plan: Plan, row: Row) -> Sequence[Rule]:
        return [rule for rule in plan.rules if overlaps.reaches(self._mpich, rule, row)]

    def promised_cases(self, plan: Plan, cases: Iterable[Case]) -> Iterable[Case]:
        promised = {rule.collective for rule in plan.rules if needs_contiguous(rule.candidate)}
        return (case for case in cases if case.is_contiguous or case.collective not in promised)

    def _default_in(self, collective: str, cell: Cell) -> Candidate:
        call = (collective, cell.shape, cell.size_bytes, self._mpich.is_threaded)
        return without_layers(resolve(self._mpich.base, self._version, *call))

    def _topology_trees(self, collective: str, cell: Cell) -> list[Candidate]:
        return list(filter(needs_coordinates, self._all_candidates(collective, cell)))

    def _new_space(self, collective: str, shape: Shape) -> Space:
        return Space(
            collective,
            self._version,
            self.library.setup.placement(shape),
            self._mpich.fitted_network,
            trees=self._trees.get,
            multi_threaded=self._mpich.is_threaded,
            offers=self._mpich.installed.offers,
        )

    def _safe_candidates(self, collective: str, cell: Cell) -> list[Candidate]:
        """Without those that have known faults, and those that only spell the default."""

        def is_safe(candidate: Candidate) -> bool:
            # What no pin may use is still timed where the selector could.
            delivery = Delivery.FILE & deliveries_of(candidate) or Delivery.PRELOAD
            return not faults_of(candidate, self._version, delivery, self._promises)

        shape, size_bytes, is_threaded = cell.shape, cell.size_bytes, self._mpich.is_threaded
        call = Call(collective, world_of(shape), shape, size_bytes, multi_threaded=is_threaded)
        safe = filter(is_safe, self._space(collective, shape).candidates(size_bytes))
        return unlike_default(self._mpich.base, self._version, safe, call)
