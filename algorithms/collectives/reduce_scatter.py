"""Every rank gets its own block of the reduction."""

from algorithms.collectives.base import Block, Collective

REDUCE_SCATTER = Collective(
    "reduce_scatter",
    parameters=("send", "receive", "shares", "type", "op"),
    result=lambda rank, ranks, root: [Block(None, rank)],
    schedules="algorithms.schedules.reduce_scatter:SCHEDULES",
    scatters=True,
    size_key="total_msg_size",
)
REDUCE_SCATTER_BLOCK = REDUCE_SCATTER._replace(
    name="reduce_scatter_block",
    parameters=("send", "receive", "count", "type", "op"),
)
