"""The calls for which two trees of one layer choose differently."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from algorithms.mpich.terms import Version
from topology.errors import TunerError
from tuning_json.mpich.calls import ALL_COLLECTIVES, NO_LIMIT, WITHOUT_INTER, CommKind, Fact
from tuning_json.mpich.conditions import Values
from tuning_json.mpich.leaves import Leaf
from tuning_json.mpich.regions import Region, fewest_ranks, possible_comms
from tuning_json.mpich.selection_tree import Node, divide

MAX_COMPARISONS = 50_000
_ORDER = (Fact.RANKS, Fact.BYTES, Fact.TOTAL_BYTES)


@dataclass(frozen=True)
class Difference:
    collective: str
    region: Region
    before: Leaf | None
    after: Leaf | None


def differences(before: Node, after: Node, version: Version) -> list[Difference]:
    """List the differences by collective, ranks and size, joining neighbours that are alike."""
    found = []
    comparisons = count()
    for collective in ALL_COLLECTIVES:
        calls: Region | None = Region.of(collective, version)
        if calls and collective in WITHOUT_INTER:
            calls = calls.with_values(Fact.COMM, frozenset(CommKind) - {CommKind.INTER})
        assert calls
        regions = defaultdict(list)
        for one, other, region in _compare(before, after, calls, comparisons):
            regions[one, other].append(region)
        own = [
            Difference(collective, _tightened(region), *choices)
            for choices, parts in regions.items()
            for region in _joined([_widened(part) for part in _joined(parts)])
        ]
        found += sorted(own, key=lambda d: [d.region.span(f)[0] for f in _ORDER])
    return found


def _compare(
    one: Node, other: Node, region: Region, comparisons: Iterator[int]
) -> Iterator[tuple[Leaf | None, Leaf | None, Region]]:
    if one == other:
        return
    if _keys(one) == _keys(other) and one and other and not isinstance(one, Leaf):
        assert not isinstance(other, Leaf)
        twins = {id(mine): theirs.then for mine, theirs in zip(one, other, strict=True)}
        for branch, inside in divide(one, region)[0]:
            yield from _compare(branch.then, twins[id(branch)], inside, comparisons)
    elif _keys(one):
        for node, inside in _parts(one, region, comparisons):
            yield from _compare(node, other, inside, comparisons)
    elif _keys(other):
        for node, inside in _parts(other, region, comparisons):
            yield from _compare(one, node, inside, comparisons)
    elif (choices := (_choice(one), _choice(other)))[0] != choices[1]:
        yield *choices, region


def _parts(node: Node, region: Region, comparisons: Iterator[int]) -> list[tuple[Node, Region]]:
    assert not isinstance(node, Leaf)
    if any(next(comparisons) > MAX_COMPARISONS for _ in node):
        raise TunerError(
            f"the files take more than the limit of {MAX_COMPARISONS:,} comparisons; "
            "compare single calls with tuner explain"
        )
    taken, rest = divide(node, region)
    return [(branch.then, inside) for branch, inside in taken] + ([((), rest)] if rest else [])


def _keys(node: Node) -> list[str]:
    return [] if isinstance(node, Leaf) else [branch.condition.key for branch in node]


def _choice(node: Node) -> Leaf | None:
    """Return a node's leaf, if it is one, with its parameters sorted: their order means nothing."""
    return Leaf(node.name, tuple(sorted(node.params))) if isinstance(node, Leaf) else None


def _joined(regions: list[Region]) -> list[Region]:
    while True:
        before = len(regions)
        for fact in reversed(Fact):
            alike = defaultdict(list)
            for region in regions:
                alike[tuple(region.values[f] for f in Fact if f is not fact)].append(region)
            regions = [
                Region(group[0].version, {**group[0].values, fact: values})
                for group in alike.values()
                for values in _united([region.values[fact] for region in group])
            ]
        if len(regions) == before:
            return regions


def _widened(region: Region) -> Region:
    """Add the communicators that cannot have these ranks, so that they do not prevent a join."""
    impossible = frozenset(CommKind).difference(possible_comms(region.span(Fact.RANKS)))
    comms = impossible.union(region.values[Fact.COMM])
    return Region(region.version, {**region.values, Fact.COMM: comms})


def _tightened(region: Region) -> Region:
    region = region.with_values(Fact.RANKS, region.span(Fact.RANKS)) or region
    ranks = region.span(Fact.RANKS)
    if ranks.stop == NO_LIMIT:
        return region
    return region.with_values(Fact.RANKS, range(fewest_ranks(region), ranks.stop)) or region


def _united(parts: list[Values]) -> list[Values]:
    spans = sorted((part for part in parts if isinstance(part, range)), key=lambda span: span.start)
    if not spans:
        return [frozenset().union(*parts)]
    united = spans[:1]
    for span in spans[1:]:
        if span.start <= united[-1].stop:
            united[-1] = range(united[-1].start, max(united[-1].stop, span.stop))
        else:
            united.append(span)
    return list(united)
