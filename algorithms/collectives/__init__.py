"""The collectives that we tune, one to a file. Every rank imports this, so it imports little."""

from algorithms.collectives.allreduce import ALLREDUCE
from algorithms.collectives.base import Block, Collective
from algorithms.collectives.bcast import BCAST
from algorithms.collectives.reduce import IREDUCE, REDUCE
from topology.errors import TunerError, suggest

__all__ = ["COLLECTIVES", "Block", "Collective", "collective"]

COLLECTIVES = {each.name: each for each in (ALLREDUCE, BCAST, REDUCE, IREDUCE)}


def collective(name: str) -> Collective:
    if name not in COLLECTIVES:
        raise TunerError(f"no collective '{name}'; {suggest(name, COLLECTIVES)}")
    return COLLECTIVES[name]
