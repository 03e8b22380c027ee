"""Reads the messages of our own algorithms from the C that the selector runs."""

import ctypes
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from algorithms import hierarchical
from algorithms.hierarchical.entries import MODES_OF, Scheme
from topology.errors import TunerError
from topology.placement import Placement

_MESSAGE = np.dtype([("round", "i4"), ("turn", "i4"), ("ends", "i4", 2), ("span", "f8", 2)])


@dataclass(frozen=True, eq=False)
class Stage:
    """One round's messages for any size. Every source's first comes before any second one."""

    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    spans: NDArray[np.float64]  # where each starts and ends, as fractions of a chunk
    reduces: bool


@cache
def _library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(hierarchical.build_steps()))
    loaded.list_messages.restype = ctypes.c_bool
    return loaded


@cache
def are_available() -> bool:
    """Say whether the steps can be read. The first call builds them, which takes a C compiler."""
    with suppress(TunerError):
        return bool(_library())
    return False


def stages_of(collective: str, scheme: Scheme, placement: Placement, root: int = 0) -> list[Stage]:
    """Return the messages that the ranks send to each other for one chunk."""
    nodes = [(node.group, node.switch, index) for index, node in enumerate(placement.nodes)]
    places = np.repeat(nodes, placement.ppn, axis=0)
    members = np.column_stack([places, np.arange(len(places))]).astype(np.int32)
    steps, found, size = _library(), ctypes.POINTER(ctypes.c_byte)(), ctypes.c_size_t()
    words = scheme.algorithm.encode(), scheme.modes.encode(), scheme.radix
    call = list(MODES_OF).index(collective), members.ctypes, len(members), root
    try:
        if not steps.list_messages(ctypes.byref(found), ctypes.byref(size), *words, *call):
            raise TunerError(f"cannot list the steps of {scheme.candidate(collective)}")
        table = np.ctypeslib.as_array(found, (size.value,)).view(_MESSAGE)
        order = np.lexsort((table["turn"], table["round"]))
        rounds = np.split(order, np.flatnonzero(np.diff(table["round"][order])) + 1)
        return [stage for rows in rounds if len((stage := _stage(table[rows])).sources)]
    finally:
        steps.free(found)


def _stage(rows: NDArray[np.void]) -> Stage:
    sent = rows[rows["ends"][:, 1] >= 0]
    sources, targets = sent["ends"].T.astype(np.int64, order="C")
    return Stage(sources, targets, sent["span"].copy(), reduces=len(sent) < len(rows))
