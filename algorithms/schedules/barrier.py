"""The messages of MPICH's barriers, which are all empty."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from algorithms.candidate import DEFAULT
from algorithms.schedules.allreduce import recexch
from algorithms.schedules.call import Invocation
from algorithms.schedules.compositions import RELEASE_GATHER, ByNode, Schedules, split_by_node
from algorithms.schedules.steps import Manner, Pattern, Step
from algorithms.schedules.sweeps import kary_sweeps


@lru_cache(maxsize=64)
def _dissemination_patterns(size: int, k: int) -> tuple[Pattern, ...]:
    patterns, weight = [], 1
    while weight < size:
        distances = weight * np.arange(1, min(k, size))
        patterns.append(Pattern.shifted(size, distances[distances % size > 0]))
        weight *= k
    return tuple(patterns)


def _dissemination(call: Invocation, k: int = 2) -> Iterator[Step]:
    return (call.whole(p, Manner()) for p in _dissemination_patterns(call.comm.size, k))


def _release_gather(call: Invocation) -> Iterator[Step]:
    tree = kary_sweeps(call.comm.size, 64)
    return (call.whole(p, Manner()) for p in (*tree.up.patterns, *tree.down.patterns))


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
        RELEASE_GATHER: _release_gather,
    },
    {"alpha": _among_leaders, "beta": ByNode.flat},
    lambda call: "alpha",
)
