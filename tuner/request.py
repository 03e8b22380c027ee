"""Parse and check what a user asks of a search, before anything is launched."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from algorithms.collectives import COLLECTIVES, REFUSED
from algorithms.mpich.faults import Promise
from algorithms.mpich.terms import THREAD_LEVELS, whole_elements
from benchmarks.evaluators.interface import Source
from benchmarks.installation import InstalledMpi
from benchmarks.launch.profile import default_ppn, load_profile
from topology import hostlist
from topology.errors import TunerError, suggest
from topology.model import MAX_NODES, Topology
from topology.placement import MAX_PPN, MAX_RANKS, Shape
from topology.regions import node_counts_to_search, ppns_to_search, regions_between
from topology.units import format_size, parse_duration_s, parse_size
from tuner.clock import usual_budget_s

if TYPE_CHECKING:
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler

BACKENDS = {"mpi": Source.MEASURED, "emulated": Source.EMULATED, "model": Source.PREDICTED}
SAMPLERS = ("model", "tpe", "random")
DEFAULT_SIZES, DEFAULT_BUFFER_BYTES = "8:1M", 1 << 20
LARGE_BUFFER_BYTES = 64 << 20  # up to which the default sizes go on, where they can be afforded
MAX_SIZE_BYTES = 1 << 30  # a tuning file's thresholds are 31-bit numbers
MAX_SIZES, MAX_SHAPES = 64, 64
GRID_STEP = 4

# A goal stores a CallCount as collective, size and count, then any ranks, nodes and seconds, and
# then any seconds of waiting.
Weight = (
    tuple[str, int, float]
    | tuple[str, int, float, int | None, int | None, float | None]
    | tuple[str, int, float, int | None, int | None, float | None, float]
)


@dataclass(frozen=True)
class RecordedJob:
    """Says what is known of the job that an application's calls came from."""

    ranks: int | None = None
    nodes: int | None = None
    wall_s: float | None = None
    other_mpi_s: float | None = None  # on the average rank, in calls that are not collectives
    carried_to: Shape | None = None  # the layout to which the calls have since been carried


@dataclass(frozen=True)
class Machine:
    """Says where to measure. The tuner finds out whatever is left out."""

    backend: str | None = None
    hosts: tuple[str, ...] = ()
    launcher: str | None = None
    profile: Path | None = None
    topology: Path | None = None
    thread_level: str = "single"
    proven_launcher: str | None = None  # the scheduler's that a search found to work

    @property
    def source(self) -> Source | None:
        return BACKENDS.get(self.backend or "")


@dataclass(frozen=True)
class Policy:
    """Says what an export may contain beyond tuning files."""

    pin: bool = True
    assume_commutative: bool = False
    selector: bool = False
    assume_no_spawn: bool = False
    assume_contiguous: bool = False
    assume_same_datatype: bool = False

    @property
    def promises(self) -> frozenset[Promise]:
        made = {
            Promise.COMMUTATIVE: self.assume_commutative,
            Promise.NO_SPAWN: self.assume_no_spawn,
            Promise.CONTIGUOUS: self.assume_contiguous,
            Promise.SAME_DATATYPE: self.assume_same_datatype,
        }
        return frozenset(promise for promise in made if made[promise])


@dataclass(frozen=True)
class Request:
    collectives: tuple[str, ...]
    shapes: tuple[Shape, ...]
    sizes: tuple[int, ...]
    budget_s: float  # covers the whole command, verification included
    out: Path
    seed: int = 0
    machine: Machine = field(default_factory=Machine)
    policy: Policy = field(default_factory=Policy)
    base: Path | None = None
    weights: tuple[Weight, ...] = ()  # an application's calls
    topology: Topology | None = None  # is loaded already, and replaces the machine's file
    most_buffer_bytes: int | None = None  # leaves out sizes, where the user gave none
    sampler: "str | BaseSampler" = "model"
    pruner: "BasePruner | None" = None
    installed: InstalledMpi | None = None  # the MPI, if it has been found already
    recorded: RecordedJob = field(default_factory=RecordedJob)
    command: tuple[str, ...] = ()  # the words that ask for this again, less the budget


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split("[,;]", text) if item.strip()]


def parse_collectives(text: str, valid: Iterable[str] = COLLECTIVES) -> tuple[str, ...]:
    names = [item.lower().removeprefix("mpi_") for item in _items(text)] or [text]
    if names == ["all"]:
        return tuple(valid)
    for name in names:
        if name in REFUSED and valid is COLLECTIVES:
            raise TunerError(f"--coll: cannot tune {name}, since {REFUSED[name]}; leave it out")
        if name not in valid:
            raise TunerError(f"--coll: cannot tune '{name}'; {suggest(name, valid)}")
    return tuple(dict.fromkeys(names))


def _parse_counts(
    text: str, flag: str, most: int, within: Callable[[int, int], list[int]]
) -> list[int]:
    """Return the counts that are listed, and those that `within` picks from each range."""
    counts = set()
    for item in _items(text) or [text]:
        ends = [end.strip() for end in item.split(":", 1)]
        if not all(re.fullmatch("[0-9]{1,9}", end) and 1 <= int(end) <= most for end in ends):
            raise TunerError(
                f"{flag}: '{item}' is not a whole number from 1 to {most:,}, or a range like 2:16"
            )
        if int(ends[0]) > int(ends[-1]):
            raise TunerError(f"{flag}: the range '{item}' must run upwards")
        counts.update(within(int(ends[0]), int(ends[-1])))
    return sorted(counts)


def parse_shapes(nodes: str, ppn: str) -> tuple[Shape, ...]:
    node_counts = _parse_counts(nodes, "--nodes", MAX_NODES, node_counts_to_search)
    ppns = _parse_counts(ppn, "--ppn", MAX_PPN, ppns_to_search)
    if len(node_counts) * len(ppns) > MAX_SHAPES:
        raise TunerError(f"--nodes and --ppn may combine into at most {MAX_SHAPES} layouts")
    if node_counts[-1] * ppns[-1] > MAX_RANKS:
        raise TunerError(f"--nodes times --ppn may be at most {MAX_RANKS:,} ranks")
    shapes = tuple(Shape(n, p) for p in ppns for n in node_counts if n * p > 1)
    if not shapes:
        raise TunerError("one rank has nothing to tune; raise --nodes or --ppn")
    return shapes


def parse_sizes(text: str, max_bytes: int = MAX_SIZE_BYTES) -> tuple[int, ...]:
    """Parse ranges like `8:1M`, which step by factors of four, and lists like `8,1000,24k`."""
    sizes: set[int] = set()
    for item in _items(text) or [text]:
        first, colon, last = item.partition(":")
        try:
            size_bytes, last_bytes = parse_size(first), parse_size(last if colon else first)
        except TunerError as error:
            raise TunerError(f"--sizes: {error}, and a range like 8:1M") from error
        if not 0 < size_bytes <= last_bytes <= max_bytes:
            raise TunerError(
                f"--sizes: '{item}' must run upwards, from 1 B to at most {format_size(max_bytes)}"
            )
        while size_bytes < last_bytes:
            sizes.add(whole_elements(size_bytes))
            size_bytes *= GRID_STEP
        sizes.add(whole_elements(last_bytes))
    if len(sizes) > MAX_SIZES:
        raise TunerError(f"--sizes may hold at most {MAX_SIZES} sizes; give a range such as 8:1M")
    return tuple(sorted(sizes))


def parse_hosts(text: str | None) -> tuple[str, ...]:
    hosts = hostlist.expand(text) if text else []
    if len(set(hosts)) < len(hosts):
        raise TunerError("--hosts names a host twice; name each once, and use --ppn")
    if odd := [host for host in hosts if not re.fullmatch(r"\w[\w.-]*", host)]:
        raise TunerError(f"--hosts: '{odd[0]}' is not a host's name")
    return tuple(hosts)


def parse_request(
    coll: str,
    nodes: str,
    ppn: str | None,
    sizes: str | None,
    budget: str | None,
    seed: int,
    out: Path,
    no_pin: bool,
    assume_commutative: bool,
    selector: bool,
    base: Path | None,
    assume_no_spawn: bool = False,
    assume_contiguous: bool = False,
    sampler: str = "model",
    assume_same_datatype: bool = False,
    **machine_options: Any,
) -> Request:
    """Build a request from the options of `tuner search`, as they were typed."""
    machine = parse_machine(**machine_options)
    collectives = parse_collectives(coll)
    profile = load_profile(machine.profile)
    shapes = parse_shapes(nodes, ppn or str(default_ppn(profile)))
    promises = (assume_no_spawn, assume_contiguous, assume_same_datatype)
    policy = Policy(not no_pin, assume_commutative, selector, *promises)
    if selector and ":" in str(out.absolute()):
        raise TunerError("nothing can be preloaded from a path with a colon; choose another --out")
    default_s = default_budget_s(len(collectives), shapes, selector)
    budget_s = default_s if budget is None else parse_budget_s(budget)
    return Request(
        collectives,
        shapes,
        parse_sizes(DEFAULT_SIZES if sizes is None else sizes),
        budget_s,
        out,
        seed,
        machine,
        policy,
        base,
        sampler=parse_sampler(sampler),
        most_buffer_bytes=DEFAULT_BUFFER_BYTES if sizes is None else None,
    )


def parse_sampler(name: str) -> str:
    _check_choice("sampler", name, SAMPLERS)
    return name


def _check_choice(what: str, word: str, valid: Sequence[str]) -> None:
    if word not in valid:
        raise TunerError(f"there is no {what} '{word}'; {suggest(word, valid)}")


def default_budget_s(collectives: int, shapes: Sequence[Shape], selector: bool = False) -> float:
    searches = collectives * (len(shapes) + len(regions_between(shapes)) / 4)
    return usual_budget_s(searches) * (1 + selector)  # the selector needs as long again


def parse_budget_s(text: str) -> float:
    budget_s = parse_duration_s(text)
    if not budget_s:
        raise TunerError("--budget must be more than 0")
    return budget_s


def parse_machine(
    backend: str | None = None,
    hosts: str | None = None,
    launcher: str | None = None,
    profile: Path | None = None,
    topology: Path | None = None,
    thread_level: str = "single",
) -> Machine:
    _check_choice("backend", backend or "mpi", tuple(BACKENDS))
    _check_choice("thread level", thread_level, THREAD_LEVELS)
    if backend and not BACKENDS[backend].is_real and (hosts or launcher):
        raise TunerError(f"--backend {backend} runs on no hosts; drop --hosts and --launcher")
    profile, topology = (path and path.absolute() for path in (profile, topology))
    return Machine(backend, parse_hosts(hosts), launcher, profile, topology, thread_level)
