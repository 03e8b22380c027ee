"""What MPICH can run on a run's layouts, what it runs by itself, and how long each takes."""

from collections.abc import Callable, Collection
from functools import cache

from algorithms.candidate import DEFAULT, Candidate, Delivery
from algorithms.collectives import takes_one_choice
from algorithms.cost import CostModel
from algorithms.mpich.catalog import composition_of, layer_params, needs_coordinates
from algorithms.mpich.faults import Promise, faults_of
from algorithms.mpich.space import Space
from algorithms.schedules import TreeBuilder
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.search.problem import Cell
from tuner.storage.records import MpichSetup, Setup
from tuning_json.mpich.calls import Call, world_of
from tuning_json.mpich.resolve import resolve, unlike_default


class Choices:
    """MPICH's candidates and their predicted times, cached since a search asks again and again."""

    def __init__(self, setup: Setup, mpich: MpichSetup, trees: TreeBuilder) -> None:
        self._setup, self._mpich, self._trees = setup, mpich, trees
        self._version = mpich.installed.version
        self._space, self._model = cache(self._new_space), cache(self._new_model)
        self.offered, self.default_in = cache(self._offered), cache(self._default_in)
        self.predict_us: Callable[[Point], float] = cache(self._predict_us)

    def _offered(
        self, collective: str, cell: Cell, promises: Collection[Promise]
    ) -> list[Candidate]:
        """Leave out those that have known faults, and those that only spell the default."""

        def is_safe(candidate: Candidate) -> bool:
            # What no pin may use is still offered where the selector could use it.
            delivery = Delivery.PRELOAD if needs_coordinates(candidate) else Delivery.FILE
            return not faults_of(candidate, self._version, delivery, promises)

        shape, size_bytes, is_threaded = cell.shape, cell.size_bytes, self._mpich.is_threaded
        call = Call(collective, world_of(shape), shape, size_bytes, multi_threaded=is_threaded)
        safe = filter(is_safe, self._space(collective, shape).candidates(size_bytes))
        if takes_one_choice(collective) and self._mpich.base != self._mpich.builtin:
            return list(safe)  # a site's default may differ by size, and a rule needs them all
        return unlike_default(self._mpich.base, self._version, safe, call)

    def _default_in(self, collective: str, cell: Cell) -> Candidate:
        call = (collective, cell.shape, cell.size_bytes, self._mpich.is_threaded)
        return resolve(self._mpich.base, self._version, *call)

    def _predict_us(self, point: Point) -> float:
        return self._model(point.shape).predict_us(self._whole(point), point.size_bytes, point.root)

    def _whole(self, point: Point) -> Candidate:
        """Fill in what the point's candidate leaves to MPICH."""
        candidate, shape = point.candidate, point.shape
        own = self.default_in(candidate.collective, Cell(shape, point.size_bytes))
        if candidate.is_default:
            return own
        if not (composition := composition_of(candidate)):
            return candidate.with_params(**layer_params(own))
        if candidate.algorithm != DEFAULT:
            return candidate
        among_leaders = composition.within_node and shape.nodes > 1
        peers = Shape(shape.nodes if among_leaders else shape.ranks)
        inner = self.default_in(candidate.collective, Cell(peers, point.size_bytes))
        return inner.with_params(**dict(candidate.params))

    def _new_model(self, shape: Shape) -> CostModel:
        return CostModel(self._mpich.fitted_network, self._setup.placement(shape), self._trees)

    def _new_space(self, collective: str, shape: Shape) -> Space:
        return Space(
            collective,
            self._version,
            self._setup.placement(shape),
            self._mpich.fitted_network,
            trees=self._trees,
            multi_threaded=self._mpich.is_threaded,
            offers=self._mpich.installed.offers,
        )
