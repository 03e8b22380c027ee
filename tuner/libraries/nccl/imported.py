"""A run made of a user's logs. Nothing is launched, so nothing is verified."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from algorithms.candidate import Candidate, Delivery
from algorithms.nccl import Flavour
from benchmarks.evaluators.interface import Point, Sample, Source
from benchmarks.nccl.results import LogRow
from topology.errors import TunerError
from topology.layout import unnamed
from topology.model import Node
from tuner.libraries.nccl.labelled import LabelledLog
from tuner.libraries.nccl.library import Nccl
from tuner.mpi.survey import digest
from tuner.pipeline.deliver import claim_folder, deliver
from tuner.plan import Note, Plan
from tuner.request import Policy
from tuner.run import Run
from tuner.search.problem import Cell
from tuner.search.rules import rules_from
from tuner.storage.records import (
    EXPLORE,
    MEASUREMENT,
    NCCL_SETUP,
    RESULT,
    SETUP,
    Attempt,
    Goal,
    Measurement,
    NcclSetup,
    Result,
    Row,
    Setup,
    Speedup,
)
from tuner.storage.same_run import continued
from tuner.validation.confirm import winners
from tuner.validation.statistics import WORTH_A_CHANGE, geometric_mean, speedups
from tuning_json.table import Rule

# By point and log: the time out of place and, where there is one, in place.
Times = Mapping[Point, Sequence[Sequence[float]]]
_UNSEEN_NOISE = 1.1  # allowed between launches, where a lone log cannot show it
_RISK = 0.05


def import_logs(library: Flavour, logs: Sequence[LabelledLog], folder: Path) -> Run:
    times = _times(logs)
    gains, notes = _gains(times)
    rules: list[Rule] = []
    rows: list[Row] = []
    collectives = tuple(dict.fromkeys(point.candidate.collective for point in gains))
    for collective in collectives:
        default = Candidate(collective)
        contenders = defaultdict(list)
        for point in (point for point in gains if point.candidate.collective == collective):
            contenders[Cell(point.shape, point.size_bytes)].append(point.candidate)
        best = winners(contenders, gains, default, WORTH_A_CHANGE)
        rules += rules_from(best)
        for cell, choice in best.items():
            default_us = geometric_mean(each[0] for each in times[cell.point(default)])
            rows.append(_row(cell, choice, default_us, gains))
    counts = {shape: nodes for each in logs for shape, nodes in each.node_counts.items()}
    nccl = NcclSetup(library, node_counts=tuple(counts.items()))
    attempt = Attempt(1, Goal(collectives, Policy(), 0.0, 0), 0.0)
    result = Result(attempt, Plan(tuple(rules)), tuple(rows), tuple(notes), False, 0.0)
    return _keep(folder, _setup(library, logs, rows), nccl, logs, result)


def _row(cell: Cell, choice: Candidate, default_us: float, gains: Mapping[Point, Speedup]) -> Row:
    route = Delivery.DEFAULT if choice.is_default else Delivery.FILE
    speedup = Speedup(1.0, 1.0, 1.0) if choice.is_default else gains[cell.point(choice)]
    call = (choice.collective, cell.shape, cell.size_bytes)
    return Row(*call, route, choice, default_us, default_us / speedup.ratio, speedup)


def _times(logs: Sequence[LabelledLog]) -> Times:
    times = defaultdict(list)
    first_kinds: dict[str, tuple[set[tuple[str, str | None]], Path]] = {}
    for each in logs:
        for point, rows in each.rows.items():
            kinds = {(row.datatype, row.redop) for row in rows}
            usual, path = first_kinds.setdefault(point.candidate.collective, (kinds, each.path))
            if kinds != usual:
                raise TunerError(
                    f"{path} and {each.path} differ in data type or operation, so they cannot be "
                    "compared"
                )
            times[point].append(_medians_us(rows))
    return times


def _medians_us(rows: Sequence[LogRow]) -> list[float]:
    places = zip(*(row.timings for row in rows), strict=False)
    return [median(timing.time_us for timing in place) for place in places]


def _gains(times: Times) -> tuple[dict[Point, Speedup], list[Note]]:
    """Return each setting's speed-up. A log is one launch, and so counts as one observation."""
    repeated, lone = {}, {}
    for point, rival in times.items():
        default = times.get(point.under_default)
        if point.candidate.is_default or not default:
            continue
        if (pairs := min(len(default), len(rival))) > 1:
            repeated[point] = [
                _mean_us(default[i::pairs], 0) / _mean_us(rival[i::pairs], 0) for i in range(pairs)
            ]
        else:
            places = range(min(map(len, (*default, *rival))))
            lone[point] = [_mean_us(default, i) / _mean_us(rival, i) for i in places]
    if not (repeated or lone):
        raise TunerError(
            "there is nothing to compare; give a default=LOG and at least one other, of the same "
            "collective, ranks and sizes"
        )
    # No fresh launch will expose a lucky winner, so the risk is shared among all comparisons.
    gains = speedups(repeated, 1 - _RISK / max(1, len(repeated)))
    for point, both in speedups(lone).items():
        ratio = lone[point][0]
        low, high = min(ratio, both.low) / _UNSEEN_NOISE, max(ratio, both.high) * _UNSEEN_NOISE
        gains[point] = Speedup(ratio, low, high)
    note = (
        "one log cannot show how launches differ, so a gain had to exceed the scatter between "
        "in place and out of place by 10%. Two or more logs of each setting can show smaller ones."
    )
    return gains, [("import", note)] if lone else []


def _mean_us(logs: Sequence[Sequence[float]], place: int) -> float:
    return geometric_mean(times_us[place] for times_us in logs)


def _setup(library: Flavour, logs: Sequence[LabelledLog], rows: Sequence[Row]) -> Setup:
    models = sorted({device.model for each in logs for device in each.log.devices})
    if len(models) > 1:
        raise TunerError(f"the logs are of different GPUs ({', '.join(models)}); import one kind")
    facts = {
        "library": library.upper(),
        "GPU": models[0] if models else "unknown",
        "logs": f"{len(logs)}, {digest([each.rows for each in logs])}",
    }
    shapes = tuple(sorted({row.shape for row in rows}))
    nodes = tuple(Node(unnamed(index), 0, 0) for index in range(shapes[-1].nodes))
    return Setup(Source.IMPORTED, facts, shapes, tuple(sorted({r.size_bytes for r in rows})), nodes)


def _keep(
    folder: Path, setup: Setup, nccl: NcclSetup, logs: Sequence[LabelledLog], result: Result
) -> Run:
    with claim_folder(folder, Nccl) as store:
        if stored := store.last(SETUP):
            continued(stored, setup, folder)
        if not store.last(RESULT):
            store.add(SETUP, setup)
            store.add(NCCL_SETUP, nccl)
            for each in logs:
                for point, rows in each.rows.items():
                    sample = Sample(point, _medians_us(rows)[0], str(each.path))
                    store.add(MEASUREMENT, Measurement(EXPLORE, 0.0, sample))
            store.add(RESULT, result)
        return deliver(folder, store, Nccl)
