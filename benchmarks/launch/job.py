"""Launches that are asked one thing at a time, and are started again if they fail to start."""

import logging
import select
import subprocess
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from benchmarks.emulator import Emulation
from benchmarks.evaluators.interface import JobLost
from benchmarks.launch import deadline
from benchmarks.launch.commands import GRACE_S, Finished, end_process, run_command
from benchmarks.launch.shared_memory import remove_segments, segments_under
from benchmarks.worker.answers import Answers, DamagedAnswer, without_answers
from topology.errors import TunerError

_REASON_CHARS = 400
FIRST_TIMEOUT_S = 120.0
RETRY_NOTE = "so it was run again"
_FIRST_S_PER_RANK = 0.02
_MARGIN_S, _TIMES_THE_LONGEST = 5.0, 4
_TRIES, _FIRST_TRIES = 3, 2

# How long each command's latest starts took, whichever part of the run made them.
_starts_s: dict[tuple[str, ...], deque[float]] = defaultdict(lambda: deque(maxlen=5))

T = TypeVar("T")


class Job:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (closed by stop)
        self._launcher, self._answers = command[0], Answers()
        self._is_idle = False
        self._has_answered = False
        try:
            # A session of its own keeps Ctrl-C from reaching the ranks before we do.
            self._process = subprocess.Popen(
                command,
                env=environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise TunerError(f"cannot start the launcher {command[0]}: {error.strerror}") from error

    def ask(self, request: Mapping[str, Any], timeout_s: float) -> Any:
        self._send(request)
        return self.answer(timeout_s)

    def answer(self, timeout_s: float) -> Any:
        assert self._process.stdout
        end_s = time.monotonic() + deadline.limited(timeout_s)
        while not self._answers.is_ready:
            wait_s = max(0.0, end_s - time.monotonic())
            if not select.select([self._process.stdout], [], [], wait_s)[0]:
                deadline.check(self._launcher)
                raise JobLost(
                    "hang", f"no answer within {timeout_s:.0f} s {self._first_output()}".strip()
                )
            if not (chunk := self._process.stdout.read(1 << 16)):
                self._wait()
                status = f"the launcher ended with status {self._process.returncode}"
                raise JobLost("crash", self._first_output() or status)
            self._answers.feed(chunk)
            if (said := without_answers(chunk)) != b"\n":  # an answer's own line end
                self._log.write(said)
        if not self._has_answered:
            # All ranks have attached. Without a name, the memory goes when they do.
            remove_segments(segments_under(self._process.pid))
        self._has_answered = self._is_idle = True
        try:
            return self._answers.take()
        except DamagedAnswer as error:
            raise JobLost("crash", f"{error} {self._first_output()}".strip()) from error

    def stop(self) -> None:
        if self._is_idle:
            self._send(None)
            self._wait()
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()  # Hydra may be blocked reading it
        end_process(self._process)
        self._process.stdout.close()
        self._log.close()

    def _send(self, request: Mapping[str, Any] | None) -> None:
        assert self._process.stdin
        self._is_idle = False
        with suppress(BrokenPipeError):  # the answer that never comes tells why
            self._process.stdin.write(orjson.dumps(request) + b"\n")

    def _wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_S)

    def _first_output(self) -> str:
        """Return the first things that the job printed, since those name the cause."""
        self._log.seek(0)
        lines = self._log.read(1 << 16).decode(errors="replace").splitlines()
        words = " ".join(dict.fromkeys(line.strip("= ") for line in lines)).split()
        return " ".join(words)[:_REASON_CHARS]


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]  # the launcher's words
    environment: Mapping[str, str]
    hosts: Sequence[str] = ()  # where the ranks must turn up; none for this machine
    emulation: Emulation | None = None


class StartFailed(JobLost):
    """The ranks did not start on any try, so the cause is not bad luck."""


class _Retries:
    def __init__(self, ranks: int, unpack_s: float = 0) -> None:
        self._first_timeout_s = max(unpack_s, FIRST_TIMEOUT_S + _FIRST_S_PER_RANK * ranks)
        self._failures: list[str] = []

    def begin(self, words: Sequence[str]) -> float:
        """Begin a try and return its timeout, which doubles after each failure."""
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
    prepare: Callable[[], AbstractContextManager[Launch]],
    program: Sequence[str],
    ranks: int,
    greet: Callable[[Job, Launch, float], T],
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
    """Run a short job to its end, with retries. Its first start may take `unpack_s` or longer."""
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
