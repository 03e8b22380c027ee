"""Timing a user's own program with and without a run's export."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path

from algorithms.candidate import Delivery
from benchmarks.launch.commands import source_script
from benchmarks.libraries import load_mpi
from benchmarks.preload.recorder import build_recorder
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from tuner.cluster.site import without_overrides
from tuner.export.publish import exported, restore, writing
from tuner.library import ENV_SCRIPT, NextJob
from tuner.messages import log
from tuner.pipeline.deliver import describe
from tuner.run import Run
from tuner.storage.records import APPLICATION_TRIAL, RESULT, ApplicationRun, ApplicationTrial
from tuner.storage.store import Store
from tuner.workload.agreement import Agreement
from tuner.workload.calls import Recording
from tuner.workload.launch import run_timed
from tuner.workload.recording import tap
from tuner.workload.scope import loading
from tuner.workload.weights import time_of

# A run under the export hangs if it takes this much longer than the slowest without.
_HANG_FACTOR, _HANG_MARGIN_S = 5, 30
_QUOTED_BYTES = 600
_DEFAULT, _TUNED, _FILES = "default", "tuned", "files"

Environment = Mapping[str, str]


def try_application(
    run: Run, command: Sequence[str], job: NextJob, runs: int, agreement: Agreement
) -> ApplicationTrial:
    """Time the command with and without the export. Store the trial, and describe the run anew.

    A folder that keeps a replaced export gains only the command's output.
    """
    restore(run)
    if run.is_replaced:
        return _trial(run, command, job, runs, agreement)
    with Store.write(run.folder) as store:
        trial = _trial(run, command, job, runs, agreement)
        store.add(APPLICATION_TRIAL, trial)
        describe(replace(run, store=store))
    return trial


def _trial(
    run: Run, command: Sequence[str], job: NextJob, runs: int, agreement: Agreement
) -> ApplicationTrial:
    installed, date = load_mpi(), datetime.now().astimezone()
    recorder = build_recorder(installed.program("mpicc"))
    with _environments(run, job, without_overrides(installed, os.environ)) as environments:
        outputs = _new_folder(run.folder / "outputs", date)
        application = _Application(command, recorder, run, agreement, environments, outputs)
        failure = application.run_in_turns(runs)
    done = application.done
    return ApplicationTrial(
        len(run.store.all(RESULT)),
        os.fsencode(shlex.join(command)).decode(errors="replace"),
        tuple(done[_DEFAULT]),
        tuple(done[_TUNED]),
        failure,
        tuple(done[_FILES]),
        date.isoformat(timespec="seconds"),
        str(outputs.relative_to(run.folder)),
        len(application.expected),
        agreement.tolerance,
    )


@contextmanager
def _environments(run: Run, job: NextJob, plain: Environment) -> Iterator[dict[str, Environment]]:
    """Yield each way to run. Beside the selector, the files alone show what that adds."""

    def under(tried: Run) -> Environment:
        with loading(run.library_path), scratch_folder(run.folder) as scratch:
            settings = run.library.job_settings(tried.result, tried.folder, job)
            write_whole(scratch / ENV_SCRIPT, settings.shell_lines())
            return source_script(scratch / ENV_SCRIPT, plain)

    environments, plan = {_DEFAULT: plain, _TUNED: under(run)}, run.result.plan
    if not (plan.in_selector and plan.in_files):
        yield environments
        return
    files = replace(run.result, plan=plan.by(Delivery.FILE))
    with exported(run.library, files.plan, run.folder) as folder:
        yield environments | {_FILES: under(replace(run, result=files, folder=folder))}


def _new_folder(parent: Path, date: datetime) -> Path:
    names = (parent / f"{date:%Y-%m-%d}-{number}" for number in count(1))
    with writing(folder := next(name for name in names if not name.exists())):
        folder.mkdir(parents=True)
    return folder


@dataclass
class _Application:
    command: Sequence[str]
    recorder: Path
    tuned: Run
    agreement: Agreement
    environments: Mapping[str, Environment]  # by way to run
    outputs: Path
    done: dict[str, list[ApplicationRun]] = field(
        default_factory=lambda: {_DEFAULT: [], _TUNED: [], _FILES: []}
    )
    expected: list[str] = field(default_factory=list)  # the first run's lines that must agree
    has_warned: bool = False

    def run_in_turns(self, runs: int) -> str | None:
        """Run each way that often. Stop if it fails under the export alone, and return how."""
        ways = list(self.environments)
        # Forwards, backwards, and so on: a machine's drift then favours no way.
        turns = [way for number in range(runs) for way in ways[:: -1 if number % 2 else 1]]
        for number, way in enumerate(turns, start=1):
            if way == _DEFAULT:
                self._run_default()
            elif failure := self._run(way):
                self._run_default()  # it may be the machine that has changed
                return failure if way == _TUNED else f"{failure} with the files alone"
            log.info(f"[{number}/{len(turns)}] {way}: {self.done[way][-1].wall_s:.2f} s")
        return None

    def _run_default(self) -> None:
        if failure := self._run(_DEFAULT):
            differs = failure.startswith("printed")
            advice = "name other lines, or raise --tolerance" if differs else "make it work first"
            raise TunerError(f"without the export, the command {failure}", advice)

    def _run(self, way: str) -> str | None:
        """Run the command once and note its times, or return how it failed."""
        output = self.outputs / f"{way}-{len(self.done[way]) + 1}.txt"
        slowest_s = max((each.wall_s for each in self.done[_DEFAULT]), default=0)
        timeout_s = None if way == _DEFAULT else _HANG_FACTOR * slowest_s + _HANG_MARGIN_S
        with tap(self.recorder, self.environments[way], self.tuned.folder) as tapped:
            status, wall_s = run_timed(self.command, tapped.environment, output, timeout_s)
            if status != 0:
                ending = f"ended with status {status}" if status else f"hung for {wall_s:.0f} s"
                return f"{ending} ({_last_words(output) or 'it printed nothing'})"
            if recording := tapped.recording():
                self.done[way].append(self._timed(wall_s, recording))
            else:
                self._warn(f"the time in collectives is unknown: {tapped.why_nothing()}")
                self.done[way].append(ApplicationRun(wall_s, None))
        if not self.expected:
            self.agreement.check_each_matches(output)
            self.expected = self.agreement.lines_in(output)
        return self.agreement.difference(self.expected, self.agreement.lines_in(output))

    def _timed(self, wall_s: float, recording: Recording) -> ApplicationRun:
        if recording.partial:
            self._warn(f"the time in collectives is partial: {recording.partial}")
        loaded, tuned = recording.library, self.tuned.library_path
        if loaded and tuned and loaded != tuned.resolve():
            self._warn(f"the program loads {loaded}, but the run tuned {tuned}")
        library = os.fsencode(loaded).decode(errors="replace") if loaded else None
        collective_s = sum(map(time_of, recording.calls))
        job = (recording.job_ranks, recording.job_nodes)
        return ApplicationRun(wall_s, collective_s, *job, library)

    def _warn(self, text: str) -> None:
        if not self.has_warned:
            log.warning(text)
        self.has_warned = True


def _last_words(output: Path) -> str:
    with output.open("rb") as stream:
        stream.seek(max(0, output.stat().st_size - _QUOTED_BYTES))
        words = stream.read().decode(errors="replace").split()
    return " ".join(word for word in words if word.strip("=") and word.isprintable())
