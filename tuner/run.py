"""What a run's store holds beside the measurements. Everything else is rebuilt from these."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point, Sample, Source
from benchmarks.mpich.installation import InstalledMpich
from topology.errors import TunerError
from topology.model import Network, Node
from topology.placement import Placement, Shape
from tuner.libraries.mpich.damage import (
    faults_in_candidate,
    faults_in_library,
    faults_in_plan,
    faults_in_selector_rule,
    rules_of,
)
from tuner.libraries.mpich.known_faults import without_known_faults
from tuner.plan import Plan, Route
from tuner.request import Machine, Policy
from tuner.storage.store import FILE_NAME, Kind, Store
from tuner.validation.statistics import Speedup
from tuning_json.mpich.builtin import Trees


@dataclass(frozen=True)
class MpichSetup:
    library: InstalledMpich
    builtin: Trees
    base: Trees  # the baseline: the built-in trees, or those with --base in place
    machine: Machine
    described_network: Network
    fitted_network: Network

    @property
    def is_threaded(self) -> bool:
        return self.machine.thread_level == "multiple"


@dataclass(frozen=True)
class Setup:
    """What all of a folder's samples have in common."""

    source: Source
    environment: dict[str, str]  # by label; runs that differ in any are never mixed
    shapes: tuple[Shape, ...]
    sizes: tuple[int, ...]
    nodes: tuple[Node, ...]
    mpich: MpichSetup | None = None  # None where another library was tuned

    def placement(self, shape: Shape) -> Placement:
        return Placement(self.nodes[: shape.nodes], shape.ppn)

    @property
    def node_counts(self) -> list[int]:
        return [shape.nodes for shape in self.shapes]


@dataclass(frozen=True)
class Goal:
    """One command. Repeating it resumes; another one builds on the same samples."""

    collectives: tuple[str, ...]
    policy: Policy
    budget_s: float
    seed: int
    weights: tuple[tuple[str, int, float], ...] = ()  # collective, size, calls


@dataclass(frozen=True)
class Attempt:
    number: int
    goal: Goal
    began_s: float


@dataclass(frozen=True)
class Decision:
    """One collective's confirmed choices, not yet verified."""

    attempt: int
    collective: str
    plan: Plan
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Row:
    """One size under the exported files, against the default."""

    collective: str
    shape: Shape
    size_bytes: int
    route: Route
    choice: Candidate
    default_us: float
    tuned_us: float
    speedup: Speedup

    @property
    def point(self) -> Point:
        return Point(self.shape, Candidate(self.collective), self.size_bytes)


@dataclass(frozen=True)
class Result:
    attempt: Attempt
    plan: Plan
    rows: tuple[Row, ...]
    notes: tuple[tuple[str, str], ...]  # collective, text
    verified: bool
    spent_s: float
    cut_short: bool = False  # by the job's time limit, so that the same command goes on


SETUP = Kind("setup", Setup, "restore that line from a backup, or search with another --out")
ATTEMPT = Kind("attempt", Attempt)
DECISION = Kind("decision", Decision)
RESULT = Kind("result", Result)
PREDICTION = Kind("prediction", Sample)  # the model's time for a point that was measured


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    store: Store
    setup: Setup
    result: Result  # less what has since been found unsafe
    withdrawn: tuple[tuple[str, str], ...] = ()  # a note on each such part

    @classmethod
    def open(cls, folder: Path, store: Store | None = None) -> "Run":
        store = store or _store_of(folder.absolute()) or Store.read(folder)
        check_records(store)
        setup, result = store.last(SETUP), store.last(RESULT)
        if not setup or not result:
            raise TunerError(f"the search in {folder} has not finished; run it again to resume")
        plan, withdrawn = result.plan, list[tuple[str, str]]()
        if setup.mpich:
            plan, withdrawn = without_known_faults(plan, setup.mpich.library.version)
        result = replace(result, plan=plan, notes=(*result.notes, *withdrawn))
        return cls(folder.absolute(), store, setup, result, tuple(withdrawn))

    @property
    def is_replaced(self) -> bool:
        """Whether this is an `earlier-N` folder, whose records are in its parent's store."""
        return bool(self.store.path and self.store.path.parent.absolute() != self.folder)

    @property
    def mpich(self) -> MpichSetup:
        if not self.setup.mpich:
            raise TunerError(
                f"{self.folder} tuned {self.setup.environment['library']}, and this command is for "
                "MPICH; tuner export prints its file, and tuner nccl search verifies one"
            )
        return self.setup.mpich


def earlier_folder(folder: Path, number: int) -> Path:
    """Where the export of a run's first, second, ... result is kept once it is replaced."""
    return folder / f"earlier-{number}"


def _store_of(folder: Path) -> Store | None:
    """For an `earlier-N` folder, its parent's store as it was when that export was made."""
    named = re.fullmatch("earlier-([1-9][0-9]*)", folder.name)
    if not named or (folder / FILE_NAME).exists():
        return None
    return next(iter(Store.read(folder.parent).versions(RESULT)[int(named[1]) - 1 :]), None)


def check_records(store: Store) -> None:
    """Refuse records that are well formed, but that no search wrote."""
    store.check(SETUP, _faults_in_setup)
    if setup := store.last(SETUP):
        store.check(DECISION, lambda decision: _faults_in_plan(setup, decision.plan))
        store.check(RESULT, partial(_faults_in_result, setup))


def _faults_in_setup(setup: Setup) -> Iterator[str]:
    counts = [*setup.sizes, *(n for shape in setup.shapes for n in (shape.nodes, shape.ppn))]
    if not setup.sizes or not setup.shapes or min(counts) < 0 or min(setup.node_counts) < 1:
        yield "its layouts or sizes are missing"
    if mpich := setup.mpich:
        if max(setup.node_counts) > len(setup.nodes):
            yield "it has too few nodes"
        yield from faults_in_library(mpich.library, (mpich.builtin, mpich.base))


def _faults_in_plan(setup: Setup, plan: Plan) -> Iterator[str]:
    yield from faults_in_plan(plan, setup.shapes)
    if mpich := setup.mpich:
        for candidate in (
            *(r.candidate for r in rules_of(plan)),
            *(p.candidate for p in plan.pins),
        ):
            yield from faults_in_candidate(candidate, mpich.library)
        for rule in plan.selector_rules:
            yield from faults_in_selector_rule(rule, mpich.library)


def _faults_in_result(setup: Setup, result: Result) -> Iterator[str]:
    yield from _faults_in_plan(setup, result.plan)
    for row in result.rows:
        figures = (row.default_us, row.tuned_us, row.speedup.ratio)
        if row.shape not in setup.shapes or min(figures) <= 0:
            yield f"a row of {row.collective} cannot have been measured"
        if setup.mpich:
            yield from faults_in_candidate(row.choice, setup.mpich.library)
