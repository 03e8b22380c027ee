"""Batches of cases on all ranks. Orders and verdicts are plain messages, not collectives."""

from collections.abc import Callable
from functools import cache
from typing import Any

from mpi4py import MPI

from algorithms import collectives
from benchmarks.worker.conformance.call import CheckedCall
from benchmarks.worker.conformance.data import DATA, Element, Operation
from benchmarks.worker.team import Team, next_order

_WORLD = MPI.COMM_WORLD


def serve() -> None:
    """Answer with the world's size, and then with how many ranks got each case wrong."""
    team, counts = Team(_WORLD), [1]
    while order := next_order(team, team.collect(counts, _sums)):
        counts = wrong_in(order["cases"])


def wrong_in(cases: list[dict[str, Any]]) -> list[int]:
    return [int(not _is_right(**case)) for case in cases]


def _sums(reports: list[list[int]]) -> list[int]:
    return [sum(column) for column in zip(*reports, strict=True)]


def _is_right(
    collective: str, data: str, count: int, communicator: str, root: int, in_place: bool
) -> bool:
    comm, chosen = _communicator(communicator), DATA[data]
    datatype = _datatype(chosen.element_on(comm.rank))
    op = _op(chosen.operation, chosen.element)
    call = CheckedCall(comm, datatype, op, chosen, count, root % comm.size)
    return call.is_right(collectives.collective(collective), in_place)


@cache
def _communicator(name: str) -> MPI.Comm:
    rank, ranks = _WORLD.rank, _WORLD.size
    if name == "world":
        return _WORLD
    colour, key = {
        "reversed": (0, ranks - rank),
        "interleaved": (0, rank % 2),  # so that a node's ranks are not neighbours
        "split": (int(rank % 3 == 1), rank),
        "all but one": (int(rank == 0), rank),
    }[name]
    return _WORLD.Split(colour, key)


@cache
def _datatype(element: Element) -> MPI.Datatype:
    if element.lower_bound_bytes:
        return MPI.UNSIGNED.Create_hindexed([1], [element.lower_bound_bytes]).Commit()
    if element.word is None:
        built_in: MPI.Datatype = getattr(MPI, element.name)
        return built_in
    word = MPI.UNSIGNED.Create_indexed([1], [element.word])
    return word.Create_resized(0, element.extent_bytes).Commit()


@cache
def _op(operation: Operation, element: Element) -> MPI.Op:
    if not operation.on_words:
        built_in: MPI.Op = getattr(MPI, operation.name)
        return built_in
    return MPI.Op.Create(_user_function(operation.on_words, element), operation.commutes)


def _user_function(on_words: Callable[[int, int], int], element: Element) -> Callable[..., None]:
    # The library's own buffers need not hold the gaps at either end, so those are never touched.
    words = slice(None) if element.word is None else slice(element.word, None, 2)

    def function(incoming: Any, outgoing: Any, _: MPI.Datatype) -> None:
        left, right = (memoryview(buffer).cast("I")[words] for buffer in (incoming, outgoing))
        result = on_words(int.from_bytes(left.tobytes()), int.from_bytes(right.tobytes()))
        right[:] = memoryview(result.to_bytes(right.nbytes)).cast("I")

    return function
