"""What MPICH runs for a call, followed through all its layers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from algorithms.candidate import DEFAULT, Candidate, Value
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithms_for
from algorithms.mpich.faults import CHAIN_PARAMS, CHAIN_TREE, IREDUCE_RING
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import WAVE, WAVE_DEFAULTS, Version
from topology.errors import TunerError
from topology.placement import Shape
from tuning_json.mpich.builtin import Layer, Trees
from tuning_json.mpich.calls import SPLIT_BY_NODE, Call, CommKind, world_of
from tuning_json.mpich.leaves import (
    ALGORITHM_NAMED,
    COMPOSITION_NAMED,
    Forced,
    Leaf,
    flat_composition,
    forced_leaves,
    handover,
    kinds_of,
    unmet_needs,
)
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.selection_tree import Branch, choose


@dataclass(frozen=True)
class Step:
    """One layer's choice for one communicator."""

    layer: Layer
    call: Call
    path: tuple[Branch, ...]
    leaf: Leaf | None  # None passes the call on, or at the MPIR layer aborts it
    forced: bool = False  # by CVARs, whatever the tree says


@dataclass(frozen=True)
class Selection:
    """A library's trees, or only some of them, and the CVARs that override them."""

    texts: Mapping[Layer, str]
    version: Version
    forced: Forced

    @classmethod
    def of(cls, trees: Trees, version: Version, *pins: Candidate) -> "Selection":
        forced = {key: leaf for pin in pins for key, leaf in forced_leaves(pin).items()}
        return cls({layer: trees.text(layer) for layer in Layer}, version, forced)

    def follow(self, call: Call) -> list[Step]:
        """Return each layer's choice for a call, once release_gather is past its first calls."""
        return list(self.steps_from(Layer.CH4, call))

    def steps_from(self, layer: Layer, call: Call) -> Iterator[Step]:
        if layer not in self.texts:
            return
        step = self._step(layer, call)
        if step.path or step.leaf or layer is not Layer.CH4:
            yield step
        if layer is Layer.CH4:
            for inner_layer, inner_call in _parts(step):
                yield from self.steps_from(inner_layer, inner_call)
        elif layer is Layer.POSIX and not step.leaf:
            yield from self.steps_from(Layer.MPIR, call)
        elif step.leaf == Leaf(handover(call.collective)):
            yield from self.steps_from(layer, replace(call, collective=f"i{call.collective}"))

    def _step(self, layer: Layer, call: Call) -> Step:
        facts = call.facts(self.version)
        path, leaf = choose(load_tree(self.texts[layer], layer, self.version), facts)
        if (layer, call.collective) not in self.forced:
            return Step(layer, call, path, leaf)
        forced = self.forced[layer, call.collective]
        kinds = kinds_of(layer, self.version)
        if not forced or not unmet_needs(kinds[forced.name], facts, self.version):
            return Step(layer, call, path, forced and _with_latencies(forced, leaf), forced=True)
        if layer is Layer.MPIR:
            return Step(layer, call, path, leaf)
        flat = Leaf(flat_composition(call.collective).json_name) if layer is Layer.CH4 else None
        return Step(layer, call, path, flat, forced=True)


def resolve(
    trees: Trees,
    version: Version,
    collective: str,
    shape: Shape,
    size_bytes: int,
    multi_threaded: bool = False,
) -> Candidate:
    """Return what runs for MPI_SUM on the world, or `default` if it reaches no algorithm."""
    call = Call(collective, world_of(shape), shape, size_bytes, multi_threaded=multi_threaded)
    steps = Selection.of(trees, version).follow(call)
    params: dict[str, Value] = {}
    top = steps[0].leaf
    if shape.ppn > 1 and steps[0].layer is Layer.CH4 and top:
        params["composition"] = COMPOSITION_NAMED[top.name].name
        if shared := [step.leaf for step in steps if step.layer is Layer.POSIX]:
            params["shm"] = "release_gather" if shared[0] else "mpir"
    step = deciding_step(steps, collective)
    if step and step.leaf == Leaf(handover(collective)) and COLLECTIVES[collective].hands_over_to:
        step = steps[steps.index(step) + 1]
    if not step:
        return Candidate.of(collective, DEFAULT, **params)
    if step.leaf and step.leaf.name in version[2:]:  # unknown to us, so the plainest stands in
        step = replace(step, leaf=Leaf(algorithms_for(collective, version)[0].json_name))
    if not step.leaf or step.leaf.name not in ALGORITHM_NAMED:
        raise TunerError(
            f"the tuning file chooses no host-memory algorithm for {collective} of {size_bytes} B "
            f"on {shape}; run tuner explain on it"
        )
    given = dict(step.leaf.params)
    is_ring = step.leaf.name == CHAIN_TREE and CHAIN_PARAMS.items() <= given.items()
    algorithm = ALGORITHM_NAMED[IREDUCE_RING if is_ring else step.leaf.name]
    params |= {p.name: given.get(p.name, p.values[0]) for p in algorithm.parameters}
    return Candidate.of(collective, algorithm.name, **params)


def takes_effect(
    trees: Trees,
    version: Version,
    candidate: Candidate,
    shape: Shape,
    size_bytes: int,
    multi_threaded: bool = False,
) -> bool:
    """Tell whether the trees alone run the candidate on each communicator that its CVARs reach."""
    collective = candidate.collective
    call = Call(collective, world_of(shape), shape, size_bytes, multi_threaded=multi_threaded)
    plain = Selection.of(trees, version).follow(call)
    forced = Selection.of(trees, version, candidate).follow(call)
    ignored = {name for name in WAVE_DEFAULTS if candidate.get(name) is None}

    def run(step: Step) -> object:
        params = {n: v for n, v in step.leaf.params if n not in ignored} if step.leaf else None
        return step.layer, step.call, step.leaf and step.leaf.name, params

    wanted = {leaf.name for leaf in forced_leaves(candidate).values() if leaf}
    if candidate.get("composition") and not deciding_step(plain, collective):
        wanted -= ALGORITHM_NAMED.keys()  # no communicator is left for an algorithm to run on
    reached = {step.leaf.name for step in plain if step.leaf}
    return wanted <= reached and list(map(run, plain)) == list(map(run, forced))


def unlike_default(
    trees: Trees,
    version: Version,
    candidates: Iterable[Candidate],
    call: Call,
) -> list[Candidate]:
    """Keep the default, and the candidates that differ from what the trees run anyway."""
    usual = Selection.of(trees, version).follow(call)
    reached = {step.leaf.name for step in usual if step.leaf}

    def is_alike(candidate: Candidate) -> bool:
        forced = forced_leaves(candidate).get((Layer.MPIR, call.collective))
        if candidate.is_default or (forced and forced.name not in reached):
            return False
        steps = Selection.of(trees, version, candidate).follow(call)
        return _work(steps, call) == _work(usual, call)

    return [candidate for candidate in candidates if not is_alike(candidate)]


def _work(steps: list[Step], call: Call) -> list[object]:
    """List what runs, and on which ranks. On one node, the composition makes no difference."""
    work: list[object] = []
    for step in steps:
        if step.leaf and (step.layer is not Layer.CH4 or call.shape.nodes > 1):
            algorithm, given = ALGORITHM_NAMED.get(step.leaf.name), dict(step.leaf.params)
            parameters = algorithm.parameters if algorithm else ()
            values = [given.get(p.name, p.values[0]) for p in parameters]
            work.append((step.leaf.name, values, step.call.shape))
    return work


def deciding_step(steps: list[Step], collective: str) -> Step | None:
    """Return the collective's own step at the MPIR layer, preferring the one between nodes."""
    own = [s for s in steps if s.layer is Layer.MPIR and s.call.collective == collective]
    return min(own, key=lambda step: step.call.comm is CommKind.NODE, default=None)


def _parts(step: Step) -> list[tuple[Layer, Call]]:
    """Return the calls that a composition makes, in order."""
    call = step.call
    composition = COMPOSITION_NAMED.get(step.leaf.name) if step.leaf else None
    if composition and not composition.is_followed:
        return []
    if not composition or not composition.within_node:
        return [(Layer.MPIR, call)]
    if Needs.ONE_NODE in composition.needs:
        return [(Layer.POSIX, call)]
    if call.comm not in SPLIT_BY_NODE:
        return []
    inside = {name: (Layer.POSIX, call.within_node(name)) for name in composition.within_node}
    between = (Layer.MPIR, call.among_leaders()) if call.shape.nodes > 1 else None
    last = inside.pop("bcast", None)
    return [part for part in (*inside.values(), between, last) if part]


def _with_latencies(forced: Leaf, in_tree: Leaf | None) -> Leaf:
    """Give a forced wave the latencies of the tree's leaf, if that names the same algorithm."""
    if ("tree_type", WAVE) not in forced.params or not in_tree or in_tree.name != forced.name:
        return forced
    latencies = {name: value for name, value in in_tree.params if name in WAVE_DEFAULTS}
    return Leaf(forced.name, tuple((n, latencies.get(n, v)) for n, v in forced.params))
