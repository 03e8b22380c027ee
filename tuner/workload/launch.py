"""Running a user's own launch line."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.launch.commands import end_process
from topology.errors import TunerError

SIGNALLED = 128  # added to a signal's number, as a shell does
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_attached(
    command: Sequence[str], environment: Mapping[str, str], output_to_stderr: bool
) -> int:
    """Run a command with our streams and signals, as if typed here. Return its exit status."""
    process = _start(command, environment, close_fds=False, stdout=2 if output_to_stderr else None)
    earlier = {n: signal.signal(n, lambda n, frame: process.send_signal(n)) for n in _PASSED_ON}
    if any(map(os.isatty, range(3))):
        # Ctrl-C reaches the launcher by itself, and srun takes a second one as an order to quit.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return _status(process.wait())
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def run_timed(
    command: Sequence[str], environment: Mapping[str, str], log: Path, timeout_s: float | None
) -> tuple[int | None, float]:
    """Run a command with its output in `log`. Return its status (None if it hung) and seconds."""
    stdin = subprocess.DEVNULL
    with suppress(OSError):  # a file can be given to every run, but a pipe or a terminal cannot
        os.lseek(0, 0, os.SEEK_SET)
        stdin = 0
    with log.open("wb") as out:
        began = time.monotonic()
        process = _start(
            command, environment, stdin=stdin, stdout=out, stderr=out, start_new_session=True
        )
    # Popen.wait would poll under a timeout, and so add up to 50 ms to some runs only.
    with ThreadPoolExecutor(1) as waiter:
        try:
            status: int | None = _status(waiter.submit(process.wait).result(timeout_s))
        except TimeoutError:
            status = None
        finally:
            wall_s = time.monotonic() - began
            end_process(process)
    return status, wall_s


def _start(
    command: Sequence[str], environment: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environment, **options)
    except OSError as error:
        raise TunerError(
            f"cannot start {command[0]}: {error.strerror}; give the whole launch line after --"
        ) from error


def _status(returncode: int) -> int:
    return SIGNALLED - returncode if returncode < 0 else returncode
