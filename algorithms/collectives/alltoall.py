"""Every rank gets its own block from each rank."""

from algorithms.collectives.base import Block, Collective

ALLTOALL = Collective(
    "alltoall",
    parameters=("send", "count", "type", "receive", "count", "type"),
    result=lambda rank, ranks, root: [Block(sender, rank) for sender in range(ranks)],
    schedules="algorithms.schedules.alltoall:SCHEDULES",
    scatters=True,
    gathers=True,
)
