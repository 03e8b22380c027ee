"""Running a short command or a bash script to its end."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.launch.shared_memory import remove_segments, segments_under
from benchmarks.worker.answers import Answers, without_answers
from topology.errors import TunerError

GRACE_S = 10
_CAUSE_CHARS = 300
_SOURCE_TIMEOUT_S = 120


@dataclass(frozen=True)
class Finished:
    output: str
    failure: str | None  # the cause, in one line

    @property
    def answers(self) -> Answers:
        return Answers(os.fsencode(self.output))


def module_command(module: str) -> tuple[str, ...]:
    """Return the words that run one of our modules in this Python, whatever the folder holds."""
    return sys.executable, "-P", "-m", module


WORKER_COMMAND = module_command("benchmarks.worker")


def run_command(
    words: Sequence[str],
    environment: Mapping[str, str] | None = None,
    timeout_s: float = 60,
    stdin: str = "",
) -> Finished:
    try:
        process = subprocess.Popen(
            words,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="surrogateescape",
            start_new_session=True,
        )
    except OSError as error:
        return Finished("", f"cannot run {words[0]}: {error.strerror}")
    with process:
        try:
            output, errors = process.communicate(stdin, timeout_s)
        except subprocess.TimeoutExpired:
            return Finished("", f"no answer within {timeout_s:.0f} s")
        finally:
            end_process(process)
    if not process.returncode:
        return Finished(output, None)
    text = errors or os.fsdecode(without_answers(os.fsencode(output)))
    said = " ".join(" ".join(dict.fromkeys(text.splitlines())).split())
    return Finished(output, said[:_CAUSE_CHARS] or f"it ended with status {process.returncode}")


def end_process(process: subprocess.Popen[Any]) -> None:
    """End a process and its group, and remove what its local ranks leave in shared memory.

    Launchers end their ranks on SIGTERM, so SIGKILL comes last.
    """
    segments = segments_under(process.pid) if process.poll() is None else set()
    for ending in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, ending)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
    remove_segments(segments)


def source_script(script: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the environment after bash has sourced the script."""
    sourcing = f"source {shlex.quote(str(script.absolute()))} >&2 && /usr/bin/env -0"
    try:
        shell = subprocess.run(
            ["/bin/bash", "-c", sourcing],
            env=inherited,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=_SOURCE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise TunerError(f"sourcing {script} hung", "try it in bash") from error
    if shell.returncode or not shell.stdout:
        said = shell.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = said or f"it ended with status {shell.returncode}"
        raise TunerError(f"sourcing {script} failed ({cause})", "try it in bash")
    entries = (entry.partition("=") for entry in os.fsdecode(shell.stdout).split("\0")[:-1])
    return {name: value for name, _, value in entries}
