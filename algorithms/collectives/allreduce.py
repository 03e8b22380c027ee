"""Every rank gets the reduction of all ranks' blocks."""

from algorithms.collectives.base import Block, Collective

ALLREDUCE = Collective(
    "allreduce",
    parameters=("send", "receive", "count", "type", "op"),
    result=lambda rank, ranks, root: [Block(None)],
    schedules="algorithms.schedules.allreduce:SCHEDULES",
)
IALLREDUCE = ALLREDUCE._replace(
    name="iallreduce",
    schedules="algorithms.schedules.allreduce:NONBLOCKING_SCHEDULES",
    is_blocking=False,
)
