"""MPICH as a `Library`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.catalog import algorithm_of, layer_params, needs_coordinates, without_layers
from algorithms.mpich.cvars import PREFIX, cvars_beside_files
from algorithms.mpich.faults import Promise, faults_of, needs_contiguous
from algorithms.mpich.terms import format_version
from algorithms.schedules import TreeBuilder
from algorithms.trees import build_tree
from benchmarks.libraries import as_kind
from benchmarks.mpich import InstalledMpich
from benchmarks.preload.selector import required_cvars
from tuner.job_settings import JobSettings
from tuner.libraries.mpich import damage
from tuner.libraries.mpich.bundles import THROTTLED, Bundler, sizes_beyond, throttled
from tuner.libraries.mpich.choices import Choices
from tuner.libraries.mpich.export import (
    EXPORTED_NAMES,
    LAYER_FILES,
    Settings,
    export_of,
    pin_layouts,
    trees_of,
)
from tuner.libraries.mpich.survey import base_trees
from tuner.library import AnySite, Bundle, Export, Library, NextJob, check_plans
from tuner.mpi import job_env
from tuner.mpi.survey import digest, site_to_search_on, surveyed
from tuner.plan import Note, Plan
from tuner.report.summary import label
from tuner.request import Policy, Request
from tuner.search.problem import Candidates, Cell, Predict, Problem, Ranking
from tuner.storage.records import MPICH_SETUP, RESULT, MpichSetup, Result, Row, Setup
from tuner.storage.store import Store
from tuner.storage.tree_cache import TreeCache
from tuning_json.mpich.builtin import Layer, read_builtin
from tuning_json.mpich.graft import graft
from tuning_json.mpich.resolve import resolve, takes_effect
from tuning_json.table import Rule


@dataclass(frozen=True)
class Mpich(Library):
    mpi: MpichSetup
    rows: Sequence[Row] = ()  # of the stored result, which show where its pins gained
    trees: TreeBuilder = field(default=build_tree, compare=False)

    tuning_file = LAYER_FILES[Layer.MPIR]
    exported_names = EXPORTED_NAMES

    @property
    def collectives_are_independent(self) -> bool:
        """Whether each node has one rank. With more, collectives share the within-node rules."""
        return all(shape.ppn == 1 for shape in self.setup.shapes)

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> tuple[Self, AnySite]:
        site = site_to_search_on(request)
        installed, store = as_kind(InstalledMpich, site.library), open_store()
        builtin = read_builtin(installed.path)
        base = base_trees(builtin, site.tuning_files, request.base, installed.version, request.out)
        baseline = "built-in" if base == builtin else digest(base)
        record = partial(MpichSetup, installed, builtin=builtin, base=base)
        site, setup, mpich = surveyed(request, site, store, MPICH_SETUP, record, baseline)
        return cls(setup, mpich, trees=TreeCache(request.out).get), site

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        store.check(MPICH_SETUP, partial(damage.in_setup, setup))
        if not (mpich := store.last(MPICH_SETUP)):
            return None
        check_plans(store, partial(damage.in_choices, mpich.installed))
        return cls(setup, mpich, result.all_rows if (result := store.last(RESULT)) else ())

    def candidates(self, collective: str, cell: Cell, policy: Policy) -> Candidates:
        version, offered = self.mpi.installed.version, {}
        for candidate in self._choices.offered(collective, cell, policy.promises):
            if not needs_coordinates(candidate):
                offered[candidate] = Delivery.FILE
            elif policy.selector:
                # The selector switches trees through CVARs, which threads share.
                offered |= {} if self.mpi.is_threaded else {candidate: Delivery.ENVIRONMENT}
            elif policy.pin and not faults_of(
                candidate, version, Delivery.ENVIRONMENT, policy.promises
            ):
                offered[candidate] = Delivery.ENVIRONMENT
        throttles = throttled(collective, cell.shape.ranks) if collective in THROTTLED else ()
        return offered | dict.fromkeys(throttles, Delivery.ENVIRONMENT)

    def default_choice(self, collective: str, cell: Cell) -> Candidate:
        return self._choices.default_in(collective, cell)

    def predictor(self, setup: Setup) -> Predict:
        is_own = setup == self.setup
        return (self._choices if is_own else Choices(setup, self.mpi, self.trees)).predict_us

    def bundles(
        self,
        problem: Problem,
        ranking: Ranking,
        policy: Policy,
        held: Plan,
        has_time: Callable[[], bool],
        only: Collection[Candidate] = (),
    ) -> list[Bundle]:
        name, choices = problem.baseline.collective, self._choices
        bundler = Bundler(problem, ranking, has_time)
        if name in THROTTLED:
            return bundler.throttle(
                lambda cell: without_layers(choices.default_in(name, cell)),
                (rule.candidate for rule in held.in_files),
            )
        if policy.selector:
            return bundler.selection(required_cvars(held.in_selector))
        if not policy.pin:
            return []
        # Only the trees of large messages come in chunks, which a pin may need there.
        last = max(ranking)
        cells = [*ranking, *(Cell(last.shape, size) for size in sizes_beyond(last.size_bytes))]
        offered = (
            c for cell in cells if has_time() for c in choices.offered(name, cell, policy.promises)
        )
        trees, version = (
            list(filter(needs_coordinates, only or offered)),
            self.mpi.installed.version,
        )
        # The second shows what further promises would gain.
        allowed, bolder = (bundler.pin(trees, version, p) for p in (policy.promises, list(Promise)))
        return allowed + [pin for pin in bolder if not pin.promises <= policy.promises]

    def without_known_faults(self, plan: Plan) -> tuple[Plan, list[Note]]:
        version, notes = self.mpi.installed.version, {}
        for rule in plan.parts:
            for fault in faults_of(rule.candidate, version, rule.delivery, _promised(rule))[:1]:
                flag = f", with {fault.unless.value} if that holds" if fault.unless else ""
                text = (
                    f"the {'pin' if rule.is_pin else 'rule'} for {rule.candidate} is left out, "
                    f"since on MPICH {format_version(version)} {fault.effect}. Its times no "
                    f"longer apply; search again with another --seed or --out{flag}."
                )
                notes[rule] = rule.collective, text
        return plan.without(notes), list(dict.fromkeys(notes.values()))

    def followed(self, plan: Plan, tuned: Collection[str], site: AnySite, folder: Path) -> Plan:
        """Drop the rules that others hide, where MPICH cannot tell their communicators apart."""
        plan = Plan(tuple(_handed_over(rule, tuned) for rule in plan.rules))
        trees = trees_of(self.setup, self.mpi, plan.by(Delivery.FILE))
        version = self.mpi.installed.version

        def is_followed(rule: Rule) -> bool:
            shape = next(filter(rule.covers_shape, self.setup.layouts))
            return any(
                takes_effect(trees, version, rule.candidate, shape, size, self.mpi.is_threaded)
                for size in (rule.max_bytes, rule.min_bytes)
            )

        return plan.without([rule for rule in plan.in_files if not is_followed(rule)])

    def reaches(self, rule: Rule, row: Row) -> bool:
        """Tell whether a rule changes a row's call, as one for node leaders can on any layout."""
        base, version = self.mpi.base, self.mpi.installed.version
        call = (version, row.collective, row.shape, row.size_bytes, self.mpi.is_threaded)
        if cvars_beside_files([rule.candidate]) and row.collective in THROTTLED:
            return rule.is_for_every_size or row.collective != rule.collective
        if not rule.min_bytes <= row.size_bytes <= rule.max_bytes:
            return False
        return resolve(graft(base, [rule], version), *call) != resolve(base, *call)

    def export(self, plan: Plan, folder: Path) -> Export:
        return export_of(self.setup, self.mpi, plan, self.rows, folder)

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        names = self.export(result.plan, folder).texts.keys()
        settings = Settings(self.mpi.installed, result.plan, folder, names)
        pinned_on = pin_layouts(self.setup, result.plan, result.all_rows)
        return job_env.job_settings(
            self.setup, self.mpi, result.plan, folder, job, settings.for_job, pinned_on
        )

    def remarks(self, result: Result) -> Iterator[str]:
        plan = result.plan
        for pin in plan.pins:
            yield from _remarks_on(pin)
        if any(needs_coordinates(rule.candidate) for rule in plan.in_selector):
            yield "The selector's trees stay off in programs that use MPI_THREAD_MULTIPLE."
        for rule in plan.in_files:
            algorithm, name = algorithm_of(rule.candidate), rule.collective
            if algorithm and (delegate := algorithm.collective) != name:
                yield f"Rules that hand {name} over to {delegate} change {delegate} too."
            if name == "allreduce" and rule.candidate.get("shm") == "mpir" and rule.min_nodes > 1:
                yield "Allreduce rules with shm=mpir also change reduce and bcast within a node."
        yield from _remarks_on_blocks(result)

    @cached_property
    def _choices(self) -> Choices:
        return Choices(self.setup, self.mpi, self.trees)


def _promised(rule: Rule) -> list[Promise]:
    """Return the promises without which no release has made such a rule."""
    if rule.is_pin:
        return [Promise.COMMUTATIVE, *[Promise.NO_SPAWN] * rule.assumes_no_spawn]
    return [Promise.CONTIGUOUS] * (rule.delivery is Delivery.FILE)


def _handed_over(rule: Rule, tuned: Collection[str]) -> Rule:
    """Leave the algorithm to the collective that a rule hands over to, if that is tuned too."""
    algorithm = algorithm_of(rule.candidate) if rule.delivery is Delivery.FILE else None
    if algorithm and algorithm.collective != rule.collective and algorithm.collective in tuned:
        return replace(
            rule, candidate=Candidate.of(rule.collective, "nb", **layer_params(rule.candidate))
        )
    return rule


def _remarks_on_blocks(result: Result) -> Iterator[str]:
    chosen, goal = [rule.candidate for rule in result.plan.in_files], result.attempt.goal
    for name, value in cvars_beside_files(chosen).items():
        yield (
            f"env.sh sets {PREFIX}{name}={value}, which no file can. It reaches every size and "
            "communicator of alltoall, alltoallv, alltoallw and their non-blocking forms."
        )
    if any(map(needs_contiguous, chosen)):
        yield "Under these rules, allgather is right only with contiguous datatypes."
    elif "allgather" in goal.collectives and Promise.CONTIGUOUS not in goal.policy.promises:
        yield (
            f"{Promise.CONTIGUOUS.value} would let allgather try its algorithms with a radix, "
            "which are often the fastest."
        )


def _remarks_on(pin: Rule) -> Iterator[str]:
    collective = pin.collective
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
