"""A selection tree as MPICH walks it: the first key that matches wins, and there is no way back."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from algorithms.candidate import Value
from algorithms.mpich.terms import FILE_TREE_TYPES, Version
from tuning_json.mpich.calls import Fact
from tuning_json.mpich.conditions import COMMUNICATOR_FACTS, Condition, atoi, parse_condition
from tuning_json.mpich.leaves import Leaf, is_ignored
from tuning_json.mpich.regions import Region
from tuning_json.mpich.syntax import Entry, kept

LEAF_PREFIXES = ("algorithm=", "composition=")


@dataclass(frozen=True)
class Branch:
    condition: Condition
    then: "Node"
    source: Entry | None = field(default=None, compare=False)


# A level without branches matches nothing.
Node = Leaf | tuple[Branch, ...]
NO_MATCH: Node = ()


def leaf_entry(entries: tuple[Entry, ...]) -> Entry | None:
    """Return the key that makes this whole level a leaf, if any. Of several, the last counts."""
    return next((e for e in reversed(kept(entries)) if e.key.startswith(LEAF_PREFIXES)), None)


def build(entries: tuple[Entry, ...], version: Version, per_call: bool = False) -> Node:
    """Build the tree of parsed entries, without the keys that MPICH does not know."""
    if leaf := leaf_entry(entries):
        name, inside = leaf.key.partition("=")[2], kept(leaf.children or ())
        params = dict(_parameter(e.key) for e in inside if not is_ignored(e.key, name, version))
        return Leaf(name, tuple(params.items()), tuple(entry.spelling for entry in inside))
    branches = []
    for entry in kept(entries):
        if condition := parse_condition(entry.key, version, per_call):
            per_call |= condition.fact not in (None, Fact.COLLECTIVE, *COMMUNICATOR_FACTS)
            branches.append(
                Branch(condition, build(entry.children or (), version, per_call), entry)
            )
    return tuple(branches)


def choose(node: Node, facts: dict[Fact, object]) -> tuple[tuple[Branch, ...], Leaf | None]:
    """Return the branches that a call takes, and the leaf that it reaches."""
    path: list[Branch] = []
    while not isinstance(node, Leaf):
        branch = next((b for b in node if b.condition.holds(facts)), None)
        if not branch:
            return tuple(path), None
        path.append(branch)
        node = branch.then
    return tuple(path), node


def divide(
    level: tuple[Branch, ...], region: Region
) -> tuple[list[tuple[Branch, Region]], Region | None]:
    """Return each branch that is taken with its calls, and then the calls that take none."""
    taken = []
    rest: Region | None = region
    for branch in level:
        if not rest:
            break
        if inside := rest.where(branch.condition):
            taken.append((branch, inside))
            rest = rest.where(branch.condition, False)
    return taken, rest


def outcomes(node: Node, region: Region) -> Iterator[tuple[Leaf | None, Region]]:
    if isinstance(node, Leaf):
        yield node, region
        return
    taken, rest = divide(node, region)
    for branch, inside in taken:
        yield from outcomes(branch.then, inside)
    if rest:
        yield None, rest


def prune(node: Node, region: Region) -> Node:
    """Drop the tests whose answer is known within a region."""
    if isinstance(node, Leaf):
        return node
    taken, rest = divide(node, region)
    pruned = NO_MATCH if rest else None
    for branch, inside in reversed(taken):
        then = prune(branch.then, inside)
        pruned = then if pruned is None else fork(branch.condition, then, pruned)
    return pruned or NO_MATCH


def fork(condition: Condition, then: Node, otherwise: Node) -> Node:
    """Build an if and its else, joined into one level where they test the same thing."""
    if then == otherwise:
        return then
    if isinstance(otherwise, Leaf) or not otherwise:
        return (Branch(condition, then), Branch(condition.otherwise(), otherwise))
    following = otherwise[0]
    if following.condition.subject != condition.subject:
        return (Branch(condition, then), Branch(condition.otherwise(), otherwise))
    if following.then == then and _implies(condition, following.condition):
        return otherwise
    return (Branch(condition, then), *otherwise)


def _implies(one: Condition, other: Condition) -> bool:
    return (
        one.fact == other.fact
        and isinstance(one.values, range)
        and isinstance(other.values, range)
        and one.values.stop <= other.values.stop
    )


def _parameter(key: str) -> tuple[str, Value]:
    name, _, value = key.partition("=")
    if name == "tree_type":
        return name, value if value in FILE_TREE_TYPES else "kary"
    return name, value if name == "ccl" else atoi(value)
