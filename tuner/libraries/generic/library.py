"""Any other MPI as a `Library`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from benchmarks.preload.selector import format_own_table
from topology.model import Network
from tuner.job_settings import JobSettings
from tuner.library import ENV_SCRIPT, Export, Library, NextJob, Runner
from tuner.mpi import job_env
from tuner.mpi.selector_export import (
    COORDINATES,
    SELECTOR_NAMES,
    SELECTOR_TABLE,
    damage_in_own_rules,
    format_script,
    remarks_on_own_algorithms,
    selector_export,
    with_selector,
)
from tuner.plan import Plan
from tuner.request import Machine, Request
from tuner.storage.records import GENERIC_SETUP, GenericSetup, Result, Row, Setup
from tuner.storage.store import Store


@dataclass(frozen=True)
class GenericMpi(Library):
    setup: Setup
    mpi: GenericSetup

    tuning_file = SELECTOR_TABLE
    exported_names = (*SELECTOR_NAMES, ENV_SCRIPT)
    interpolates = True

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> Runner:
        # Late, so that commands that only read a run start quickly.
        from tuner.libraries.generic.runner import GenericRunner
        from tuner.libraries.generic.survey import survey

        site, setup, mpi = survey(request, open_store)
        return GenericRunner(cls(setup, mpi), site, request.out)

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        return cls(setup, mpi) if (mpi := store.last(GENERIC_SETUP)) else None

    def runner(self, machine: Machine, folder: Path) -> Runner:
        from tuner.libraries.generic.runner import GenericRunner
        from tuner.mpi.survey import site_to_verify_on

        return GenericRunner(self, site_to_verify_on(self.setup, self.mpi, machine, folder), folder)

    def export(self, plan: Plan, folder: Path) -> Export:
        installed = self.mpi.installed
        table = format_own_table(plan.selector_rules, installed)
        settings = with_selector(JobSettings({}), plan, folder, folder / COORDINATES)
        script = format_script(self.setup, installed, plan, settings)
        export = selector_export(self.setup, installed, plan, table)
        return replace(export, texts={**export.texts, SELECTOR_TABLE: table, ENV_SCRIPT: script})

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        settings_at = partial(with_selector, JobSettings({}), result.plan, folder)
        return job_env.job_settings(self.setup, self.mpi, result.plan, folder, job, settings_at)

    def remarks(self, result: Result) -> list[str]:
        return list(remarks_on_own_algorithms(result.plan, self.mpi.installed))

    @property
    def network(self) -> Network:
        return self.mpi.fitted_network

    @property
    def path(self) -> Path:
        return self.mpi.installed.path

    @property
    def collectives_are_independent(self) -> bool:
        return True

    def damage_in(self, plan: Plan, rows: Sequence[Row] = ()) -> Iterator[str]:
        if plan.rules or plan.pins:
            yield f"no file or variable chooses {self.mpi.installed.name}'s algorithms"
        yield from damage_in_own_rules(plan)
