"""What a run's store holds beside the measurements. Everything else is rebuilt from these."""

from dataclasses import dataclass
from pathlib import Path

from algorithms.candidate import Candidate
from benchmarks.evaluator import Point, Sample, Source
from benchmarks.library import Library
from topology.errors import TunerError
from topology.model import Network, Node
from topology.placement import Placement, Shape
from tuner.plan import Plan, Route
from tuner.request import Machine, Policy
from tuner.stats import Speedup
from tuner.store import Kind, Store
from tuning_json.builtin import Trees


@dataclass(frozen=True)
class MpichSetup:
    library: Library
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


SETUP = Kind("setup", Setup)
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
    result: Result

    @classmethod
    def open(cls, folder: Path, store: Store | None = None) -> "Run":
        store = store or Store.read(folder)
        setup, result = store.last(SETUP), store.last(RESULT)
        if not setup or not result:
            raise TunerError(f"the search in {folder} has not finished; run it again to resume")
        return cls(folder.absolute(), store, setup, result)

    @property
    def mpich(self) -> MpichSetup:
        if not self.setup.mpich:
            raise TunerError(
                f"{self.folder} tuned {self.setup.environment['library']}, and this command is for "
                "MPICH; tuner export prints its file, and tuner nccl search verifies one"
            )
        return self.setup.mpich
