"""One launch of the worker, asked one thing at a time."""

import select
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from benchmarks.evaluators.interface import JobLost
from benchmarks.launch import deadline
from benchmarks.launch.commands import GRACE_S, end_process
from benchmarks.launch.shared_memory import remove_segments, segments_under
from benchmarks.worker.answers import Answers, DamagedAnswer, without_answers
from topology.errors import TunerError

_REASON_CHARS = 400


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
        """The first things that the job printed, which name the cause; the rest is fallout."""
        self._log.seek(0)
        lines = self._log.read(1 << 16).decode(errors="replace").splitlines()
        words = " ".join(dict.fromkeys(line.strip("= ") for line in lines)).split()
        return " ".join(words)[:_REASON_CHARS]
