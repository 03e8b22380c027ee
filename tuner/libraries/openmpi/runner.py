"""Open MPI at a site, as a `Runner`."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from algorithms.candidate import DEFAULT, Candidate
from algorithms.cost import CostModel
from algorithms.mpich.faults import Promise
from algorithms.openmpi import space
from algorithms.openmpi.catalog import FLAT_TUNED
from algorithms.openmpi.components import schedule_of
from algorithms.openmpi.faults import REORDERS, fault_of, is_safe
from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import JobLost, Point
from benchmarks.openmpi.messages import CountedCall, Messages, messages_of
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import format_size
from tuner.cluster.site import Site
from tuner.export.publish import exported
from tuner.libraries.openmpi import overlaps, proof
from tuner.library import ENV_SCRIPT, Library
from tuner.messages import log
from tuner.mpi.runner import MpiRunner
from tuner.plan import Note, Plan
from tuner.search.bench import Bench
from tuner.search.problem import Cell
from tuner.storage.records import OpenMpiSetup, Row, Setup
from tuner.validation.prune import without_rules
from tuning_json.openmpi.resolve import as_ruled
from tuning_json.table import Rule


class OpenMpiRunner(MpiRunner):
    conformance_launches = 2  # the second counts messages

    def __init__(
        self,
        library: Library,
        openmpi: OpenMpiSetup,
        site: Site,
        folder: Path,
        promises: Collection[Promise] = (),
        is_outranked: bool = False,
    ) -> None:
        super().__init__(library, site, folder)
        self._openmpi, self._installed, self._promises = openmpi, openmpi.installed, promises
        self._is_outranked = is_outranked  # no rule would run, so only the selector is searched
        self.predict_us = self.predictor(library.setup)

    @property
    def has_base_files(self) -> bool:
        return bool(self._openmpi.base.texts or self._openmpi.base.variables)

    def predictor(self, setup: Setup) -> Callable[[Point], float]:
        @cache
        def model(shape: Shape) -> CostModel:
            schedule = partial(schedule_of, shape, self._installed.han_outranks_tuned)
            return CostModel(
                self._openmpi.fitted_network, setup.placement(shape), schedule=schedule
            )

        @cache
        def predict_us(point: Point) -> float:
            candidate, files = point.candidate, self._openmpi.base.files
            if files and candidate.algorithm in (DEFAULT, FLAT_TUNED):
                has_han = self._installed.han_outranks_tuned and candidate.is_default
                ruled = as_ruled(
                    files, has_han, (candidate.collective, point.shape, point.size_bytes)
                )
                candidate = candidate if ruled.is_default else ruled
            return model(point.shape).predict_us(candidate, point.size_bytes, point.root)

        return predict_us

    def candidates(self, collective: str, cell: Cell, bench: Bench) -> Sequence[Candidate]:
        if self._is_outranked:
            return [Candidate(collective)]
        call, installed = (collective, cell.shape, cell.size_bytes), self._installed
        ruled = as_ruled(self._openmpi.base.files, False, call)
        found = space.candidates(*call, installed.version, installed.han_outranks_tuned, ruled)
        return [candidate for candidate in found if is_safe(candidate, self._promises)]

    def idle_rules(self, plan: Plan) -> list[Rule]:
        return overlaps.idle_rules(self.library.setup, self._openmpi, plan)

    def rules_reaching(self, plan: Plan, row: Row) -> Sequence[Rule]:
        reaches = partial(overlaps.reaches, self.library.setup, self._openmpi)
        return [rule for rule in plan.rules if reaches(rule, row)]

    def promised_cases(self, plan: Plan, cases: Iterable[Case]) -> Iterable[Case]:
        """Other reductions call reduce, so one rule that reorders reaches them all."""
        chosen = [rule.candidate for rule in plan.rules]
        chosen += (each for file in self._openmpi.base.files.values() for each in file.candidates)
        reorders = REORDERS in map(fault_of, chosen)
        return (case for case in cases if case.is_commutative or not reorders)

    def conforming(self, plan: Plan, calls_s: float = math.inf) -> tuple[Plan, list[Note]]:
        plan, notes = super().conforming(plan, calls_s)
        for shape in self.library.setup.layouts if self.source.launches else ():
            rules = proof.unfollowed(self._installed, Plan(plan.rules), shape, self._count)
            if rules is None:
                log.warning("this Open MPI counts no messages, so only times show that rules run")
                break
            plan, _ = without_rules(plan, rules)
            notes += [(rule.collective, _did_not_run(rule)) for rule in rules]
        return plan, notes

    def _count(
        self, shape: Shape, plan: Plan, calls: Sequence[CountedCall], variables: Mapping[str, str]
    ) -> list[Messages] | None:
        site, folder = self._site, self._folder
        with exported(self.library, plan, folder) as scratch:
            launches = partial(
                site.launch, shape, variables, folder, scratch / ENV_SCRIPT, is_timed=False
            )
            try:
                return messages_of(launches, shape.ranks, site.thread_level, calls)
            except JobLost as error:
                next_step = "run tuner doctor, then the same command to resume"
                raise TunerError(f"counting messages failed ({error})", next_step) from error


def _did_not_run(rule: Rule) -> str:
    span = f"{format_size(rule.min_bytes)} to {format_size(rule.max_bytes)}"
    return (
        f"under the rule for {span} on {rule.layouts}, Open MPI sent other messages than those of "
        f"{rule.candidate}."
    )
