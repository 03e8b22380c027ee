"""No rank leaves before all have entered."""

from algorithms.collectives.base import Collective

BARRIER = Collective(
    "barrier",
    parameters=(),
    result=lambda rank, ranks, root: [],
    schedules="algorithms.schedules.barrier:SCHEDULES",
    size_key=None,
)
