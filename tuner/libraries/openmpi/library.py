"""Open MPI as a `Library`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Self

from algorithms.candidate import DEFAULT, Candidate, Delivery
from algorithms.compositions import is_selectors
from algorithms.cost import CostModel
from algorithms.openmpi import space
from algorithms.openmpi.catalog import (
    FLAT_TUNED,
    HAN_COLLECTIVES,
    HAN_SIMPLE,
    PARTS,
    TUNED,
    algorithm_of,
)
from algorithms.openmpi.faults import READS_IGNORED_TYPE, fault_of, is_safe
from algorithms.openmpi.schedules import schedule_of
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.job_settings import JobSettings
from tuner.libraries.openmpi import export, reach
from tuner.libraries.openmpi.survey import survey, unseen_files
from tuner.library import AnySite, Export, Library, NextJob, check_plans
from tuner.messages import log
from tuner.mpi import job_env
from tuner.plan import Note, Plan
from tuner.request import Policy, Request
from tuner.search.problem import Candidates, Cell, Predict
from tuner.storage.records import OPENMPI_SETUP, OpenMpiSetup, Result, Row, Setup
from tuner.storage.store import Store
from tuning_json.openmpi.resolve import as_ruled, follow
from tuning_json.openmpi.rules import Component
from tuning_json.table import Rule


@dataclass(frozen=True)
class OpenMpi(Library):
    mpi: OpenMpiSetup
    is_outranked: bool = field(default=False, compare=False)  # then no rule would run

    tuning_file = export.FILE_NAMES[Component.TUNED]
    exported_names = export.EXPORTED_NAMES
    launches_to_follow = 1

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> tuple[Self, AnySite]:
        site, setup, openmpi, is_outranked = survey(request, open_store)
        return cls(setup, openmpi, is_outranked), site

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        store.check(OPENMPI_SETUP, partial(_damage_in_setup, setup))
        if not (openmpi := store.last(OPENMPI_SETUP)):
            return None
        check_plans(store, _damage_in_plan)
        return cls(setup, openmpi)

    def candidates(self, collective: str, cell: Cell, policy: Policy) -> Candidates:
        if self.is_outranked:
            return {Candidate(collective): Delivery.FILE}
        call, installed = (collective, cell.shape, cell.size_bytes), self.mpi.installed
        ruled = as_ruled(self.mpi.base.files, False, call)
        found = space.candidates(*call, installed.version, installed.han_outranks_tuned, ruled)
        site_rules = self.mpi.base.files.get(Component.TUNED)
        is_read_anyway = site_rules and site_rules.section(collective)
        return {
            each: Delivery.FILE
            for each in found
            if is_safe(each, policy.promises)
            or (is_read_anyway and fault_of(each) is READS_IGNORED_TYPE)
        }

    def default_choice(self, collective: str, cell: Cell) -> Candidate | None:
        if self.is_outranked or collective not in TUNED:
            return None
        call = (collective, cell.shape, cell.size_bytes)
        steps = follow(self.mpi.base.files, self.mpi.installed.han_outranks_tuned, call)
        return [step.runs for step in steps if step.candidate.collective == collective][-1]

    def predictor(self, setup: Setup) -> Predict:
        files, has_han = self.mpi.base.files, self.mpi.installed.han_outranks_tuned

        @cache
        def model(shape: Shape) -> CostModel:
            schedule = partial(schedule_of, shape, has_han)
            return CostModel(self.mpi.fitted_network, setup.placement(shape), schedule=schedule)

        @cache
        def predict_us(point: Point) -> float:
            candidate = point.candidate
            if files and candidate.algorithm in (DEFAULT, FLAT_TUNED):
                call = (candidate.collective, point.shape, point.size_bytes)
                ruled = as_ruled(files, has_han and candidate.is_default, call)
                candidate = candidate if ruled.is_default else ruled
            return model(point.shape).predict_us(candidate, point.size_bytes, point.root)

        return predict_us

    def without_known_faults(self, plan: Plan) -> tuple[Plan, list[Note]]:
        return reach.guarded(plan)

    def followed(self, plan: Plan, tuned: Collection[str], site: AnySite, folder: Path) -> Plan:
        """Keep the rules that real calls' messages show to run. Open MPI may ignore a file."""
        plan = plan.without(reach.idle_rules(self.setup, self.mpi, plan))
        count = partial(reach.counted_on, self, site, folder)
        for shape in self.setup.layouts if site.source.launches else ():
            idle = reach.unfollowed(self.mpi.installed, plan.by(Delivery.FILE), shape, count)
            if idle is None:
                log.warning("this Open MPI counts no messages, so only times show that rules run")
                break
            plan = plan.without(idle)
        return plan

    def reaches(self, rule: Rule, row: Row) -> bool:
        return reach.reaches(self.setup, self.mpi, rule, row)

    def export(self, plan: Plan, folder: Path) -> Export:
        return export.export_of(self.setup, self.mpi, plan, folder)

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        setup, plan = self.setup, result.plan
        files = export.files_of(setup, self.mpi, plan)
        for path in unseen_files(self.mpi, files, folder):
            log.warning(
                f"this job keeps its own rules and runs untuned, since {folder} was not tuned "
                f"against {path}; search again under these settings, or with --base"
            )
            return JobSettings({})
        settings_at = partial(export.settings_of, self.mpi, files, plan, folder)
        return job_env.job_settings(setup, self.mpi, plan, folder, job, settings_at)

    def remarks(self, result: Result) -> Iterator[str]:
        rules, goal = result.plan.in_files, result.attempt.goal
        for name, value in self.mpi.base.variables.items():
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
            faults = map(fault_of, space.settings_of(collective, self.mpi.installed.version))
            for fault in filter(None, faults):
                if fault.unless not in goal.policy.promises:
                    yield f"{fault.unless.value} would let {collective} try more algorithms."


def _damage_in_plan(plan: Plan, rows: Sequence[Row]) -> Iterator[str]:
    for rule in plan.rules:
        is_ours = rule.delivery is Delivery.PRELOAD and is_selectors(rule.candidate)
        if not (is_ours or (rule.delivery is Delivery.FILE and _is_known(rule.candidate))):
            yield f"Open MPI's {rule.collective} has no {rule.candidate} by {rule.delivery}"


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
