"""Any MPI library whose files we cannot write: the selector alone tunes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from algorithms.candidate import Candidate, Delivery
from algorithms.compositions import COMPOSITIONS, is_selectors
from algorithms.cost import CostModel
from algorithms.hierarchical.entries import MODES_OF, Mode, hierarchical
from benchmarks.evaluators.interface import Point
from benchmarks.installation import InstalledMpi
from benchmarks.preload.selector import format_own_table
from topology.errors import TunerError
from tuner.job_settings import JobSettings
from tuner.library import ENV_SCRIPT, AnySite, Export, Library, NextJob, check_plans
from tuner.mpi import job_env
from tuner.mpi.selector_export import (
    COORDINATES,
    SELECTOR_NAMES,
    SELECTOR_TABLE,
    selector_export,
    with_selector,
)
from tuner.mpi.survey import site_to_search_on, surveyed
from tuner.plan import Plan
from tuner.request import Policy, Request
from tuner.search.problem import Candidates, Cell, Predict
from tuner.storage.records import GENERIC_SETUP, MpiSetup, Result, Row, Setup
from tuner.storage.store import Store

_SERVED = tuple(MODES_OF | COMPOSITIONS)
_EVEN_FORMS = {"allgatherv": "allgather", "reduce_scatter": "reduce_scatter_block"}


@dataclass(frozen=True)
class GenericMpi(Library):
    mpi: MpiSetup

    tuning_file = SELECTOR_TABLE
    exported_names = (*SELECTOR_NAMES, ENV_SCRIPT)

    @property
    def collectives_are_independent(self) -> bool:
        return True

    @classmethod
    def tunes(cls, collective: str) -> bool:
        return collective in _SERVED

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> tuple[Self, AnySite]:
        assert request.installed
        _check(request, request.installed)
        site = site_to_search_on(request)
        record = partial(MpiSetup, site.library)
        site, setup, mpi = surveyed(request, site, open_store(), GENERIC_SETUP, record)
        return cls(setup, mpi), site

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        if not (mpi := store.last(GENERIC_SETUP)):
            return None
        check_plans(store, _damage_in)
        return cls(setup, mpi)

    def candidates(self, collective: str, cell: Cell, policy: Policy) -> Candidates:
        return {Candidate(collective): Delivery.FILE}

    def predictor(self, setup: Setup) -> Predict:
        model = cache(lambda shape: CostModel(self.mpi.fitted_network, setup.placement(shape)))

        @cache
        def predict_us(point: Point) -> float:
            """Predict a time. The unknown default counts as the best flat algorithm of radix 2."""
            name, call = point.candidate.collective, (point.size_bytes, point.root)
            name = _EVEN_FORMS.get(name, name)
            flat = (hierarchical(name, (*[Mode.MERGE] * 3, top), 2) for top in MODES_OF[name][1:])
            stand_ins = flat if point.candidate.is_default else [point.candidate]
            return min(model(point.shape).predict_us(each, *call) for each in stand_ins)

        return predict_us

    def export(self, plan: Plan, folder: Path) -> Export:
        installed = self.mpi.installed
        table = format_own_table(plan.in_selector, installed)
        settings = with_selector(JobSettings({}), plan, folder, folder / COORDINATES)
        export = selector_export(self.setup, installed, plan, table, settings.shell_lines())
        return replace(export, texts={SELECTOR_TABLE: table, **export.texts})

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        settings_at = partial(with_selector, JobSettings({}), result.plan, folder)
        return job_env.job_settings(self.setup, self.mpi, result.plan, folder, job, settings_at)


def _damage_in(plan: Plan, rows: Sequence[Row]) -> Iterator[str]:
    for rule in plan.rules:
        if not is_selectors(rule.candidate):
            yield f"the selector cannot run '{rule.candidate}' on this library"


def _check(request: Request, library: InstalledMpi) -> None:
    cause = f"{library} at {library.path} obeys no tuning file that the tuner writes"
    if not request.policy.selector:
        raise TunerError(
            cause, "add --selector, which races our own algorithms against its default"
        )
    if request.base:
        raise TunerError(cause, "leave out --base")
    if others := [name for name in request.collectives if name not in _SERVED]:
        raise TunerError(
            f"{cause}, and the selector has no {' or '.join(others)} of its own",
            f"give --coll only {', '.join(_SERVED)}",
        )
    if request.machine.source and not request.machine.source.launches:
        raise TunerError(
            f"the model does not know the algorithms of {library}",
            "measure real nodes, with --hosts or in an allocation",
        )
