"""A run's search as an optuna journal file, rebuilt from its store."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from benchmarks.evaluators.interface import Failure, Outcome, Point, Sample, Source
from topology.errors import TunerError
from topology.files import write_whole
from tuner.search.studies import ConditionalSpace, quiet_optuna
from tuner.storage.records import EXPLORE, MEASUREMENT
from tuner.storage.store import Store

_Outcomes = dict[Point, list[Outcome]]


def write_journal(store: Store, source: Source, path: Path) -> list[str]:
    """Write a new file with a study for each cell, and return the studies' names."""
    if os.path.lexists(path):
        raise TunerError(f"{path} exists; remove it, or give --study another name")
    cells = _outcomes_by_cell(store)
    if not cells:
        raise TunerError("the store holds no trial; --study needs the folder of a search")
    journal = _JournalInMemory()
    storage = JournalStorage(journal)
    with quiet_optuna():
        for name, outcomes in cells.items():
            study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
            study.set_metric_names([f"{source} time (us)"])
            space = ConditionalSpace(point.candidate for point in outcomes)
            for point, seen in outcomes.items():
                samples = [outcome for outcome in seen if isinstance(outcome, Sample)]
                failures = [outcome for outcome in seen if isinstance(outcome, Failure)]
                trial = space.finished_trial(point.candidate, samples, bool(failures))
                for failure in failures:
                    trial.set_user_attr("failure", f"{failure.kind}: {failure.reason}")
                study.add_trial(trial)
    write_whole(path, "".join(f"{json.dumps(entry)}\n" for entry in journal.entries))
    return list(cells)


def _outcomes_by_cell(store: Store) -> dict[str, _Outcomes]:
    """Return the points that the search tried, in its order, by the name of their study.

    A candidate that failed anywhere on a layout has failed at all of that layout's sizes.
    """
    measurements = [m for m in store.all(MEASUREMENT) if not m.stage.under_export]
    failures = {
        (m.outcome.point.shape, m.outcome.point.candidate): m.outcome
        for m in measurements
        if isinstance(m.outcome, Failure)
    }
    explored = [m.outcome for m in measurements if m.stage == EXPLORE]
    explored.sort(key=lambda o: (o.point.candidate.collective, o.point.shape, o.point.size_bytes))
    cells: dict[str, _Outcomes] = defaultdict(lambda: defaultdict(list))
    for outcome in explored:
        point = outcome.point
        cells[f"{point.candidate.collective} {point.shape} {point.size_bytes} B"][point].append(
            failures.get((point.shape, point.candidate), outcome)
        )
    return cells


class _JournalInMemory(BaseJournalBackend):
    """Optuna's file backend syncs each trial to disk, and would leave half a file on an error."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.entries += logs
