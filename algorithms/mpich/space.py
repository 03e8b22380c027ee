"""Derives from the catalogue the candidates worth timing for one collective and placement."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache
from itertools import product

from algorithms.candidate import DEFAULT, Candidate, Value
from algorithms.mpich.catalog import SHARED_MEMORY_ALGORITHMS, algorithms_for, compositions_for
from algorithms.mpich.cvars import forcing_cvars
from algorithms.mpich.leaf_kinds import Algorithm, Needs, Parameter
from algorithms.mpich.terms import (
    DOUBLE_BYTES,
    FILE_TREE_TYPES,
    TOPOLOGY_TREE_TYPES,
    TREE_TYPES,
    WAVE,
    WAVE_DEFAULTS,
    Version,
)
from algorithms.trees import Tree, TreeKey, build_tree, plainest_key, tree_key
from topology.model import Level, Network
from topology.placement import Placement

Params = dict[str, Value]
_TREE_PARAMETERS = ("tree_type", "k")
_WAVE_UNITS = 4096  # the longest latency, in the wave's own units
_WAVE_OVERHEAD_FACTORS = (1, 1 / 4, 4)
_NEEDS_ONE_THREAD = "release_gather"
_MOST_COMPARED_RANKS = 64  # larger trees are slow to build, and seldom equal by chance
# Beyond these, flat calls keep to narrow radixes, since wide ones crowd each node's link with
# millions of messages, and topology trees to MPICH's own order.
_MOST_VARIED_RANKS = 4096


class _Detail(IntEnum):
    """How finely algorithms are varied. Full detail in every composition would give thousands."""

    NONE = 0  # MPICH's own choice alone
    NARROW = 1  # of the coarse radixes, the two smallest
    COARSE = 2  # every other radix and chunk size, and no topology tree
    PLAIN = 3  # on-off switches at their plainest
    FULL = 4  # each switch flipped too, one at a time


class Space:
    """Lists MPICH's candidates. `offers` says whether the installed MPICH takes a CVAR's value."""

    def __init__(
        self,
        collective: str,
        version: Version,
        placement: Placement,
        network: Network | None,
        trees: Callable[[TreeKey, Placement, bool], Tree] = build_tree,
        topology_trees: bool = True,
        multi_threaded: bool = False,
        offers: Callable[[str, Value], bool] = lambda *_: True,
    ) -> None:
        self._collective = collective
        self._algorithms = algorithms_for(collective, version)
        self._placement = placement
        self._is_large = placement.ranks > _MOST_VARIED_RANKS
        self._network = network
        self._build_tree = trees
        self._tree_types = TREE_TYPES if topology_trees else FILE_TREE_TYPES
        self._multi_threaded = multi_threaded
        self._offers = offers
        self._tree_numbers: dict[Tree | TreeKey, int] = {}
        self._tree_number = cache(self._number_tree)
        self._distinct = cache(self._with_distinct_trees)
        self._by_size: dict[int, list[Candidate]] = {}

    def candidates(self, size_bytes: int) -> list[Candidate]:
        """Return the default, then all that are right for a built-in operation on the world."""
        if size_bytes not in self._by_size:
            found = dict.fromkeys([Candidate(self._collective), *self._all(size_bytes)])
            self._by_size[size_bytes] = list(found)
        return list(self._by_size[size_bytes])

    def _all(self, size_bytes: int) -> Iterator[Candidate]:
        if self._placement.ranks == 1:
            return
        for layering, leaders_only, detail in self._layerings():
            plain = Candidate.of(self._collective, DEFAULT, **layering)
            if not self._is_offered(plain):
                continue
            yield plain
            for algorithm in self._algorithms if detail else ():
                if self._holds(algorithm.needs, size_bytes, leaders_only):
                    yield from self._variants(algorithm, layering, size_bytes, leaders_only, detail)

    def _layerings(self) -> Iterator[tuple[Params, bool, _Detail]]:
        """Yield each composition and shm, whether only leaders run the algorithm, and a detail."""
        compositions = compositions_for(self._collective)
        if self._placement.ppn == 1 or not compositions:
            yield {}, False, _Detail.FULL
            return
        one_node = len(self._placement.nodes) == 1
        shms = [
            shm
            for shm in SHARED_MEMORY_ALGORITHMS
            if not (self._multi_threaded and shm == _NEEDS_ONE_THREAD)
        ]
        # On one node there are no leaders to choose for: only a flat call reaches the algorithm.
        detail = _Detail.NONE if one_node else _Detail.FULL
        flat_detail = (
            _Detail.FULL if one_node else _Detail.NARROW if self._is_large else _Detail.PLAIN
        )
        for composition in compositions:
            if not self._holds(composition.needs, 0, leaders_only=False):
                continue
            layering: Params = {"composition": composition.name}
            if not composition.within_node:
                yield layering, False, flat_detail
            for shm in shms if composition.within_node else ():
                yield layering | {"shm": shm}, True, detail
                detail = min(detail, _Detail.COARSE)

    def _holds(self, needs: tuple[Needs, ...], size_bytes: int, leaders_only: bool) -> bool:
        shape = self._placement.shape
        # A forced algorithm also reaches the communicator within each node.
        ranks = max(shape.nodes, shape.ppn) if leaders_only else shape.ranks
        facts = {  # the other preconditions hold in every timed call
            Needs.IN_PLACE: False,
            Needs.POW2_RANKS: shape.ranks.bit_count() == 1,  # then so are nodes and ppn
            Needs.COUNT_AT_LEAST_POW2: size_bytes // DOUBLE_BYTES >= 1 << ranks.bit_length() - 1,
            Needs.PARENT_COMM: shape.ppn > 1 and not leaders_only,
            Needs.ONE_NODE: shape.nodes == 1,
            Needs.SINGLE_THREADED: not self._multi_threaded,
        }
        return all(facts.get(need, True) for need in needs)

    def _variants(
        self,
        algorithm: Algorithm,
        layering: Params,
        size_bytes: int,
        leaders_only: bool,
        detail: _Detail,
    ) -> Iterator[Candidate]:
        """Yield an algorithm's candidates. Of several with one tree, only the plainest is kept."""
        ranks = len(self._placement.nodes) if leaders_only else self._placement.ranks
        values = {p.name: _values(p, size_bytes, ranks, detail) for p in algorithm.parameters}
        has_tree = "tree_type" in values
        names = [name for name in values if not (has_tree and name in _TREE_PARAMETERS)]
        switches = {p.name: p.values[0] for p in algorithm.parameters if _is_switch(p)}
        for chosen in product(*(values[name] for name in names)):
            params = dict(zip(names, chosen, strict=True))
            if sum(params[name] != plainest for name, plainest in switches.items()) > 1:
                continue
            piece_bytes = int(params.get("chunk_size", 0)) or size_bytes
            trees = self._trees(values, piece_bytes, detail) if has_tree else [{}]
            treeless = Candidate.of(self._collective, algorithm.name, **layering, **params)
            yield from self._distinct(
                treeless, tuple(tuple(t.items()) for t in trees), leaders_only
            )

    def _with_distinct_trees(
        self,
        treeless: Candidate,
        trees: tuple[tuple[tuple[str, Value], ...], ...],
        leaders_only: bool,
    ) -> list[Candidate]:
        by_tree: dict[int, Candidate] = {}
        for candidate in filter(self._is_offered, (treeless.with_params(**dict(t)) for t in trees)):
            by_tree.setdefault(self._tree_number(tree_key(candidate), leaders_only), candidate)
        return list(by_tree.values())

    def _trees(
        self, values: dict[str, list[Value]], piece_bytes: int, detail: _Detail
    ) -> list[Params]:
        types = FILE_TREE_TYPES if detail <= _Detail.COARSE else self._tree_types
        trees: list[Params] = []
        for tree_type in types:
            if tree_type == WAVE:
                trees += [{"tree_type": WAVE, "k": 2, **wave} for wave in self._waves(piece_bytes)]
            else:
                trees += [{"tree_type": tree_type, "k": k} for k in values["k"]]
        if self._is_large:
            return trees
        return trees + [t | {"reorder": 0} for t in trees if t["tree_type"] in TOPOLOGY_TREE_TYPES]

    def _waves(self, piece_bytes: int) -> list[Params]:
        """Return MPICH's own wave latencies, then some from the network for sending this piece."""
        waves: list[Params] = [dict(WAVE_DEFAULTS)]
        if self._network is None:
            return waves
        links = [self._network.links[level] for level in (Level.GLOBAL, Level.GROUP, Level.SWITCH)]
        send_us = self._network.send_overhead_us + piece_bytes / links[-1].bandwidth_bytes_per_us
        unit_us = max(1e-3, *(link.latency_us for link in links)) / _WAVE_UNITS
        latencies = [max(1, round(link.latency_us / unit_us)) for link in links]
        for factor in _WAVE_OVERHEAD_FACTORS:
            # A power of four, so that neighbouring sizes share candidates.
            overhead = min(max(factor * send_us / unit_us, 1), 16 * _WAVE_UNITS)
            rounded = 4 ** round(math.log(overhead, 4))
            waves.append(dict(zip(WAVE_DEFAULTS, [rounded, *latencies], strict=True)))
        return waves

    def _number_tree(self, key: TreeKey | None, leaders_only: bool) -> int:
        """Return a number that is the same for all keys that give the same tree."""
        if key is None:
            return -1
        ranks = len(self._placement.nodes) if leaders_only else self._placement.ranks
        identify = self._build_tree if ranks <= _MOST_COMPARED_RANKS else plainest_key
        tree = identify(key, self._placement, leaders_only)
        return self._tree_numbers.setdefault(tree, len(self._tree_numbers))

    def _is_offered(self, candidate: Candidate) -> bool:
        return all(self._offers(cvar, value) for cvar, value in forcing_cvars(candidate).items())


def _is_switch(parameter: Parameter) -> bool:
    return set(parameter.values) == {0, 1}


def _values(parameter: Parameter, size_bytes: int, ranks: int, detail: _Detail) -> list[Value]:
    """Return the parameter's values that make a difference for this size and rank count."""
    if _is_switch(parameter):
        return list(parameter.values[: 2 if detail == _Detail.FULL else 1])
    values = list(parameter.values[:: 2 if detail <= _Detail.COARSE else 1])
    if parameter.name == "chunk_size":
        return [value for value in values if int(value) < size_bytes or value == 0]
    if parameter.name == "k":
        values = values[:2] if detail == _Detail.NARROW else values
        return values[: 1 + sum(int(value) < ranks for value in values)]
    return values
