"""Any other MPI at a site, as a `Runner`."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.cost import CostModel
from algorithms.hierarchical.entries import MODES_OF, Mode, hierarchical
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.library import Library
from tuner.mpi.runner import MpiRunner
from tuner.mpi.selector_race import SelectorRace
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.problem import Cell
from tuner.storage.records import Goal
from tuning_json.table import Rule


class GenericRunner(MpiRunner):
    def __init__(self, library: Library, site: Site, folder: Path) -> None:
        super().__init__(library, site, folder)
        self._model, self.predict_us = cache(self._new_model), cache(self._predict_us)

    def shares(self, collective: str, goal: Goal) -> Mapping[str, float]:
        return {**super().shares(collective, goal), "explore": 0.05, SelectorRace.step: 0.5}

    def candidates(self, collective: str, cell: Cell, bench: Bench) -> Sequence[Candidate]:
        return [Candidate(collective)]

    def idle_rules(self, plan: Plan) -> list[Rule]:
        return []

    def _new_model(self, shape: Shape) -> CostModel:
        assert self.library.network
        return CostModel(self.library.network, self.library.setup.placement(shape))

    def _predict_us(self, point: Point) -> float:
        """The default is unknown. It is taken for the best radix-2 algorithm that has no levels."""
        name, model = point.candidate.collective, self._model(point.shape)
        flat = (hierarchical(name, (*[Mode.MERGE] * 3, top), 2) for top in MODES_OF[name][1:])
        stand_ins = flat if point.candidate.is_default else [point.candidate]
        return min(model.predict_us(c, point.size_bytes, point.root) for c in stand_ins)
