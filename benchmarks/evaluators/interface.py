"""The interfaces for timing collectives and plain messages, whatever supplies the times."""

from collections import defaultdict
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, Protocol

from algorithms.candidate import Candidate
from topology.placement import Communicator, Shape

FailureKind = Literal["wrong result", "hang", "crash", "rejected"]
Pair = tuple[int, int]  # sending rank, receiving rank


class Source(StrEnum):
    """Where a time comes from. Every figure that we show names it."""

    MEASURED = "measured"
    EMULATED = "emulated"
    PREDICTED = "predicted"
    IMPORTED = "imported"

    @property
    def has_noise(self) -> bool:
        return self is not Source.PREDICTED

    @property
    def launches(self) -> bool:
        """Whether the tuner itself runs the library."""
        return self in (Source.MEASURED, Source.EMULATED)

    @property
    def is_real(self) -> bool:
        """Whether the tuner times the user's own hosts."""
        return self is Source.MEASURED


@dataclass(frozen=True)
class Point:
    """One call to time."""

    shape: Shape  # the communicator's
    candidate: Candidate
    size_bytes: int
    root: int = 0
    job: Shape | None = None  # None where the communicator is the world
    is_elsewhere: bool = False  # it starts at another of the job's nodes

    @property
    def job_shape(self) -> Shape:
        """The layout of the job that must be launched."""
        return self.job or self.shape

    @property
    def communicator(self) -> Communicator:
        return Communicator(self.shape, self.job_shape, self.is_elsewhere)

    @property
    def under_default(self) -> "Point":
        """The same call, left to the library."""
        return replace(self, candidate=Candidate(self.candidate.collective))


@dataclass(frozen=True)
class Sample:
    """One call's time, from a common start until the last rank finished."""

    point: Point
    time_us: float
    launch: str  # samples of one launch share its luck


@dataclass(frozen=True)
class Failure:
    point: Point
    kind: FailureKind
    reason: str


Outcome = Sample | Failure


class JobLost(Exception):
    """A launch that gave no time. Its evaluator decides whether that is a candidate's `Failure`."""

    def __init__(self, kind: FailureKind, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class Evaluator(Protocol):
    @property
    def source(self) -> Source: ...

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        """Time each point at least once, in order within a launch. Cheap calls may be repeated.

        A candidate that fails is not tried again on that communicator in this call.
        """

    def launch_key(self, point: Point) -> Hashable:
        """Return what a launch must be started with to time this point, or None if any will do."""

    def close(self) -> None:
        """End the running launch, so that the next measurement starts a fresh one."""


def by_launch(
    evaluator: Evaluator, points: Sequence[Point], running: Hashable = None
) -> list[list[Point]]:
    """Group the points by the launch that times them, with the running launch first.

    Those that need no particular launch join any of their job's shape.
    """
    needs = {point: evaluator.launch_key(point) for point in points}
    keyed = sorted(needs.items(), key=lambda item: item[1] == running)
    any_for = {point.job_shape: key for point, key in keyed if key}
    batches: dict[Hashable, list[Point]] = defaultdict(list)
    for point in points:
        batches[needs[point] or any_for.get(point.job_shape, (point.job_shape,))].append(point)
    return [batches[key] for key in sorted(batches, key=lambda key: key != running)]


class Traffic(Protocol):
    """Times plain messages in one running job, which is how a network is probed."""

    def ping_us(self, pairs: Sequence[Pair], size_bytes: int) -> list[float]:
        """Time half the best round trip of each pair. Pairs that share no rank run at once."""

    def burst_us(self, messages: Sequence[Pair], size_bytes: int) -> float:
        """Return the best time from a common start until all these messages have arrived."""
