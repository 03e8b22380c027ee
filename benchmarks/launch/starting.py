"""Starting a launch again when it fails, without waiting much longer than earlier starts took."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Protocol, TypeVar

from benchmarks.evaluators.interface import JobLost
from benchmarks.launch import deadline
from benchmarks.launch.commands import Finished, run_command
from benchmarks.launch.job import Job

FIRST_TIMEOUT_S = 120.0
RETRY_NOTE = "so it was run again"
_FIRST_S_PER_RANK = 0.02
_MARGIN_S, _TIMES_THE_LONGEST = 5.0, 4
_TRIES, _FIRST_TRIES = 3, 2

# How long each command's latest starts took, whichever part of the run made them.
_starts_s: dict[tuple[str, ...], deque[float]] = defaultdict(lambda: deque(maxlen=5))


class Prepared(Protocol):
    @property
    def command(self) -> Sequence[str]:
        """The launcher's words."""

    @property
    def environment(self) -> Mapping[str, str]: ...


L = TypeVar("L", bound=Prepared)
T = TypeVar("T")


class StartFailed(JobLost):
    """Every try failed, so this is no bad luck."""


class _Retries:
    def __init__(self, ranks: int, unpack_s: float = 0) -> None:
        self._first_timeout_s = max(unpack_s, FIRST_TIMEOUT_S + _FIRST_S_PER_RANK * ranks)
        self._failures: list[str] = []

    def begin(self, words: Sequence[str]) -> float:
        """This try's timeout. It doubles with each failure, in case the machine has got slower."""
        self._launcher, self._earlier_s, self._began = words[0], _starts_s[*words], time.monotonic()
        if not self._earlier_s:
            return self._first_timeout_s
        learnt_s = _MARGIN_S + _TIMES_THE_LONGEST * max(self._earlier_s)
        return learnt_s * 2.0 ** len(self._failures)

    def succeeded(self) -> None:
        self._earlier_s.append(time.monotonic() - self._began)
        for cause in self._failures:
            logging.getLogger("mpi-tuner").warning(
                f"{self._launcher} failed to start the ranks ({cause}), {RETRY_NOTE}"
            )

    def may_retry_after(self, cause: str) -> bool:
        self._failures.append(cause)
        return len(self._failures) < (_TRIES if self._earlier_s else _FIRST_TRIES)


@contextmanager
def started(
    prepare: Callable[[], AbstractContextManager[L]],
    program: Sequence[str],
    ranks: int,
    greet: Callable[[Job, L, float], T],
) -> Iterator[T]:
    """Start a job that runs until the block ends, and yield what `greet` returns.

    `greet` waits for the job's first answer, for the seconds given. Each try is prepared afresh,
    and the last failure raises `StartFailed`.
    """
    tries = _Retries(ranks)
    while True:
        with ExitStack() as stack:
            launch = stack.enter_context(prepare())
            words = [*launch.command, *program]
            timeout_s = tries.begin(words)
            job = Job(words, launch.environment)
            stack.callback(job.stop)
            try:
                greeted = greet(job, launch, timeout_s)
            except JobLost as error:
                if tries.may_retry_after(str(error)):
                    continue
                reason = f"{words[0]} did not start the ranks: {error}"
                raise StartFailed(error.kind, reason) from error
            tries.succeeded()
            yield greeted
            return


def run_launch(
    words: Sequence[str], environment: Mapping[str, str], ranks: int, unpack_s: float = 0
) -> Finished:
    """Runs to its end a job that does little more than start. A first one gets `unpack_s`."""
    tries = _Retries(ranks, unpack_s)
    while True:
        timeout_s = tries.begin(words)
        job = run_command(
            words, environment, timeout_s if unpack_s else deadline.limited(timeout_s)
        )
        if not job.failure:
            tries.succeeded()
            return job
        deadline.check(words[0])
        if not tries.may_retry_after(job.failure):
            return job
