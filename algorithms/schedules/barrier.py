"""Lists the messages of MPICH's barriers, which are all empty."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.schedules.allreduce import recexch
from algorithms.schedules.call import RELEASE_GATHER, ByNode, Invocation, Schedules, split_by_node
from algorithms.schedules.steps import Pattern, Step
from algorithms.schedules.sweeps import Sweeps, kary_sweeps


@lru_cache(maxsize=64)
def _dissemination_patterns(size: int, k: int) -> tuple[Pattern, ...]:
    patterns, weight = [], 1
    while weight < size:
        distances = weight * np.arange(1, min(k, size))
        patterns.append(Pattern.shifted(size, distances[distances % size > 0]))
        weight *= k
    return tuple(patterns)


def _dissemination(call: Invocation, k: int = 2) -> Iterator[Step]:
    return map(call.whole, _dissemination_patterns(call.comm.size, k))


def in_and_out(call: Invocation, tree: Sweeps) -> Iterator[Step]:
    return map(call.whole, (*tree.up.patterns, *tree.down.patterns))


def _among_leaders(parts: ByNode) -> Iterator[Step]:
    yield from parts.within("barrier", parts.nodes)
    yield from parts.leaders(0)
    one_byte = replace(parts, call=replace(parts.call, size_bytes=1))
    yield from one_byte.within("bcast", parts.nodes)


_built_in = split_by_node(_among_leaders, DEFAULT, _dissemination)
SCHEDULES = Schedules(
    {
        DEFAULT: _built_in,
        "smp": _built_in,
        "nb": _dissemination,
        "k_dissemination": lambda call: _dissemination(call, call.candidate.number("k")),
        "recexch": recexch,
        RELEASE_GATHER: lambda call: in_and_out(call, kary_sweeps(call.comm.size, 64)),
    },
    {"alpha": _among_leaders, "beta": ByNode.flat},
    lambda call: "alpha",
)
