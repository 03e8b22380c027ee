"""The root gets the reduction of all ranks' blocks."""

from algorithms.collectives.base import Block, Collective

REDUCE = Collective(
    "reduce",
    parameters=("send", "receive", "count", "type", "op", "root"),
    result=lambda rank, ranks, root: [Block(None)] if rank == root else [],
    schedules="algorithms.schedules.reduce:SCHEDULES",
    hands_over_to="ireduce",  # it has no tree of its own
)
IREDUCE = REDUCE._replace(
    name="ireduce",
    schedules="algorithms.schedules.reduce:NONBLOCKING_SCHEDULES",
    is_blocking=False,
    hands_over_to=None,
)
