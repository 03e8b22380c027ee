"""The other ranks get the root's block."""

from algorithms.collectives.base import Block, Collective

BCAST = Collective(
    "bcast",
    parameters=("buffer", "count", "type", "root"),
    result=lambda rank, ranks, root: [] if rank == root else [Block(root)],
    schedules="algorithms.schedules.bcast:SCHEDULES",
)
IBCAST = BCAST._replace(
    name="ibcast", schedules="algorithms.schedules.bcast:NONBLOCKING_SCHEDULES", is_blocking=False
)
