"""Grafts a decision table onto MPICH's selection trees."""

from collections.abc import Mapping, Sequence

from algorithms.mpich.catalog import algorithms_for
from algorithms.mpich.terms import SUPPORTED_VERSIONS, Version
from tuning_json.mpich.builtin import Layer, Trees
from tuning_json.mpich.calls import ALL_COLLECTIVES, Fact
from tuning_json.mpich.claims import Claim, claims_of
from tuning_json.mpich.conditions import COMMUNICATOR_FACTS, Condition, condition
from tuning_json.mpich.leaves import Leaf, kinds_of, leaf_prefix
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.regions import Region
from tuning_json.mpich.selection_tree import NO_MATCH, Branch, Node, fork, prune
from tuning_json.mpich.syntax import Document, dump, parse, to_document
from tuning_json.table import Rule

_FIRST_SUBJECTS = ("comm_type", "is_commutative")


def graft(base: Trees, rules: Sequence[Rule], version: Version) -> Trees:
    """The base trees with the rules added. A layer that no rule changes keeps its text."""
    claims = claims_of(rules, load_tree(base.ch4, Layer.CH4, version), version)
    grafted = base
    for layer in Layer:
        tree = load_tree(base.text(layer), layer, version)
        changed = {}
        for collective in ALL_COLLECTIVES:
            own = [c for c in claims if (c.layer, c.collective) == (layer, collective)]
            region = Region.of(collective, version)
            if own and (node := _decide(own, tree, region)) != prune(tree, region):
                changed[collective] = node
        if changed:
            document = _by_collective(base.text(layer), layer, version)
            for collective, node in changed.items():
                document[f"collective={collective}"] = _document(node, layer, collective, version)
            grafted = grafted.with_layer(layer, dump(document))
    return grafted


def set_wave_latencies(trees: Trees, collective: str, latencies: Mapping[str, int]) -> Trees:
    """Sets the latencies in all tree leaves, since a pinned wave reads any that a call reaches."""
    offered = algorithms_for(collective, SUPPORTED_VERSIONS[-1])
    leaves = {f"algorithm={algorithm.json_name}" for algorithm in offered if algorithm.wave_in_leaf}

    def rewrite(level: Document) -> Document:
        return {
            key: with_latencies(below) if key.replace(" ", "") in leaves else rewrite(below)
            for key, below in level.items()
        }

    def with_latencies(params: Document) -> Document:
        others = [key for key in params if key.partition("=")[0].strip() not in latencies]
        return {key: {} for key in [*others, *(f"{n}={value}" for n, value in latencies.items())]}

    before = to_document(parse(trees.mpir))
    after = rewrite(before)
    return trees if after == before else trees.with_layer(Layer.MPIR, dump(after))


def _decide(claims: list[Claim], base: Node, region: Region) -> Node:
    """A tree in which each call gets the first claim that it meets, or else the base's choice."""
    live = _contenders(claims, base, region)
    if not live:
        return prune(base, region)
    if not _open_tests(live[0], region):
        assert live[0].choice is not None
        return live[0].choice
    test = min((t for claim in live for t in _open_tests(claim, region)), key=_asking_order)
    inside, outside = region.where(test), region.where(test, False)
    assert inside and outside
    return fork(test, _decide(live, base, inside), _decide(live, base, outside))


def _contenders(claims: list[Claim], base: Node, region: Region) -> list[Claim]:
    """The claims that can win in a region, up to the last one that differs from the base."""
    live: list[Claim] = []
    needed = 0
    for claim in claims:
        if inside := region.passing(claim.tests):
            live.append(claim)
            if claim.choice is not None and prune(base, inside) != claim.choice:
                needed = len(live)
            if not _open_tests(claim, region):
                break
    return live[:needed]


def _open_tests(claim: Claim, region: Region) -> list[Condition]:
    return [test for test, holds in claim.tests if region.where(test, not holds)]


def _asking_order(test: Condition) -> tuple[object, ...]:
    """Coarse questions first, so that the base tree is repeated least.

    Those about the communicator lead: MPICH answers them once, but only up to the first other one.
    """
    assert test.fact
    first = [test.subject != subject for subject in _FIRST_SUBJECTS]
    threshold = test.values.stop if isinstance(test.values, range) else 0
    per_call = test.fact not in COMMUNICATOR_FACTS
    return (per_call, *first, list(Fact).index(test.fact), threshold, test.key)


def _by_collective(text: str, layer: Layer, version: Version) -> Document:
    """The file with one key per collective at its top, as nearly every file already is."""
    entries = parse(text)
    if all(entry.key.startswith("collective=") for entry in entries):
        return {key.replace(" ", ""): below for key, below in to_document(entries).items()}
    tree = load_tree(text, layer, version)
    nodes = {name: prune(tree, Region.of(name, version)) for name in ALL_COLLECTIVES}
    return {
        f"collective={name}": _document(node, layer, name, version)
        for name, node in nodes.items()
        if node
    }


def _document(node: Node, layer: Layer, collective: str, version: Version) -> Document:
    kinds = kinds_of(layer, version).values()
    # No leaf says "pass this on", and no level may be empty. A branch that cannot match does it.
    unreached = Leaf(next(kind.json_name for kind in kinds if kind.collective == collective))

    def write(node: Node, outer: Region) -> Document:
        if isinstance(node, Leaf):
            params: Document = {key: {} for key in node.keys}
            return {leaf_prefix(layer) + node.name: params}
        if not node:
            keys = ("comm_type=inter", "comm_type=intra")
            never = next(key for key in keys if not outer.where(condition(key, version)))
            return {never: write(unreached, outer)}
        level: Document = {}
        rest: Region | None = outer
        for branch in _without_idle_end(node):
            inside = rest and rest.where(branch.condition)
            level.setdefault(branch.condition.key, write(branch.then, inside or outer))
            rest = rest and rest.where(branch.condition, False)
        return level

    return write(node, Region.of(collective, version))


def _without_idle_end(level: tuple[Branch, ...]) -> tuple[Branch, ...]:
    if len(level) > 1 and level[-1].then == NO_MATCH and level[-2].condition.may_end_a_level:
        return level[:-1]
    return level
