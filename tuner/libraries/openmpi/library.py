"""Open MPI as a `Library`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import (
    FLAT_TUNED,
    HAN_COLLECTIVES,
    HAN_SIMPLE,
    PARTS,
    TUNED,
    algorithm_of,
)
from algorithms.openmpi.faults import fault_of
from algorithms.openmpi.space import settings_of
from topology.files import read_text
from topology.model import Network
from tuner.job_settings import JobSettings
from tuner.libraries.openmpi import export
from tuner.libraries.openmpi.baseline import unseen_files
from tuner.libraries.openmpi.guards import guarded
from tuner.library import Export, Library, NextJob, Runner
from tuner.messages import log
from tuner.mpi import job_env
from tuner.mpi.selector_export import damage_in_own_rules, remarks_on_own_algorithms
from tuner.plan import Note, Plan
from tuner.request import Machine, Request
from tuner.storage.records import OPENMPI_SETUP, OpenMpiSetup, Result, Row, Setup
from tuner.storage.store import Store
from tuning_json.openmpi.lint import lint
from tuning_json.openmpi.rules import Component


@dataclass(frozen=True)
class OpenMpi(Library):
    setup: Setup
    openmpi: OpenMpiSetup

    tuning_file = export.FILE_NAMES[Component.TUNED]
    exported_names = export.EXPORTED_NAMES
    interpolates = True

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> Runner:
        # Late, so that commands that only read a run start quickly.
        from tuner.libraries.openmpi.runner import OpenMpiRunner
        from tuner.libraries.openmpi.survey import survey

        site, setup, openmpi, is_outranked = survey(request, open_store)
        promises = request.policy.promises
        return OpenMpiRunner(
            cls(setup, openmpi), openmpi, site, request.out, promises, is_outranked
        )

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        store.check(OPENMPI_SETUP, partial(_damage_in_setup, setup))
        return cls(setup, openmpi) if (openmpi := store.last(OPENMPI_SETUP)) else None

    def runner(self, machine: Machine, folder: Path) -> Runner:
        from tuner.libraries.openmpi.runner import OpenMpiRunner
        from tuner.mpi.survey import site_to_verify_on

        site = site_to_verify_on(self.setup, self.openmpi, machine, folder)
        return OpenMpiRunner(self, self.openmpi, site, folder)

    def export(self, plan: Plan, folder: Path) -> Export:
        return export.export_of(self.setup, self.openmpi, plan, folder)

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        setup, plan = self.setup, result.plan
        files = export.files_of(setup, self.openmpi, plan)
        for path in unseen_files(self.openmpi, files, folder):
            log.warning(
                f"this job keeps its own rules and runs untuned, since {folder} was not tuned "
                f"against {path}; search again under these settings, or with --base"
            )
            return JobSettings({})
        settings_at = partial(export.settings_of, self.openmpi, files, plan, folder)
        return job_env.job_settings(setup, self.openmpi, plan, folder, job, settings_at)

    @property
    def network(self) -> Network:
        return self.openmpi.fitted_network

    @property
    def path(self) -> Path:
        return self.openmpi.installed.path

    def without_known_faults(self, plan: Plan) -> tuple[Plan, list[Note]]:
        return guarded(plan)

    def damage_in(self, plan: Plan, rows: Sequence[Row] = ()) -> Iterator[str]:
        if plan.pins:
            yield "Open MPI has no pins"
        yield from damage_in_own_rules(plan)
        for candidate in (rule.candidate for rule in plan.rules):
            if not _is_known(candidate):
                yield f"Open MPI's {candidate.collective} has no {candidate}"

    def errors_in(self, file: Path) -> list[str]:
        return [
            finding.problem
            for component, name in export.FILE_NAMES.items()
            if name == file.name
            for finding in lint(read_text(file), component)
            if finding.is_error
        ]

    def remarks(self, result: Result) -> list[str]:
        return list(dict.fromkeys(self._remarks(result)))

    def _remarks(self, result: Result) -> Iterator[str]:
        rules, goal = result.plan.rules, result.attempt.goal
        yield from remarks_on_own_algorithms(result.plan, self.openmpi.installed)
        for name, value in self.openmpi.base.variables.items():
            yield f"The export sets {name}={value}, as in the search. It reaches every collective."
        if rules:
            yield "A rule reaches every communicator with as many ranks, however they are placed."
        for rule in rules:
            if fault := fault_of(rule.candidate):
                yield f"Under these rules, {fault.effect}."
            if rule.collective in PARTS:
                yield f"Rules for {rule.collective} also reach the collectives that call it."
        for collective in goal.collectives:
            if collective not in TUNED:
                yield f"Open MPI has no rules for {collective}."
                continue
            faults = map(fault_of, settings_of(collective, self.openmpi.installed.version))
            for fault in filter(None, faults):
                if fault.unless not in goal.policy.promises:
                    yield f"{fault.unless.value} would let {collective} try more algorithms."


def _is_known(candidate: Candidate) -> bool:
    if not (algorithm := algorithm_of(candidate)):
        is_hans = candidate.algorithm in (FLAT_TUNED, HAN_SIMPLE) and not candidate.params
        return is_hans and candidate.collective in HAN_COLLECTIVES
    numbers = [name for name, value in candidate.params if isinstance(value, int) and value >= 0]
    return len(numbers) == len(candidate.params) and numbers == sorted(algorithm.parameters)


def _damage_in_setup(setup: Setup, openmpi: OpenMpiSetup) -> Iterator[str]:
    if max(setup.node_counts) > len(setup.nodes):
        yield "it has too few nodes"
    if openmpi.base.texts.keys() != openmpi.base.files.keys():
        yield "Open MPI would not load its base"
    if not openmpi.installed.is_supported:
        yield f"{openmpi.installed} is not a release that we tune"
