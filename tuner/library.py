"""What the pipeline asks of a library. `tuner/libraries/` holds the implementations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol, Self

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Evaluator, Point, Source
from benchmarks.launch.scheduled_job import ScheduledJob
from topology.errors import TunerError
from topology.model import Network
from tuner.job_settings import JobSettings
from tuner.plan import Note, Plan
from tuner.request import Machine, Request
from tuner.search.bench import Bench
from tuner.search.budget import Budget
from tuner.search.problem import Cell, Problem, Ranking
from tuner.storage.records import Goal, Result, Row, Setup, Speedup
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


@dataclass(frozen=True)
class NextJob:
    """What the user says of the job that an export is to be applied to."""

    hosts: Sequence[str] = ()
    ppn: int | None = None
    topology: Path | None = None


class Library(ABC):
    """A library as a run's store describes it. Only `survey` and `runner` need it installed."""

    tuning_file: ClassVar[str]  # the one that `tuner export` prints
    exported_names: ClassVar[tuple[str, ...]]  # of every file that an export may hold
    # Whether rules may reach beyond what was searched: between layouts, and down to one byte.
    interpolates: ClassVar[bool] = False
    setup: Setup

    @classmethod
    @abstractmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> "Runner":
        """Get to know the library on the machine at hand, and store its setup.

        What can be refused without a run's folder is refused before `open_store` creates one.
        """

    @classmethod
    @abstractmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        """None if the store is of another library."""

    @abstractmethod
    def export(self, plan: Plan, folder: Path) -> Export:
        """The plan's files, as they must be to work from this folder."""

    @abstractmethod
    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        """The variables that apply the folder's export to one job."""

    @abstractmethod
    def remarks(self, result: Result) -> list[str]:
        """What else the export changes, which a reader should know before deploying."""

    @property
    def network(self) -> Network | None:
        """The cost model's, where the library has one."""
        return None

    @property
    def path(self) -> Path | None:
        return None

    @property
    def collectives_are_independent(self) -> bool:
        """Whether one collective's verified times still hold once another gets rules."""
        return False

    def runner(self, machine: Machine, folder: Path) -> "Runner":
        """For verifying a finished run again."""
        raise TunerError(
            f"{folder} tuned {self.setup.environment['library']}, which is verified only by its "
            "search; tuner export prints its file"
        )

    def without_known_faults(self, plan: Plan) -> tuple[Plan, list[Note]]:
        return plan, []

    def damage_in(self, plan: Plan, rows: Sequence[Row] = ()) -> Iterator[str]:
        """What shows that no search wrote these stored values."""
        yield from ()

    def errors_in(self, file: Path) -> list[str]:
        """What would keep the library from loading an exported file that the user has edited."""
        return []


@dataclass(frozen=True)
class Search:
    """One collective's search, and what it may spend."""

    problem: Problem
    goal: Goal
    bench: Bench
    budget: Budget
    weigh: Callable[[Cell], float]
    others: Mapping[str, Plan]  # by collective; they share the files and the environment

    @property
    def collective(self) -> str:
        return self.problem.baseline.collective

    @property
    def rest(self) -> Plan:
        return sum(self.others.values(), Plan())


class Proposal(Protocol):
    """Candidates that no file can deliver. They are confirmed together with the files' own."""

    @property
    def points(self) -> Sequence[Point]: ...

    def added_to(
        self, plan: Plan, best: Mapping[Cell, Candidate], confirmed: Mapping[Point, Speedup]
    ) -> tuple[Plan, list[str]]:
        """The files' plan with what beat their `best`, and notes on what a flag would add."""


class Runner(ABC):
    """A library on the machine at hand, ready to be launched."""

    # Whether a launch can time any call at little cost, so that sizes may be bisected.
    calls_are_cheap: ClassVar[bool]
    conformance_launches: ClassVar[int] = 1  # that `conforming` takes on each layout
    library: Library
    source: Source
    allocation: ScheduledJob | None
    predict_us: Callable[[Point], float] | None = None

    @abstractmethod
    def shares(self, collective: str, goal: Goal) -> Mapping[str, float]:
        """Of the collective's budget: for "explore", "confirm", "verify" and steps of its own."""

    @abstractmethod
    def candidates(self, collective: str, cell: Cell, bench: Bench) -> Sequence[Candidate]:
        """Those that a file can deliver, the default among them."""

    @abstractmethod
    def baseline(self) -> AbstractContextManager[Evaluator]:
        """Times the default, and any candidate by forcing it."""

    @abstractmethod
    def under(self, plan: Plan, folder: Path) -> Evaluator:
        """Times calls under the plan's export, which lies in this folder."""

    @abstractmethod
    def idle_rules(self, plan: Plan) -> list[Rule]:
        """Those that the library would not follow under the plan's export."""

    def predictor(self, setup: Setup) -> Callable[[Point], float] | None:
        """As `predict_us` for what files can choose, but on this setup's nodes."""
        return None

    def opening(self, problem: Problem) -> Sequence[Point]:
        """Points to time once each before the search chooses any, where no model ranks them."""
        return ()

    def propose(self, search: Search, in_files: Ranking) -> Proposal | None:
        return None

    def as_exported(self, candidate: Candidate, search: Search) -> Candidate:
        """Less what the other collectives' rules decide."""
        return candidate

    def conforming(self, plan: Plan, calls_s: float = math.inf) -> tuple[Plan, list[Note]]:
        """Less what gives wrong results, where timing does not check every class of call.

        `calls_s` limits the calls beyond the few that each rule always meets.
        """
        return plan, []

    def rules_reaching(self, plan: Plan, row: Row) -> Sequence[Rule]:
        """The rules for other calls that change this row's too."""
        return ()
