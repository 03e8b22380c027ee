"""Timing a user's own program with and without a run's export."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.launch.commands import source_script
from benchmarks.libraries import load_mpi
from benchmarks.preload.recorder import build_recorder
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from tuner.cluster.site import without_overrides
from tuner.export.publish import restore
from tuner.library import ENV_SCRIPT, NextJob
from tuner.messages import log
from tuner.report import write_report
from tuner.run import Run
from tuner.storage.records import APPLICATION_TRIAL, RESULT, ApplicationRun, ApplicationTrial
from tuner.storage.store import Store
from tuner.workload.launch import run_timed
from tuner.workload.recording import tap
from tuner.workload.scope import loading
from tuner.workload.weights import time_of

# A run under the export hangs if it takes this much longer than the slowest without.
_HANG_FACTOR, _HANG_MARGIN_S = 5, 30
_QUOTED_BYTES = 600


def try_application(run: Run, command: Sequence[str], job: NextJob, runs: int) -> ApplicationTrial:
    """Time the command with and without the export, and store the trial and a new report.

    A folder that keeps a replaced export is left as it is.
    """
    restore(run)
    if run.is_replaced:
        return _trial(run, command, job, runs)
    with Store.write(run.folder) as store:
        trial = _trial(run, command, job, runs)
        store.add(APPLICATION_TRIAL, trial)
        write_report(replace(run, store=store))
    return trial


def _trial(run: Run, command: Sequence[str], job: NextJob, runs: int) -> ApplicationTrial:
    installed = load_mpi()
    recorder = build_recorder(installed.program("mpicc"))
    application = _Application(command, recorder, run.folder, run.library_path)
    plain = without_overrides(installed, os.environ)
    with loading(run.library_path), scratch_folder(run.folder) as scratch:
        settings = run.library.job_settings(run.result, run.folder, job)
        write_whole(scratch / ENV_SCRIPT, settings.shell_lines())
        exported = source_script(scratch / ENV_SCRIPT, plain)

    default: list[ApplicationRun] = []
    tuned: list[ApplicationRun] = []
    failure = None
    # Default, tuned, tuned, default, and so on: a machine's drift then favours neither.
    for turn in range(2 * runs):
        if not (is_tuned := turn % 4 in (1, 2)):
            default.append(application.run_or_refuse(plain))
        else:
            timeout_s = _HANG_FACTOR * max(each.wall_s for each in default) + _HANG_MARGIN_S
            outcome = application.run(exported, timeout_s)
            if isinstance(outcome, str):
                application.run_or_refuse(plain)  # it may be the machine that has changed
                failure = outcome
                break
            tuned.append(outcome)
        way, latest = ("tuned", tuned[-1]) if is_tuned else ("default", default[-1])
        log.info(f"[{turn + 1}/{2 * runs}] {way}: {latest.wall_s:.2f} s")
    text = os.fsencode(shlex.join(command)).decode(errors="replace")
    export = len(run.store.all(RESULT))
    return ApplicationTrial(export, text, tuple(default), tuple(tuned), failure)


@dataclass
class _Application:
    command: Sequence[str]
    recorder: Path
    folder: Path
    tuned_library: Path | None
    has_warned: bool = False

    def run(self, environment: Mapping[str, str], timeout_s: float | None) -> ApplicationRun | str:
        """Run the command once, and return its times or else how it failed."""
        with tap(self.recorder, environment, self.folder) as tapped:
            output = tapped.folder / "output"
            status, wall_s = run_timed(self.command, tapped.environment, output, timeout_s)
            if status != 0:
                ending = f"ended with status {status}" if status else f"hung for {wall_s:.0f} s"
                return f"{ending} ({_last_words(output) or 'it printed nothing'})"
            if not (recording := tapped.recording()):
                self._warn(f"the time in collectives is unknown: {tapped.why_nothing()}")
                return ApplicationRun(wall_s, None)
        if recording.partial:
            self._warn(f"the time in collectives is partial: {recording.partial}")
        loaded, tuned = recording.library, self.tuned_library
        if loaded and tuned and loaded != tuned.resolve():
            self._warn(f"the program loads {loaded}, but the run tuned {tuned}")
        return ApplicationRun(wall_s, sum(map(time_of, recording.calls)))

    def run_or_refuse(self, environment: Mapping[str, str]) -> ApplicationRun:
        if isinstance(outcome := self.run(environment, None), str):
            raise TunerError(f"without the export, the command {outcome}; make it work first")
        return outcome

    def _warn(self, text: str) -> None:
        if not self.has_warned:
            log.warning(text)
        self.has_warned = True


def _last_words(output: Path) -> str:
    with output.open("rb") as stream:
        stream.seek(max(0, output.stat().st_size - _QUOTED_BYTES))
        words = stream.read().decode(errors="replace").split()
    return " ".join(word for word in words if word.strip("=") and word.isprintable())
