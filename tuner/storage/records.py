"""Every record that a run stores, and at the end their keys. All else is rebuilt from these."""

from dataclasses import dataclass, field
from functools import cached_property

from pydantic import PositiveFloat

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import sizes_for
from algorithms.nccl import Flavour
from algorithms.trees import TreeKey
from benchmarks.evaluators.interface import Failure, Point, Sample, Source
from benchmarks.installation import InstalledMpi
from benchmarks.mpich import InstalledMpich
from benchmarks.openmpi.installation import InstalledOpenMpi
from topology.model import Link, Network, Node, ProtocolStep
from topology.placement import Placement, Shape
from topology.regions import Region, regions_between
from tuner.plan import Note, Plan
from tuner.request import Machine, Policy, RecordedJob, Weight
from tuner.storage.schema import declare
from tuner.storage.store import Kind
from tuning_json.mpich.builtin import Trees
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import parse
from tuning_json.table import Rule


@dataclass(frozen=True)
class Setup:
    """What all of a folder's samples have in common."""

    source: Source
    environment: dict[str, str]  # by label; runs that differ in any are never mixed
    shapes: tuple[Shape, ...]
    sizes: tuple[int, ...]
    nodes: tuple[Node, ...]
    most_buffer_bytes: int | None = None  # where the user left the sizes to us
    large_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # added, by collective

    def sizes_of(self, collective: str) -> tuple[int, ...]:
        """Return the sizes at which a collective is tuned. A barrier's only one is 0."""
        ranks = max(shape.ranks for shape in self.shapes)
        usual = sizes_for(collective, self.sizes, ranks, self.most_buffer_bytes)
        return tuple(sorted({*usual, *self.large_sizes.get(collective, ())}))

    @property
    def has_base_files(self) -> bool:
        """Whether the default runs under the site's own tuning files."""
        return self.environment.get("baseline", "built-in") != "built-in"

    @property
    def scope(self) -> tuple[object, ...]:
        """The layouts and sizes, which a later command may add to."""
        return self.shapes, self.sizes, self.most_buffer_bytes

    def placement(self, shape: Shape) -> Placement:
        return Placement(self.nodes[: shape.nodes], shape.ppn)

    @cached_property
    def regions(self) -> list[Region]:
        return regions_between(self.shapes)

    @property
    def layouts(self) -> tuple[Shape, ...]:
        """The searched layouts, and one from each region between them."""
        return (*self.shapes, *(region.check for region in self.regions))

    def covers(self, shape: Shape) -> bool:
        """Tell whether a layout was searched, or lies between searched ones."""
        inside = (shape.nodes in r.nodes and shape.ppn in r.ppns for r in self.regions)
        return shape in self.shapes or any(inside)

    @property
    def node_counts(self) -> list[int]:
        return [shape.nodes for shape in self.shapes]


@dataclass(frozen=True)
class MpiSetup:
    """What a survey finds out about any MPI library and its machine."""

    installed: InstalledMpi
    machine: Machine
    described_network: Network
    fitted_network: Network


@dataclass(frozen=True)
class MpichSetup(MpiSetup):
    installed: InstalledMpich
    builtin: Trees
    base: Trees  # the baseline: the built-in trees, or those with --base in place

    @property
    def is_threaded(self) -> bool:
        return self.machine.thread_level == "multiple"


@dataclass(frozen=True)
class OpenMpiBase:
    """The site's own settings, under which the baseline ran."""

    texts: dict[str, str] = field(default_factory=dict)  # of its rules files, by component
    replaced: tuple[str, ...] = ()  # the text of a file whose place --base took
    variables: dict[str, str] = field(default_factory=dict)  # that choose among the components

    @cached_property
    def files(self) -> dict[Component, RulesFile]:
        parsed = {each: parse(self.texts.get(each, ""), each)[0] for each in Component}
        return {component: file for component, file in parsed.items() if file}


@dataclass(frozen=True)
class OpenMpiSetup(MpiSetup):
    installed: InstalledOpenMpi
    base: OpenMpiBase = field(default_factory=OpenMpiBase)


@dataclass(frozen=True)
class NcclSetup:
    flavour: Flavour
    node_counts: tuple[tuple[Shape, int], ...] = ()  # as the library counts them
    has_own_tuner: bool = False


@dataclass(frozen=True)
class NcclDefaults:
    """How many channels and nodes NCCL counts on a layout."""

    shape: Shape
    channels: int | None
    nodes: int | None = None


@dataclass(frozen=True)
class Goal:
    """One command. Repeating it resumes; another one builds on the same samples."""

    collectives: tuple[str, ...]
    policy: Policy
    budget_s: float
    seed: int
    weights: tuple[Weight, ...] = ()
    sampler: str = "model"
    growths: int = 0  # how often the folder had been given more layouts or sizes
    recorded: RecordedJob = field(default_factory=RecordedJob, compare=False)
    command: tuple[str, ...] = field(default=(), compare=False)  # less the budget


@dataclass(frozen=True)
class Attempt:
    """The work on one goal, over all the times that it was resumed."""

    number: int
    goal: Goal
    began_s: float
    launch_s: float = 0.0  # what starting the largest layout took


@dataclass(frozen=True)
class PhaseDone:
    attempt: int
    subject: str
    step: str


@dataclass(frozen=True)
class Stage:
    """Where in a run a sample was taken: in the search, or in one of a series of fresh launches."""

    series: str
    round: int | None = None
    launch: int | None = None  # where a round takes several
    under_export: bool = False  # the exported files chose the algorithm

    def __str__(self) -> str:
        numbers = {"round": self.round, "launch": self.launch}
        return ", ".join([self.series, *(f"{k} {n}" for k, n in numbers.items() if n is not None)])


EXPLORE = Stage("explore")


@dataclass(frozen=True)
class Measurement:
    stage: Stage
    at_s: float  # how much of the budget was gone
    outcome: Sample | Failure


@dataclass(frozen=True)
class Decision:
    """One collective's confirmed choices, not yet verified."""

    attempt: int
    collective: str
    plan: Plan
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Speedup:
    """The default's time over another's, with its confidence interval."""

    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Row:
    """One size under the exported files, against the default."""

    collective: str
    shape: Shape
    size_bytes: int
    route: Delivery
    choice: Candidate
    default_us: float
    tuned_us: float
    speedup: Speedup
    job: Shape | None = None  # where it ran on other nodes of this job, and not as a job itself

    @property
    def point(self) -> Point:
        default = Candidate(self.collective)
        return Point(
            self.shape, default, self.size_bytes, job=self.job, is_elsewhere=bool(self.job)
        )

    def is_under(self, rule: Rule) -> bool:
        """Tell whether this rule chose the row's algorithm."""
        call = (self.collective, self.shape, self.size_bytes)
        return self.route is rule.delivery and rule.covers(*call)


@dataclass(frozen=True)
class Result:
    attempt: Attempt
    plan: Plan
    rows: tuple[Row, ...]
    notes: tuple[Note, ...]
    verified: bool
    spent_s: float
    cut_short: bool = False  # by the job's time limit, so that the same command goes on
    other_rows: tuple[Row, ...] = ()  # between layouts, below the sizes, elsewhere, and fallbacks
    has_regions: bool = False  # in version 1, neighbours implied the rules between layouts
    failed: tuple[str, ...] = ()  # collectives that ended in an error

    @property
    def all_rows(self) -> tuple[Row, ...]:
        return self.rows + self.other_rows


@dataclass(frozen=True)
class Extension:
    """The rules of a further layout. They hold beside the result before them, until the next."""

    shape: Shape
    nodes: tuple[Node, ...]  # the job's, if it is the folder's largest
    plan: Plan
    rows: tuple[Row, ...]
    samples: tuple[Sample, ...]  # the race's medians, for later shortlists
    budget_s: float
    cut_short: bool  # so that a longer budget may do better
    between: Plan = field(default_factory=Plan)  # of all the regions that no search covered


@dataclass(frozen=True)
class ApplicationRun:
    wall_s: PositiveFloat
    collective_s: PositiveFloat | None  # on the average rank; None if it could not be recorded
    ranks: int | None = None
    nodes: int | None = None
    library: str | None = None  # the path of the MPI that it loaded


@dataclass(frozen=True)
class ApplicationTrial:
    """A user's own launch line, run in turns without and with an export."""

    export: int  # which of the store's results it tried, from 1
    command: str
    default: tuple[ApplicationRun, ...]
    tuned: tuple[ApplicationRun, ...]
    failure: str | None  # how it failed under the export alone
    in_files: tuple[ApplicationRun, ...] = ()  # with the files alone, if the export has a selector
    date: str | None = None  # in ISO 8601
    outputs: str | None = None  # the folder of each run's output, within the run's own
    agreed_lines: int = 0  # how many lines of output were compared in each run
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if not self.failure and not 0 < len(self.default) == len(self.tuned):
            raise ValueError("its runs do not pair up")


@dataclass(frozen=True)
class AuditedSize:
    """The default at one size, and the best rival that an audit timed there."""

    collective: str
    size_bytes: int
    default_ran: Candidate | None  # where the library tells
    default_us: PositiveFloat
    choice: Candidate  # the default, if no rival was timed
    choice_us: PositiveFloat
    confirmed: Speedup | None = None  # a gain that fresh samples bore out

    @property
    def ratio(self) -> float:
        return self.confirmed.ratio if self.confirmed else self.default_us / self.choice_us

    def point_on(self, shape: Shape) -> Point:
        return Point(shape, self.choice, self.size_bytes)


@dataclass(frozen=True)
class Audit:
    source: Source
    shape: Shape
    collectives: tuple[str, ...]
    bar: float  # the least speed-up that is a cliff
    weights: tuple[Weight, ...]
    findings: tuple[AuditedSize, ...]  # by collective, and then by size
    spent_s: float
    launches: int  # that timed collectives


@dataclass(frozen=True)
class TreeAddress:
    key: TreeKey
    nodes_id: str
    shape: Shape
    leaders_only: bool


@dataclass(frozen=True)
class TreeEntry:
    """A file of the tree cache."""

    address: TreeAddress
    edges: str  # packed: zlib's checksum also shows damage


_FROM_A_BACKUP = "restore that line from a backup, or search with another --out"
KINDS = (
    SETUP := Kind("setup", Setup, _FROM_A_BACKUP),
    MPICH_SETUP := Kind("mpich_setup", MpichSetup, _FROM_A_BACKUP),
    OPENMPI_SETUP := Kind("openmpi_setup", OpenMpiSetup, _FROM_A_BACKUP),
    NCCL_SETUP := Kind("nccl_target", NcclSetup),
    GENERIC_SETUP := Kind("generic_setup", MpiSetup, _FROM_A_BACKUP),
    NCCL_DEFAULTS := Kind("nccl_watched", NcclDefaults),
    ATTEMPT := Kind("attempt", Attempt),
    PHASE_DONE := Kind("phase_done", PhaseDone),
    MEASUREMENT := Kind("measurement", Measurement),
    PREDICTION := Kind("prediction", Sample),  # the model's time for a point that was measured
    DECISION := Kind("decision", Decision),
    RESULT := Kind("result", Result),
    EXTENSION := Kind("extension", Extension, "delete that one line, then extend the run again"),
    AUDIT := Kind("audit", Audit),
    APPLICATION_TRIAL := Kind("application_trial", ApplicationTrial),
)

# The stored keys. One that has been released never changes, and a new one needs a default.
declare(Shape, "nodes ppn")
declare(Node, "name group switch")
declare(Link, "latency_us bandwidth_bytes_per_us")
declare(ProtocolStep, "above_bytes extra_latencies")
declare(
    Network, "links send_overhead_us protocol_steps reduce_bytes_per_us acknowledged_above_bytes"
)
declare(Candidate, "collective algorithm params")
declare(Point, "shape candidate size_bytes root job is_shuffled=is_elsewhere")
declare(Sample, "point time_us launch")
declare(Failure, "point kind reason")
declare(
    Rule, "candidate min_nodes max_nodes ppn min_bytes max_bytes max_ppn delivery assumes_no_spawn"
)
declare(Plan, "rules")
declare(Machine, "backend hosts launcher profile topology thread_level proven_launcher")
declare(
    Policy, "pin assume_commutative selector assume_no_spawn assume_contiguous assume_same_datatype"
)
declare(InstalledMpich, "path release build name cvars series added_leaves")
declare(Trees, "mpir ch4 posix")
declare(Setup, "source environment shapes sizes nodes most_buffer_bytes large_sizes")
declare(MpichSetup, "library=installed builtin base machine described_network fitted_network")
declare(InstalledOpenMpi, "path release build name han_outranks_tuned unforceable")
declare(OpenMpiBase, "texts replaced variables")
declare(OpenMpiSetup, "library=installed machine described_network fitted_network base")
declare(NcclSetup, "library=flavour node_counts has_own_tuner")
declare(InstalledMpi, "path release build name")
declare(MpiSetup, "library=installed machine described_network fitted_network")
declare(NcclDefaults, "shape channels nodes")
declare(RecordedJob, "ranks nodes wall_s other_mpi_s carried_to")
declare(Goal, "collectives policy budget_s seed weights sampler growths recorded command")
declare(Attempt, "number goal began_s launch_s")
declare(PhaseDone, "attempt subject step")
declare(Stage, "series round launch under_export")
declare(Measurement, "stage at_s outcome")
declare(Decision, "attempt collective plan notes")
declare(Speedup, "ratio low high")
declare(Row, "collective shape size_bytes route choice default_us tuned_us speedup job")
declare(Result, "attempt plan rows notes verified spent_s cut_short other_rows has_regions failed")
declare(Extension, "shape nodes plan rows samples budget_s cut_short between")
declare(ApplicationRun, "wall_s collective_s ranks nodes library")
declare(
    ApplicationTrial,
    "export command default tuned failure in_files date outputs agreed_lines tolerance",
)
declare(AuditedSize, "collective size_bytes default_ran default_us choice choice_us confirmed")
declare(Audit, "source shape collectives bar weights findings spent_s launches")
declare(TreeKey, "tree_type root k latencies reorder")
declare(TreeAddress, "key nodes_id shape leaders_only")
declare(TreeEntry, "address edges")
