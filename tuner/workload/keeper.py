"""Keeping a recording on disk while its job runs, since the tuner may be killed with the job."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import Event, Thread

from topology.errors import TunerError
from topology.files import write_whole
from tuner.workload.calls import Recording, format_recording
from tuner.workload.recording import Tap

_PERIOD_S = 1.0
_REST_PER_WORK = 50  # the tuner may share a core with a rank
_SIGNALLED = 128


class Keeper:
    """Writes what may be incomplete beside an earlier file, never over it."""

    def __init__(self, tapped: Tap, output: Path) -> None:
        self._tapped, self._output = tapped, output
        self._aside = next(path for path in _names_beside(output) if not path.exists())
        self._ended = Event()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save every second or so. From here on, a scheduler's signals do not end the tuner."""
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) != signal.SIG_IGN:
                signal.signal(ending, lambda number, frame: None)
        saver = Thread(target=self._keep_saving)
        saver.start()
        try:
            yield
        finally:
            self._ended.set()
            saver.join()

    def _keep_saving(self) -> None:
        work_s = 0.0
        while not self._ended.wait(max(_PERIOD_S, _REST_PER_WORK * work_s)):
            began = time.thread_time()
            with suppress(OSError, TunerError):  # the last save reports a fault that lasts
                if recording := self._tapped.recording():
                    partial = recording.partial or "the command had not ended"
                    write_whole(self._aside, format_recording(replace(recording, partial=partial)))
            work_s = time.thread_time() - began

    def save(self, status: int) -> tuple[Recording, Path] | None:
        """Write the recording of a command that has ended. Return it and its file, if any."""
        if not (recording := self._tapped.recording()):
            return None
        if status > _SIGNALLED and not recording.partial:
            recording = replace(recording, partial=f"the command ended with status {status}")
        path = self._aside if recording.partial or status else self._output
        write_whole(path, format_recording(recording))
        if path != self._aside:
            self._aside.unlink(missing_ok=True)
        return recording, path


def _names_beside(output: Path) -> Iterator[Path]:
    yield output
    yield output.with_stem(f"{output.stem}.partial")
    yield from (output.with_stem(f"{output.stem}.partial-{number}") for number in count(2))
