"""Regions and leaves in words."""

from topology.units import format_size
from tuning_json.findings import shown
from tuning_json.mpich.calls import NO_LIMIT, SPLIT_BY_NODE, CommKind, Fact, Operation
from tuning_json.mpich.leaves import Leaf
from tuning_json.mpich.regions import EVERY_VALUE, Region, possible_comms

_COMM_GROUPS = {
    SPLIT_BY_NODE: "several ranks per node",
    SPLIT_BY_NODE - {CommKind.ONE_NODE}: "several ranks per node on several nodes",
}
_YES_AND_NO = {
    Fact.POW2: ("power-of-two ranks", "ranks not a power of two"),
    Fact.THREADED: ("MPI_THREAD_MULTIPLE", "below MPI_THREAD_MULTIPLE"),
    Fact.IN_PLACE: ("in place", "not in place"),
    Fact.REGULAR: ("equal blocks", "unequal blocks"),
    Fact.SHORT: ("count<pow2", "count>=pow2"),
}


def describe(region: Region) -> str:
    """Describe all that sets a region apart within its collective."""
    spans = [
        f"{label} {describe_span(fact, region.span(fact))}"
        for label, fact in (("ranks", Fact.RANKS), ("size", Fact.BYTES))
        if region.values[fact] != EVERY_VALUE[fact]
    ]
    return "; ".join(spans + other_conditions(region)) or "all"


def other_conditions(region: Region) -> list[str]:
    """List what sets a region apart, other than its collective, ranks and size."""
    words = _communicators(region)
    for fact, values in region.values.items():
        if values == EVERY_VALUE[fact]:
            continue
        if fact in _YES_AND_NO:
            words.append(_YES_AND_NO[fact][False in values])
        elif fact is Fact.OPERATION:
            names = (_operation_name(op) for op in Operation if op in values)
            words.append(f"{' or '.join(names)} operations")
        elif fact is Fact.HALF_PPN and SPLIT_BY_NODE.intersection(region.values[Fact.COMM]):
            words.append(f"ranks per node {_ranks_per_node(region.span(fact))}")
        elif fact in (Fact.TOTAL_BYTES, Fact.COUNT):
            label = "count" if fact is Fact.COUNT else "total size"
            words.append(f"{label} {describe_span(fact, region.span(fact))}")
    return words


def describe_span(fact: Fact, span: range) -> str:
    show = format_size if fact in (Fact.BYTES, Fact.TOTAL_BYTES) else str
    if span == EVERY_VALUE[fact]:
        return "any"
    if span.stop == NO_LIMIT:
        return f"over {show(span.start - 1)}"
    return show(span[0]) if len(span) == 1 else f"{show(span[0])} to {show(span[-1])}"


def describe_leaf(leaf: Leaf | None) -> str:
    if not leaf:
        return "no match"
    return " ".join([leaf.name, *(shown(f"{name}={value}") for name, value in leaf.params)])


def leaf_as_json(leaf: Leaf | None) -> dict[str, object]:
    return {"algorithm": leaf and leaf.name, "params": dict(leaf.params if leaf else ())}


def _operation_name(operation: Operation) -> str:
    return "commutative user" if operation is Operation.COMMUTATIVE else operation.value


def _communicators(region: Region) -> list[str]:
    comms = region.values[Fact.COMM]
    others = {comm for comm in possible_comms(region.span(Fact.RANKS)) if comm not in comms}
    if others <= {CommKind.INTER}:
        return []
    own = _names({comm for comm in CommKind if comm in comms})
    excepted = _names(others - {CommKind.INTER})
    return [" or ".join(own) if len(own) <= len(excepted) else f"except {' or '.join(excepted)}"]


def _names(comms: set[CommKind]) -> list[str]:
    for group, name in _COMM_GROUPS.items():
        if group <= comms:
            return [name, *_names(comms - group)]
    return [comm.value for comm in CommKind if comm in comms]


def _ranks_per_node(halves: range) -> str:
    low, high = halves[0], halves[-1]
    if low == high and low % 2 == 0:
        return str(low // 2)
    bounds = [f"over {low // 2}" if low % 2 else f"from {low // 2}"]
    if halves.stop != NO_LIMIT:
        bounds.append(f"below {high // 2 + 1}" if high % 2 else f"up to {high // 2}")
    return " and ".join(bounds)
