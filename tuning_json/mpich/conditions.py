"""The keys of a selection tree, and what each means to MPICH."""

import re
from dataclasses import dataclass
from functools import cache

from algorithms.mpich.terms import Version
from tuning_json.mpich.calls import (
    ALL_COLLECTIVES,
    INNER_COMMS_ALIKE_SINCE,
    SPLIT_BY_NODE,
    CommKind,
    Fact,
    Operation,
    with_nonblocking,
)

Values = range | frozenset[object]

THRESHOLDS = {
    "comm_size": Fact.RANKS,
    "comm_avg_ppn": Fact.HALF_PPN,
    "avg_msg_size": Fact.BYTES,
    "total_msg_size": Fact.TOTAL_BYTES,
    "count": Fact.COUNT,
}
THRESHOLD_KEY = re.compile(
    r"(comm_size|comm_avg_ppn|avg_msg_size|total_msg_size|count(?=<=))(<=?)(.*)", re.DOTALL
)
# MPICH settles these once per communicator, until it meets a condition of another kind.
COMMUNICATOR_FACTS = (Fact.COMM, Fact.HALF_PPN, Fact.RANKS, Fact.POW2)

_OPPOSITES = {"yes": "no", "no": "yes", "intra": "inter", "inter": "intra"}
_REDUCTIONS = "allreduce reduce"
# Testing one of these in any other collective aborts the call.
DEFINED_FOR = {
    "is_sendbuf_inplace": with_nonblocking("alltoall alltoallv alltoallw"),
    "is_commutative": with_nonblocking(f"{_REDUCTIONS} reduce_scatter reduce_scatter_block"),
    "is_op_built_in": with_nonblocking(_REDUCTIONS),
    "is_block_regular": with_nonblocking("reduce_scatter"),
    "avg_msg_size": with_nonblocking(f"{_REDUCTIONS} bcast alltoall"),
    "count": (
        "bcast",
        *with_nonblocking(
            f"{_REDUCTIONS} allgather allgatherv reduce_scatter reduce_scatter_block"
        ),
    ),
    "total_msg_size": with_nonblocking(
        f"{_REDUCTIONS} bcast alltoall alltoallv alltoallw allgather allgatherv gather scatter "
        "reduce_scatter reduce_scatter_block"
    ),
}


@dataclass(frozen=True)
class Condition:
    """A key's test, which holds where `fact` is among `values`. A catch-all has no fact."""

    key: str
    fact: Fact | None = None
    values: Values = frozenset()
    either_way: frozenset[object] = frozenset()  # values for which it may hold or fail

    @property
    def subject(self) -> str:
        return re.split("[<=]", self.key)[0]

    @property
    def may_end_a_level(self) -> bool:
        """Whether this key may be last. After a threshold, MPICH needs another key to start."""
        return self.fact is None or self.subject not in THRESHOLDS

    def holds(self, facts: dict[Fact, object]) -> bool:
        return self.fact is None or facts[self.fact] in self.values

    def otherwise(self) -> "Condition":
        """Return the catch-all to follow this key, spelt as its opposite where there is one."""
        answer = _OPPOSITES.get(self.key.partition("=")[2], "any")
        return Condition(f"{self.subject}={answer}")


def parse_condition(key: str, version: Version, per_call: bool = False) -> Condition | None:
    """Return a key's meaning, if any. Set `per_call` if a test of the message came before it."""
    if known := named_conditions(version).get(key):
        return known
    if match := THRESHOLD_KEY.fullmatch(key):
        subject, relation, number = match[1], match[2], atoi(match[3])
        if subject == "comm_avg_ppn":
            return Condition(key, Fact.HALF_PPN, range(2 * number + (relation == "<=")))
        if relation == "<" and subject == "comm_size":
            # Its meaning depends on its place, so it is respelt in the form that does not.
            key = f"comm_size<={number if per_call else number - 1}"
            return parse_condition(key, version)
        return Condition(key, THRESHOLDS[subject], range(number + (relation == "<=")))
    if key == "any" or (key.endswith("=any") and not key.startswith("collective=")):
        return Condition(key)
    return None


def condition(key: str, version: Version) -> Condition:
    """Parse a key that we write ourselves."""
    parsed = parse_condition(key, version)
    assert parsed, key
    return parsed


def atoi(text: str) -> int:
    """Read a number as C's atoi does: the leading digits, saturated to 64 bits and cut to 32."""
    match = re.match(r"\s*([+-]?)0*([0-9]{0,20})", text)
    assert match
    wide = max(-(1 << 63), min(int(match[1] + (match[2] or "0")), (1 << 63) - 1))
    return (wide + (1 << 31)) % (1 << 32) - (1 << 31)


@cache
def named_conditions(version: Version) -> dict[str, Condition]:
    """Return the condition of every key that holds no number."""
    comms, operations, both = frozenset(CommKind), frozenset(Operation), frozenset({True, False})
    alike = version >= INNER_COMMS_ALIKE_SINCE
    unsplit = comms - SPLIT_BY_NODE
    table: dict[str, tuple[Fact, frozenset[object] | set[object]]] = {
        "comm_type=intra": (Fact.COMM, comms - {CommKind.INTER}),
        "comm_type=inter": (Fact.COMM, {CommKind.INTER}),
        "comm_size=pow2": (Fact.POW2, {True}),
        "comm_size=node_comm_size": (
            Fact.COMM,
            {CommKind.ONE_NODE, CommKind.SELF} if alike else {CommKind.ONE_NODE},
        ),
        "count<pow2": (Fact.SHORT, {True}),
        "comm_hierarchy=parent": (Fact.COMM, SPLIT_BY_NODE),
        "comm_hierarchy=node_roots": (Fact.COMM, unsplit if alike else {CommKind.LEADERS}),
        "comm_hierarchy=node": (Fact.COMM, unsplit if alike else {CommKind.NODE}),
        "comm_hierarchy=flat": (
            Fact.COMM,
            unsplit if alike else unsplit - {CommKind.LEADERS, CommKind.NODE},
        ),
    }
    questions: dict[str, tuple[Fact, frozenset[object], set[object]]] = {
        "is_multi_threaded": (Fact.THREADED, both, {True}),
        "is_sendbuf_inplace": (Fact.IN_PLACE, both, {True}),
        "is_block_regular": (Fact.REGULAR, both, {True}),
        "is_op_built_in": (Fact.OPERATION, operations, {Operation.BUILT_IN}),
        "is_commutative": (Fact.OPERATION, operations, {Operation.BUILT_IN, Operation.COMMUTATIVE}),
        "is_node_consecutive": (
            Fact.COMM,
            comms,
            {CommKind.BLOCKS} if alike else {CommKind.BLOCKS, CommKind.ONE_NODE},
        ),
    }
    for subject, (fact, every, yes) in questions.items():
        table[f"{subject}=yes"] = (fact, yes)
        table[f"{subject}=no"] = (fact, every - yes)
    for name in ALL_COLLECTIVES:
        table[f"collective={name}"] = (Fact.COLLECTIVE, {name})
    # 5.0 also looks at the nodes of an inter-communicator, which we do not model.
    unsure = frozenset({CommKind.INTER} if alike else ())
    return {
        key: Condition(key, fact, frozenset(values), frozenset() if "comm_type" in key else unsure)
        for key, (fact, values) in table.items()
    }
