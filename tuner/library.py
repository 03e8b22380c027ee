"""What the pipeline asks of a library. `tuner/libraries/` holds the implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol, Self

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.faults import Promise
from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import Evaluator, Point, Source
from benchmarks.launch.scheduled_job import ScheduledJob
from topology.placement import Shape
from tuner.job_settings import JobSettings
from tuner.plan import Note, Plan
from tuner.request import Policy, Request
from tuner.search.problem import Candidates, Cell, Predict, Problem, Ranking
from tuner.storage.records import DECISION, RESULT, MpiSetup, Result, Row, Setup
from tuner.storage.store import Store
from tuning_json.table import Rule

ENV_SCRIPT = "env.sh"


@dataclass(frozen=True)
class Export:
    """The files that put a plan into effect, by name. `ENV_SCRIPT` is among the texts."""

    texts: Mapping[str, str]
    # Built when asked. None stands for one that cannot be built, and that the export can lack.
    binaries: Mapping[str, Callable[[], Path | None]] = field(default_factory=dict)
    needs_more_than_the_tuning_file: bool = False
    # False for the calls that the user has promised not to make.
    must_serve: Callable[[Case], bool] = lambda case: True
    # What would keep the library from loading one of these files, once the user has edited it.
    errors_in: Callable[[Path], list[str]] = lambda file: []


@dataclass(frozen=True)
class NextJob:
    """What the user says of the job that an export is to be applied to."""

    hosts: Sequence[str] = ()
    ppn: int | None = None
    topology: Path | None = None
    is_any: bool = False  # the settings must suit every job, so the one at hand is not looked at


@dataclass(frozen=True)
class Bundle:
    """Choices that share a setting of the whole job, such as the type of MPICH's topology tree."""

    delivery: Delivery  # the selector may take some of them; elsewhere it is all or none
    choices: Mapping[Cell, Candidate]
    gain: float  # over what files choose without it, by the search's estimates
    checks: Sequence[Point] = ()  # other calls that it reaches, none of which may get slower
    promises: frozenset[Promise] = frozenset()  # that it needs from the user

    @property
    def points(self) -> list[Point]:
        return [*(cell.point(choice) for cell, choice in self.choices.items()), *self.checks]


class AnySite(Protocol):
    """Where a library is launched."""

    @property
    def source(self) -> Source: ...

    @property
    def allocation(self) -> ScheduledJob | None: ...

    def evaluator(
        self,
        folder: Path,
        script: Path | None = None,
        route_of: Callable[[Point], Hashable] | None = None,
    ) -> Evaluator:
        """Return what times calls, in launches that first source the script."""


@dataclass(frozen=True)
class Library(ABC):
    """The facts about one library, as a run's store has them. Only `survey` needs it installed."""

    setup: Setup
    mpi: MpiSetup | None  # an MPI library also has a model, ranges of layouts and the selector

    tuning_file: ClassVar[str]  # the one that `tuner export` prints
    exported_names: ClassVar[tuple[str, ...]]  # of every file that an export may hold
    launches_to_follow: ClassVar[int] = 0  # that `followed` takes on each layout

    @property
    def collectives_are_independent(self) -> bool:
        """Whether one collective's verified times still hold once another gets rules."""
        return False

    @classmethod
    def tunes(cls, collective: str) -> bool:
        """Tell whether anything could take the default's place in this collective."""
        return True

    @classmethod
    @abstractmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> tuple[Self, AnySite]:
        """Get to know the library on the machine at hand, and store its setup.

        What can be refused without a run's folder is refused before `open_store` creates one.
        """

    @classmethod
    @abstractmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        """Return the store's library if it is of this kind, and refuse its damaged records."""

    @abstractmethod
    def candidates(self, collective: str, cell: Cell, policy: Policy) -> Candidates:
        """Return its own choices that this policy could export, the default among them."""

    def default_choice(self, collective: str, cell: Cell) -> Candidate | None:
        """Return the algorithm that it runs when left to itself, if it tells."""
        return None

    def predictor(self, setup: Setup) -> Predict | None:
        """Return its cost model on this setup's nodes, if it has one."""
        return None

    def bundles(
        self,
        problem: Problem,
        ranking: Ranking,
        policy: Policy,
        held: Plan,
        has_time: Callable[[], bool],
        only: Collection[Candidate] = (),
    ) -> list[Bundle]:
        """Return the best uses of the candidates that need a setting, beside the `held` rules.

        Where time is short, `only` names the few that are considered for a pin.
        """
        return []

    def without_known_faults(self, plan: Plan) -> tuple[Plan, list[Note]]:
        """Return what is safe of a plan, which may be older than our knowledge of a fault."""
        return plan, []

    def followed(self, plan: Plan, tuned: Collection[str], site: AnySite, folder: Path) -> Plan:
        """Return the rules that it follows when these collectives' rules share one export."""
        return plan

    def reaches(self, rule: Rule, row: Row) -> bool:
        """Tell whether a rule for other calls changes this row's too."""
        return False

    @abstractmethod
    def export(self, plan: Plan, folder: Path) -> Export:
        """Return the plan's files, as they must be to work from this folder."""

    @abstractmethod
    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        """Return the variables that apply the folder's export to one job."""

    def remarks(self, result: Result) -> Iterator[str]:
        """Yield what else the export changes, which a reader should know before deploying."""
        yield from ()


def layouts_of(library: Library) -> Sequence[Shape]:
    """Return the layouts on which a library's rules are proved."""
    return library.setup.layouts if library.mpi else library.setup.shapes


def check_plans(store: Store, damage_in: Callable[[Plan, Sequence[Row]], Iterator[str]]) -> None:
    """Refuse a stored plan that is well formed, but that no search wrote."""
    store.check(DECISION, lambda decision: damage_in(decision.plan, ()))
    store.check(RESULT, lambda result: damage_in(result.plan, result.rows))
