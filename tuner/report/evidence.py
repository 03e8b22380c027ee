"""Work out what else the samples show: runners-up, the search's progress, the model's fit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Failure, Point, Sample
from tuner.run import Run
from tuner.storage.records import EXPLORE, MEASUREMENT, PREDICTION, Row, Speedup, Stage
from tuner.validation.statistics import geometric_mean, speedups

_PROGRESS_STEPS = 100

_Cell = Point  # the default's point stands for its collective, shape and size


@dataclass(frozen=True)
class TimedSample:
    stage: Stage
    at_s: float
    sample: Sample


@dataclass(frozen=True)
class RunnerUp:
    candidate: Candidate
    ratio: float  # its speed-up over the default in the same stage
    interval: Speedup | None  # known only if it was timed in fresh launches


@dataclass(frozen=True)
class ModelPair:
    collective: str
    predicted_us: float
    observed_us: float

    @property
    def error_factor(self) -> float:
        return max(self.predicted_us / self.observed_us, self.observed_us / self.predicted_us)


@dataclass(frozen=True)
class Effect:
    """Says how much one parameter changes the time, where nothing else differs."""

    parameter: str
    typical: float  # the slowest value's time over the fastest's: the median over the comparisons
    largest: float
    comparisons: int


def samples_of(run: Run) -> list[TimedSample]:
    return [
        TimedSample(measurement.stage, measurement.at_s, measurement.outcome)
        for measurement in run.store.all(MEASUREMENT)
        if isinstance(measurement.outcome, Sample)
    ]


def medians_by_stage(samples: Sequence[TimedSample]) -> dict[Stage, dict[Point, float]]:
    times_us: dict[Stage, dict[Point, list[float]]] = defaultdict(lambda: defaultdict(list))
    for timed in samples:
        times_us[timed.stage][timed.sample.point].append(timed.sample.time_us)
    return {
        stage: {point: median(values) for point, values in points.items()}
        for stage, points in times_us.items()
    }


def runners_up(
    run: Run, medians_us: Mapping[Stage, Mapping[Point, float]], failures: Sequence[Failure]
) -> dict[Row, RunnerUp]:
    """Return each size's best candidate that was not chosen, preferring confirmed ones."""
    rows = {row.point: row for row in run.result.rows}
    failed = {(failure.point.shape, failure.point.candidate) for failure in failures}
    explored: dict[Point, float] = {}
    fresh: dict[Point, list[float]] = defaultdict(list)
    for stage, times_us in medians_us.items():
        for point, time_us in times_us.items():
            cell = point.under_default
            if cell not in times_us or cell not in rows or point == cell:
                continue
            if (point.shape, point.candidate) in failed:
                continue
            if stage == EXPLORE:
                explored[point] = times_us[cell] / time_us
            else:
                fresh[point].append(times_us[cell] / time_us)
    intervals = speedups(fresh) if run.setup.source.has_noise else {}
    ratios = explored | {point: geometric_mean(values) for point, values in fresh.items()}
    worst_first = sorted(ratios, key=lambda point: (point in intervals, ratios[point]))
    return {
        row: RunnerUp(point.candidate, ratios[point], intervals.get(point))
        for point in worst_first
        if point.candidate != (row := rows[point.under_default]).choice
    }


def progress(run: Run, samples: Sequence[TimedSample]) -> dict[str, list[tuple[float, float]]]:
    """Return each collective's curve of the best mean gain so far against the time spent."""
    explored: dict[str, list[TimedSample]] = defaultdict(list)
    setup = run.setup
    for timed in samples:
        point = timed.sample.point
        collective = point.candidate.collective
        if timed.stage == EXPLORE and point.size_bytes in setup.sizes_of(collective):
            explored[collective].append(timed)
    # The search does not time a default that the model shows to have no chance.
    verified_us = {row.point: row.default_us for row in run.result.rows}
    return {
        name: _progress_of(timeline, len(setup.sizes_of(name)) * len(setup.shapes), verified_us)
        for name, timeline in explored.items()
    }


def _progress_of(
    timeline: Sequence[TimedSample], cell_count: int, verified_us: Mapping[_Cell, float]
) -> list[tuple[float, float]]:
    times_us: dict[_Cell, dict[Point, list[float]]] = defaultdict(lambda: defaultdict(list))
    gains: dict[_Cell, float] = {}
    curve = [(timeline[0].at_s, 1.0)]
    step = len(timeline) // _PROGRESS_STEPS + 1
    for first in range(0, len(timeline), step):
        batch = timeline[first : first + step]
        cells = [timed.sample.point.under_default for timed in batch]
        for cell, timed in zip(cells, batch, strict=True):
            times_us[cell][timed.sample.point].append(timed.sample.time_us)
        for cell in set(cells):
            medians_us = {point: median(times) for point, times in times_us[cell].items()}
            if default_us := medians_us.get(cell, verified_us.get(cell)):
                gains[cell] = max(1.0, default_us / min(medians_us.values()))
        untried = [1.0] * (cell_count - len(gains))
        curve.append((batch[-1].at_s, geometric_mean([*gains.values(), *untried])))
    return curve


def fresh_launch_spans_s(samples: Sequence[TimedSample]) -> list[tuple[float, float]]:
    """Return the spans of time that went on confirming and verifying."""
    spans, began_s = [], 0.0
    for is_exploring, group in groupby(samples, key=lambda timed: timed.stage == EXPLORE):
        *_, last = group
        if not is_exploring:
            spans.append((began_s, last.at_s))
        began_s = last.at_s
    return spans


def model_pairs(run: Run, explored_us: Mapping[Point, float]) -> list[ModelPair]:
    return [
        ModelPair(sample.point.candidate.collective, sample.time_us, explored_us[sample.point])
        for sample in run.store.all(PREDICTION)
        if sample.point in explored_us
    ]


def effects(explored_us: Mapping[Point, float]) -> dict[str, list[Effect]]:
    """Return each collective's effects, largest first. Algorithms are compared at their best."""
    # Each value's time is kept by collective and parameter, then by all that is held fixed.
    groups: dict[tuple[str, str], dict[object, dict[object, float]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for point, time_us in sorted(explored_us.items(), key=lambda item: -item[1]):
        candidate, cell = point.candidate, point.under_default
        if time_us <= 0:
            continue
        groups[candidate.collective, "algorithm"][cell][candidate.algorithm] = time_us
        for name, value in candidate.params:
            others = tuple(param for param in candidate.params if param[0] != name)
            groups[candidate.collective, name][cell, candidate.algorithm, others][value] = time_us
    found: dict[str, list[Effect]] = defaultdict(list)
    for (collective, name), comparisons in sorted(groups.items()):
        ratios = [max(us.values()) / min(us.values()) for us in comparisons.values() if len(us) > 1]
        if ratios:
            found[collective].append(Effect(name, median(ratios), max(ratios), len(ratios)))
    return {name: sorted(found[name], key=lambda effect: -effect.typical) for name in found}
