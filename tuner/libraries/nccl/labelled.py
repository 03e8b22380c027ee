"""Logs that a user brings, each labelled with the settings that it ran under."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from algorithms.candidate import DEFAULT, Candidate
from algorithms.nccl import ALGORITHMS, COLLECTIVES, MAX_CHANNELS, Flavour, check_words, setting
from benchmarks.evaluators.interface import Point
from benchmarks.nccl.log import read_log
from benchmarks.nccl.results import Launch, Log, LogRow
from topology.errors import TunerError
from topology.files import errors_at
from topology.placement import Shape
from tuner.libraries.nccl.request import spelt
from tuner.messages import log
from tuner.request import parse_collectives

MAX_LOGS = 10_000
_FORM = "write default=LOG, ring/ll128=LOG or, with a channel count, tree/simple/8=LOG"


@dataclass(frozen=True)
class Given:
    """What the command line says of all logs, for those that do not say it themselves."""

    coll: str | None = None
    nodes: int | None = None
    ppn: int | None = None
    library: Flavour | None = None


@dataclass(frozen=True)
class LabelledLog:
    path: Path
    log: Log
    rows: dict[Point, list[LogRow]]
    node_counts: dict[Shape, int]  # as the library counts them, where it says


def read_labelled(arguments: Sequence[str], given: Given) -> tuple[Flavour, list[LabelledLog]]:
    if len(arguments) > MAX_LOGS:
        raise TunerError(f"more logs than the limit of {MAX_LOGS:,}")
    labels = list(map(_parse_label, arguments))
    logs = [read_log(path) for _, path in labels]
    library = _library(logs, given)
    coll = parse_collectives(spelt(given.coll), COLLECTIVES) if given.coll else ()
    if len(coll) > 1:
        raise TunerError("--coll takes one collective: that of the logs that name none")
    labelled = []
    first_with: dict[tuple[LogRow, ...], Path] = {}
    for (label, path), each in zip(labels, logs, strict=True):
        with errors_at(str(path)):
            rows = tuple(each.rows)
            if rows in first_with:  # it would pass for a second launch with no noise
                raise TunerError(f"the same times as {first_with[rows]}; give each log once")
            first_with[rows] = path
            labelled.append(_labelled(path, each, label, next(iter(coll), None), given, library))
        for warning in each.warnings:
            log.warning(f"{path}: {warning}")
    return library, labelled


def _parse_label(argument: str) -> tuple[Candidate, Path]:
    """Split LABEL=LOG into a candidate, which has no collective yet, and a path."""
    label, _, file = argument.partition("=")
    words = [word.strip() for word in label.lower().split("/")]
    if file and words == [DEFAULT]:
        return Candidate(""), Path(file).expanduser()
    if not file or len(words) not in (2, 3):
        raise TunerError(f"'{argument}' does not say its settings; {_FORM}")
    algorithm, protocol, channels = (*words, "0")[:3]
    if not re.fullmatch("[0-9]{1,3}", channels) or int(channels) > MAX_CHANNELS:
        raise TunerError(f"'{argument}': channels must be a whole number up to {MAX_CHANNELS}")
    # NCCL_ALGO's spellings, which have no underscore, are accepted too.
    algorithm = {name.replace("_", ""): name for name in ALGORITHMS}.get(algorithm, algorithm)
    return setting("", algorithm, protocol, int(channels)), Path(file).expanduser()


def _library(logs: Sequence[Log], given: Given) -> Flavour:
    libraries = {name for name in (given.library, *(each.library for each in logs)) if name}
    if not libraries:
        raise TunerError(
            "the logs do not say whether they are NCCL's or RCCL's, whose files differ; "
            "give --library"
        )
    if len(libraries) > 1:
        raise TunerError("NCCL and RCCL are mixed; import one's logs at a time, without --library")
    return libraries.pop()


def _labelled(
    path: Path, each: Log, label: Candidate, coll: str | None, given: Given, library: Flavour
) -> LabelledLog:
    """Sort a log's rows by collective and layout, so that only like is compared with like."""
    alike = defaultdict(list)
    for launch in _served(path, each):
        shape = _shape(launch, given)
        alike[shape, _collective(launch, coll)].append(launch)
    rows, node_counts = defaultdict(list), {}
    for (shape, collective), launches in alike.items():
        _check_are_repeats(launches)
        candidate = replace(label, collective=collective)
        if not candidate.is_default:
            check_words(candidate, library)
        for launch in launches:
            if launch.counted_nodes:
                node_counts[shape] = launch.counted_nodes
            for row in launch.rows:
                if row.size_bytes and all(timing.time_us for timing in row.timings):
                    rows[Point(shape, candidate, row.size_bytes)].append(row)
    return LabelledLog(path, each, dict(rows), node_counts)


def _served(path: Path, each: Log) -> list[Launch]:
    """Return the launches with times of a collective that a tuner is asked about."""
    timed = [launch for launch in each.launches if launch.rows]
    others = {name for launch in timed if (name := launch.collective) and name not in COLLECTIVES}
    if others:
        log.warning(f"{path}: skipped {', '.join(sorted(others))}, which no tuner serves")
    return [launch for launch in timed if launch.collective not in others]


def _collective(launch: Launch, coll: str | None) -> str:
    if not (collective := launch.collective or coll):
        raise TunerError("it does not name its collective; give --coll")
    if any(bool(row.redop) != ("reduce" in collective) for row in launch.rows):
        raise TunerError(f"its rows are not those of {collective}; correct --coll")
    return collective


def _shape(launch: Launch, given: Given) -> Shape:
    if not launch.devices:
        if not (given.nodes and given.ppn):
            raise TunerError("it does not list its ranks; give --nodes and --ppn")
        return Shape(given.nodes, given.ppn)
    ranks, nodes = launch.ranks, launch.nodes
    if ranks == 1:
        raise TunerError("its ranks did not form one job; run it again with the right srun --mpi")
    if nodes == 1:  # containers may all go by one name
        nodes = given.nodes or 1
    _check_one_job(max(Counter(device.rank for device in launch.devices).values()))
    _check_one_job(len({device.group for device in launch.devices}))
    shape = Shape(given.nodes or nodes, given.ppn or max(1, ranks // nodes))
    if (shape.nodes, shape.ranks) != (nodes, ranks):
        raise TunerError(f"it lists {ranks} ranks on {nodes} nodes, which is not {shape}")
    return shape


def _check_are_repeats(launches: Sequence[Launch]) -> None:
    """Refuse launches of one layout and collective that may have timed different things."""
    _check_one_job(len({d.host for launch in launches for d in launch.devices if d.rank == 0}))
    if len(launches) > 1 and not all(launch.program and launch.devices for launch in launches):
        raise TunerError(
            f"it holds {len(launches)} runs that do not name both their collective and their "
            "ranks, so they may be of different ones; give each run as a file of its own"
        )


def _check_one_job(jobs: int) -> None:
    if jobs > 1:
        raise TunerError(
            f"it holds {jobs} separate jobs, not one; build the program with MPI=1, and "
            "run it once with the right srun --mpi and no NCCL_TESTS_SPLIT"
        )
