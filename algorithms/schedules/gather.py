"""Lists the messages of MPICH's gather and scatter, each of which is the other run backwards."""

from collections.abc import Iterator
from functools import lru_cache

from algorithms.candidate import DEFAULT
from algorithms.schedules.call import Invocation, flat_schedules
from algorithms.schedules.steps import BLOCKING, Manner, Pattern, Round, Step, Wait
from algorithms.schedules.sweeps import binomial_sweeps, kary_sweeps

_RECEIVING_IN_TURN = Manner(receives=Wait.IN_TURN)


@lru_cache(maxsize=32)
def scatter_patterns(size: int, by_tree: bool) -> tuple[Pattern, ...]:
    """Return the rounds of a scatter from rank 0. An edge carries the blocks of all below it."""
    sweeps = binomial_sweeps(size) if by_tree else kary_sweeps(size, size)
    return tuple(
        Pattern(p.sources, p.targets, p.targets, p.targets & -p.targets if by_tree else 1)
        for p in sweeps.down.patterns
    )


def scatter(call: Invocation, by_tree: bool = True, manner: Manner = BLOCKING) -> Iterator[Step]:
    """Yield a scatter along the binomial tree, or else straight from the root."""
    for pattern in scatter_patterns(call.comm.size, by_tree):
        yield Round(call.from_root, pattern, call.blocks, manner)


def gather(call: Invocation, by_tree: bool = True) -> Iterator[Step]:
    """Yield a gather along the binomial tree, or else straight to the root."""
    for pattern in reversed(scatter_patterns(call.comm.size, by_tree)):
        yield Round(call.from_root, pattern.reversed, call.blocks, _RECEIVING_IN_TURN)


SCHEDULES = flat_schedules(dict.fromkeys((DEFAULT, "binomial", "nb"), gather))
SCATTER_SCHEDULES = flat_schedules(dict.fromkeys((DEFAULT, "binomial", "nb"), scatter))
