"""Every rank gets all ranks' blocks."""

from algorithms.collectives.base import Block, Collective

ALLGATHER = Collective(
    "allgather",
    parameters=("send", "count", "type", "receive", "count", "type"),
    result=lambda rank, ranks, root: [Block(sender) for sender in range(ranks)],
    schedules="algorithms.schedules.allgather:SCHEDULES",
    gathers=True,
    size_key="total_msg_size",
)
ALLGATHERV = ALLGATHER._replace(
    name="allgatherv",
    parameters=("send", "count", "type", "receive", "counts", "offsets", "type"),
)
