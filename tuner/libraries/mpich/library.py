"""MPICH as a `Library`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from algorithms.collectives import COLLECTIVES
from algorithms.hierarchical.entries import is_hierarchical
from algorithms.mpich.catalog import algorithm_of
from algorithms.mpich.cvars import PREFIX, cvars_beside_files
from algorithms.mpich.faults import Promise, needs_contiguous
from topology.model import Network
from tuner.job_settings import JobSettings
from tuner.libraries.mpich import damage, export
from tuner.libraries.mpich.known_faults import without_known_faults
from tuner.libraries.mpich.script import LAYER_FILES, Settings
from tuner.library import Export, Library, NextJob, Runner
from tuner.mpi import job_env
from tuner.mpi.pin_layouts import pin_layouts
from tuner.mpi.selector_export import remarks_on_own_algorithms
from tuner.plan import Note, Pin, Plan
from tuner.report.summary import label
from tuner.request import Machine, Request
from tuner.storage.records import MPICH_SETUP, RESULT, MpichSetup, Result, Row, Setup
from tuner.storage.store import Store
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.lint import lint_file


@dataclass(frozen=True)
class Mpich(Library):
    setup: Setup
    mpich: MpichSetup
    rows: Sequence[Row] = ()  # of the stored result, which show where its pins gained

    tuning_file = LAYER_FILES[Layer.MPIR]
    exported_names = export.EXPORTED_NAMES
    interpolates = True

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> Runner:
        # Late, so that commands that only read a run start quickly.
        from tuner.libraries.mpich.runner import MpichRunner
        from tuner.libraries.mpich.survey import survey

        site, setup, mpich = survey(request, open_store)
        return MpichRunner(cls(setup, mpich), mpich, site, request.out, request.policy.promises)

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        store.check(MPICH_SETUP, lambda mpich: damage.in_setup(setup, mpich))
        mpich, result = store.last(MPICH_SETUP), store.last(RESULT)
        return cls(setup, mpich, result.all_rows if result else ()) if mpich else None

    def runner(self, machine: Machine, folder: Path) -> Runner:
        from tuner.libraries.mpich.runner import MpichRunner
        from tuner.mpi.survey import site_to_verify_on

        site = site_to_verify_on(self.setup, self.mpich, machine, folder)
        return MpichRunner(self, self.mpich, site, folder)

    def export(self, plan: Plan, folder: Path) -> Export:
        return export.export_of(self.setup, self.mpich, plan, self.rows, folder)

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        names = self.export(result.plan, folder).texts.keys()
        settings = Settings(self.mpich.installed, result.plan, folder, names)
        pinned_on = pin_layouts(self.setup, result.plan, result.all_rows)
        return job_env.job_settings(
            self.setup, self.mpich, result.plan, folder, job, settings.for_job, pinned_on
        )

    @property
    def network(self) -> Network:
        return self.mpich.fitted_network

    @property
    def path(self) -> Path:
        return self.mpich.installed.path

    @property
    def collectives_are_independent(self) -> bool:
        """Where ranks share nodes, collectives share the within-node rules."""
        return all(shape.ppn == 1 for shape in self.setup.shapes)

    def without_known_faults(self, plan: Plan) -> tuple[Plan, list[Note]]:
        return without_known_faults(plan, self.mpich.installed.version)

    def damage_in(self, plan: Plan, rows: Sequence[Row] = ()) -> Iterator[str]:
        return damage.in_choices(plan, rows, self.mpich.installed)

    def errors_in(self, file: Path) -> list[str]:
        if file.name not in LAYER_FILES.values():
            return []
        _, findings = lint_file(file, self.mpich.installed.version)
        return [finding.problem for finding in findings if finding.is_error]

    def remarks(self, result: Result) -> list[str]:
        plan = result.plan
        texts = [text for pin in plan.pins for text in _remarks_on(pin)]
        if result.verified and (plan.pins or plan.selector_rules):
            texts.append(
                "Where topology trees are off, file rules take their place; those were confirmed, "
                "but not verified."
            )
        if not all(is_hierarchical(rule.candidate) for rule in plan.selector_rules):
            texts.append("The selector's trees stay off in programs that use MPI_THREAD_MULTIPLE.")
        texts += remarks_on_own_algorithms(plan, self.mpich.installed)
        for collective in COLLECTIVES:
            delegate = COLLECTIVES[collective].hands_over_to
            algorithms = (algorithm_of(rule.candidate) for rule in plan.only(collective).rules)
            if any(algorithm and algorithm.collective == delegate for algorithm in algorithms):
                texts.append(
                    f"Rules that hand {collective} over to {delegate} change {delegate} too."
                )
        allreduce_rules = plan.only("allreduce").rules
        if any(r.candidate.get("shm") == "mpir" and r.min_nodes > 1 for r in allreduce_rules):
            texts.append(
                "Allreduce rules with shm=mpir also change reduce and bcast within a node."
            )
        return [*texts, *_remarks_on_blocks(result)]


def _remarks_on_blocks(result: Result) -> Iterator[str]:
    chosen, goal = [rule.candidate for rule in result.plan.rules], result.attempt.goal
    for name, value in cvars_beside_files(chosen).items():
        yield (
            f"env.sh sets {PREFIX}{name}={value}, which no file can. It reaches every size and "
            "communicator, and alltoallv, alltoallw and the non-blocking forms, all untimed."
        )
    if any(map(needs_contiguous, chosen)):
        yield "Under these rules, allgather is right only with contiguous datatypes."
    elif "allgather" in goal.collectives and Promise.CONTIGUOUS not in goal.policy.promises:
        yield (
            f"{Promise.CONTIGUOUS.value} would let allgather try its algorithms with a radix, "
            "which are often the fastest."
        )


def _remarks_on(pin: Pin) -> Iterator[str]:
    collective = pin.candidate.collective
    yield (
        f"{collective} is pinned to {label(pin.candidate)}. A pin reaches every communicator "
        "and size, also those not measured; --no-pin forbids it."
    )
    if pin.assumes_no_spawn:
        yield (
            f"Under this pin, {collective} can crash or hang in a program that spawns ranks or "
            "connects to others."
        )
    if collective == "allreduce":
        yield (
            "Under this pin, allreduce is wrong with a non-commutative operation, and can "
            "crash with a user operation on a datatype whose true lower bound is not 0."
        )
