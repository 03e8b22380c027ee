"""The time at which every wait for a launch ends, whatever its own timeout."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from topology.errors import TunerError

_left_s: ContextVar[Callable[[], float]] = ContextVar("left_s", default=lambda: math.inf)


class TimeUp(TunerError):
    """A launch was still silent at the deadline."""


@contextmanager
def set_by(left_s: Callable[[], float]) -> Iterator[None]:
    """Let this function say how long launches may still take."""
    token = _left_s.set(left_s)
    try:
        yield
    finally:
        _left_s.reset(token)


def limited(timeout_s: float) -> float:
    """Shorten a timeout so that it ends at the deadline."""
    return max(0.0, min(timeout_s, _left_s.get()()))


def check(launcher: str) -> None:
    """Raise `TimeUp` if the deadline has passed."""
    if _left_s.get()() <= 0:
        raise TimeUp(
            f"the time ran out while waiting for {launcher}",
            "run tuner doctor, or give a longer --budget",
        )
