"""Grafting a decision table onto MPICH's selection trees.

Each rule becomes claims: what it asks of each layer, in the terms that a tree can test. Each
layer's tree is then rebuilt around its claims.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, algorithms_for, composition_of
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import DOUBLE_BYTES, INT_MAX, SUPPORTED_VERSIONS, Version
from tuning_json.mpich.builtin import Layer, Trees
from tuning_json.mpich.calls import ALL_COLLECTIVES, INNER_COMMS_ALIKE_SINCE, CommKind, Fact
from tuning_json.mpich.conditions import COMMUNICATOR_FACTS, DEFINED_FOR, Condition, condition
from tuning_json.mpich.leaves import (
    COMPOSITION_NAMED,
    Leaf,
    forced_leaves,
    guard,
    kinds_of,
    leaf_prefix,
)
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.regions import Region, Test
from tuning_json.mpich.selection_tree import NO_MATCH, Branch, Node, fork, outcomes, prune
from tuning_json.mpich.syntax import Document, dump, parse, to_document
from tuning_json.table import Rule

_Keys = list[tuple[str, bool]]
_TINY_BYTES = 16  # blocks below this all take the same time
# With fewer elements than ranks, these leave the whole buffer to one rank.
_CUT_BY_RANKS = ("k_reduce_scatter_allgather", "tsp_recexch_reduce_scatter_recexch_allgatherv")

_FIRST_SUBJECTS = ("comm_type", "is_commutative")


@dataclass(frozen=True)
class Claim:
    """A rule's choice at one layer, for the calls that pass the tests."""

    layer: Layer
    collective: str
    tests: tuple[Test, ...]
    choice: Node | None  # None keeps the base tree's, which is what the rule was timed with
    precedence: tuple[object, ...]  # the lowest wins where a tree cannot tell two claims apart


def _claims_of(rules: Iterable[Rule], base_ch4: Node, version: Version) -> list[Claim]:
    """Return the rules' claims in order of precedence, whatever the order of the rules."""
    bands = (band for rule in rules for each in rule.for_each_ppn() for band in _bands(each))
    claims = [
        replace(claim, tests=(*claim.tests, *((condition(key, version), False) for key in short)))
        for band in bands
        for part, short in _by_count(band)
        for claim in _claims(part, base_ch4, version)
    ]
    return sorted(claims, key=lambda claim: claim.precedence)


def _bands(rule: Rule) -> Iterator[Rule]:
    """Split a rule into parts whose node counts are within 1.5x, if a file tests its total size.

    All rules are cut at the same counts: the powers of two, and halfway between.
    """
    first = rule.min_nodes
    while COLLECTIVES[rule.collective].size_key == "total_msg_size":
        power = 1 << (first - 1).bit_length()
        last = power * 3 // 4 if first <= power * 3 // 4 else power
        if last >= rule.max_nodes:
            break
        yield replace(rule, min_nodes=first, max_nodes=last)
        first = last + 1
    yield replace(rule, min_nodes=first)


def _by_count(rule: Rule) -> Iterator[tuple[Rule, list[str]]]:
    """Yield the rule in parts, each with the keys of the calls that have too few elements for it.

    Where the timed doubles were enough for the algorithm, a wider type must be too. A leaf's own
    guard would still leave such a call in the rule's flat composition.
    """
    algorithm, composition = algorithm_of(rule.candidate), composition_of(rule.candidate)
    is_flat = composition and not composition.within_node
    ranks = rule.max_nodes * (rule.ppn if is_flat or not composition else 1)
    short, timed_from = Needs.COUNT_AT_LEAST_POW2.key, DOUBLE_BYTES << ranks.bit_length() - 1
    if algorithm and algorithm.name in _CUT_BY_RANKS:
        short, timed_from = f"count<={ranks - 1}", DOUBLE_BYTES * ranks
    elif not (is_flat and COLLECTIVES[rule.collective].reduces):
        timed_from = rule.max_bytes + 1
    elif algorithm and Needs.COUNT_AT_LEAST_POW2 in algorithm.needs:
        timed_from = 0
    elif algorithm and algorithm.name != "nb":  # MPICH's own choices go by the count
        timed_from = rule.max_bytes + 1
    if rule.min_bytes < timed_from:
        yield replace(rule, max_bytes=min(rule.max_bytes, timed_from - 1)), []
    if rule.max_bytes >= timed_from:
        yield replace(rule, min_bytes=max(rule.min_bytes, timed_from)), [short]


def _claims(rule: Rule, base_ch4: Node, version: Version) -> Iterator[Claim]:
    forced = forced_leaves(rule.candidate)
    own = rule.collective
    yield from _claim(rule, Layer.CH4, own, None, version)
    whole = Region.of(own, version).passing(_tests(rule, own, None, version))
    if not whole:
        return
    for leaf, region in outcomes(forced.get((Layer.CH4, own)) or base_ch4, whole):
        part = _within(rule, region)
        composition = COMPOSITION_NAMED.get(leaf.name) if leaf else None
        if not composition or not composition.within_node:
            yield from _algorithm_claims(part, None, version)
            continue
        by_node = Needs.ONE_NODE not in composition.needs
        inside = CommKind.NODE if by_node else None
        if by_node:
            yield from _algorithm_claims(part, CommKind.LEADERS, version)
        for inner in composition.within_node:
            yield from _claim(part, Layer.POSIX, inner, inside, version)
        if own in composition.within_node and not forced.get((Layer.POSIX, own)):
            # Left to itself, the shared-memory layer passes on only multi-threaded calls.
            threads = [] if (Layer.POSIX, own) in forced else [("is_multi_threaded=no", False)]
            yield from _algorithm_claims(part, inside, version, threads if by_node else [])


def _algorithm_claims(
    rule: Rule, inner: CommKind | None, version: Version, also: Iterable[tuple[str, bool]] = ()
) -> Iterator[Claim]:
    for collective in (rule.collective, f"i{rule.collective}"):
        yield from _claim(rule, Layer.MPIR, collective, inner, version, also)


def _claim(
    rule: Rule,
    layer: Layer,
    collective: str,
    inner: CommKind | None,
    version: Version,
    also: Iterable[tuple[str, bool]] = (),
) -> Iterator[Claim]:
    """Yield the claim at one layer, for MPICH's `inner` communicator or else the program's own."""
    forced = forced_leaves(rule.candidate)
    borrowed = collective != rule.collective
    tests = _tests(rule, collective, inner, version)
    tests += [(condition(key, version), holds) for key, holds in also]
    choice: Node | None = None
    if (layer, collective) in forced:
        leaf = forced[layer, collective]
        choice = leaf or NO_MATCH
        if leaf:
            tests += [guard(need, version) for need in kinds_of(layer, version)[leaf.name].needs]
    elif borrowed:
        return
    larger_first = (-rule.ppn, -rule.max_nodes, rule.min_bytes, rule.collective)
    precedence = (borrowed, inner is CommKind.NODE, *larger_first)
    yield Claim(layer, collective, tuple(tests), choice, precedence)


def _tests(rule: Rule, collective: str, inner: CommKind | None, version: Version) -> list[Test]:
    keys: _Keys = [("comm_type=intra", True)]
    if collective in DEFINED_FOR["is_op_built_in"]:
        keys.append((Needs.BUILT_IN_OP.key, True))
    elif collective in DEFINED_FOR["is_commutative"]:
        keys.append((Needs.COMMUTATIVE.key, True))
    if collective in DEFINED_FOR["is_sendbuf_inplace"]:  # in place, the send count means nothing
        keys.append((Needs.NOT_IN_PLACE.key, True))
    keys += _communicator_keys(rule, inner, version)
    own = COLLECTIVES[rule.collective]
    if own.size_key and not rule.is_for_every_size:
        # Only totals that mean one of the rule's sizes on every one of its rank counts.
        fewest, most = rule.min_nodes * rule.ppn, rule.max_nodes * rule.ppn
        low = own.key_bytes(rule.min_bytes, fewest if rule.min_bytes < _TINY_BYTES else most)
        high = own.key_bytes(rule.max_bytes, fewest)
        keys += _between(own.size_key, low, high)
    return [(condition(key, version), holds) for key, holds in keys]


def _communicator_keys(rule: Rule, inner: CommKind | None, version: Version) -> _Keys:
    if inner is None:
        low, high = rule.min_nodes * rule.ppn, rule.max_nodes * rule.ppn
        keys = [
            (f"comm_hierarchy={'flat' if rule.ppn == 1 else 'parent'}", True),
            (f"comm_avg_ppn<{rule.ppn}", False),
            (f"comm_avg_ppn<={rule.ppn}", True),
        ]
    else:
        leaders = inner is CommKind.LEADERS
        low, high = (rule.min_nodes, rule.max_nodes) if leaders else (rule.ppn, rule.ppn)
        if version >= INNER_COMMS_ALIKE_SINCE:
            keys = [("comm_hierarchy=flat", True), ("comm_avg_ppn<=1", False)]
        else:
            keys = [(f"comm_hierarchy={'node_roots' if leaders else 'node'}", True)]
    # A lone leader has nothing to send, and ireduce's trees abort there.
    return keys + _between("comm_size", max(low, 2), high)


def _between(subject: str, low: int, high: int) -> _Keys:
    return [
        (f"{subject}<={min(low - 1, INT_MAX)}", False),
        (f"{subject}<={min(high, INT_MAX)}", True),
    ]


def _within(rule: Rule, region: Region) -> Rule:
    ranks, sizes = region.span(Fact.RANKS), region.span(Fact.BYTES)
    rule = replace(rule, min_nodes=-(-ranks[0] // rule.ppn), max_nodes=ranks[-1] // rule.ppn)
    if rule.is_for_every_size:
        return rule
    return replace(
        rule, min_bytes=max(rule.min_bytes, sizes[0]), max_bytes=min(rule.max_bytes, sizes[-1])
    )


def graft(base: Trees, rules: Sequence[Rule], version: Version) -> Trees:
    """Return the base trees with the rules added. A layer that no rule changes keeps its text."""
    claims = _claims_of(rules, load_tree(base.ch4, Layer.CH4, version), version)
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
    """Set the latencies in all tree leaves, since a pinned wave reads any that a call reaches."""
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
    """Build a tree that gives each call the first claim that it meets, or the base's choice."""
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
    """Return the claims that can win in a region, up to the last that differs from the base."""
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
    """Return a sort key that puts coarse tests first, so that the base tree is repeated least.

    Tests of the communicator lead: MPICH answers them once, but only up to the first other test.
    """
    assert test.fact
    first = [test.subject != subject for subject in _FIRST_SUBJECTS]
    threshold = test.values.stop if isinstance(test.values, range) else 0
    per_call = test.fact not in COMMUNICATOR_FACTS
    return (per_call, *first, list(Fact).index(test.fact), threshold, test.key)


def _by_collective(text: str, layer: Layer, version: Version) -> Document:
    """Return the file with one key per collective at its top, as nearly every file already has."""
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
