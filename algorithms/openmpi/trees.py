"""Builds the trees of Open MPI that MPICH does not have. Members are numbered from the root."""

from collections.abc import Iterator
from functools import lru_cache

from algorithms.schedules.sweeps import Sweeps, sweeps_along
from algorithms.trees.tree import Edge

_KNOMIAL_RADIX = 4  # no rule can carry another


@lru_cache(maxsize=32)
def chains(size: int, fanout: int) -> Sweeps:
    """Return chains of neighbours that hang from the root, with the longer ones first."""
    length, longer = divmod(size - 1, fanout)
    heads = {1 + index * length + min(index, longer) for index in range(fanout)}
    edges = ((0 if child in heads else child - 1, child) for child in range(1, size))
    return sweeps_along(size, edges)


@lru_cache(maxsize=32)
def binary(size: int) -> Sweeps:
    """Return a binary tree in which each level has all first children, then all second ones."""
    widths = ((parent, 1 << (parent + 1).bit_length() - 1) for parent in range(size))
    edges = ((parent, parent + step * width) for parent, width in widths for step in (1, 2))
    return sweeps_along(size, (edge for edge in edges if edge[1] < size))


@lru_cache(maxsize=32)
def binomial_by_highest_bit(size: int) -> Sweeps:
    """Return bcast's binomial tree, in which a parent is its child without the highest bit."""
    edges = ((child ^ 1 << child.bit_length() - 1, child) for child in range(1, size))
    return sweeps_along(size, edges)


@lru_cache(maxsize=32)
def knomial(size: int) -> Sweeps:
    """Return a tree in which clearing a rank's lowest non-zero digit gives its parent.

    The largest subtrees come first.
    """
    spans = [span for power in range(size.bit_length()) if (span := _KNOMIAL_RADIX**power) < size]
    edges = (
        (child - child % (span * _KNOMIAL_RADIX), child)
        for span in reversed(spans)
        for child in range(span, size, span)
        if child % (span * _KNOMIAL_RADIX)
    )
    return sweeps_along(size, edges)


@lru_cache(maxsize=32)
def in_order_binary(size: int) -> Sweeps:
    """Return a tree whose subtrees are runs of ranks under their last. The last rank is root."""

    def edges(run: range) -> Iterator[Edge]:
        for half in (run[len(run) // 2 : -1], run[: len(run) // 2]):
            if half:
                yield run[-1], half[-1]
                yield from edges(half)

    return sweeps_along(size, edges(range(size)), size - 1)
