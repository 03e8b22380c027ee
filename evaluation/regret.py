"""Measures regret against cost, by replaying the samples of evaluation/sweep.py.

    python -m evaluation.regret FOLDER --plot regret.png

Regret is the geometric mean over sizes of the chosen candidate's median over the sweep's best.
Every sampler runs in the search's one loop, is told its budget, and pays for its launches,
predictions and thinking, though not for the probe.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import click
import orjson
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from algorithms.candidate import Candidate, Delivery
from algorithms.cost import CostModel
from algorithms.mpich.cvars import startup_cvars
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.evaluators.replay import Overheads, ReplayEvaluator, medians_us
from evaluation.sweep import SWEEP, Sweep
from tuner.clock import Clock
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.problem import Cell, Problem
from tuner.storage.records import MEASUREMENT, Measurement
from tuner.storage.store import Store

TARGET = 1.03
SWEEP_SAMPLES = 30
BUDGETS_S = (6, 12, 24, 48, 96)
OURS, NO_TOPOLOGY = "model", "model, without the topology"
METHODS = {OURS: "model", NO_TOPOLOGY: "model", "tpe": "tpe", "random": "random"}  # their samplers

Curve = Mapping[int, float]  # the mean regret at each budget
Curves = Mapping[str, Curve]  # by method


@dataclass(frozen=True)
class Recording:
    """Holds the timings that a sweep recorded for one collective."""

    sweep: Sweep
    timings: Mapping[Point, list[float]]
    overheads: Overheads

    @property
    def space(self) -> dict[Cell, dict[Candidate, Delivery]]:
        space: dict[Cell, dict[Candidate, Delivery]] = defaultdict(dict)
        for point in self.timings:
            space[Cell(point.shape, point.size_bytes)][point.candidate] = Delivery.FILE
        return space

    @cached_property
    def predictions(self) -> dict[Point, tuple[float, float]]:
        """Each point's predicted microseconds, and the seconds that predicting it took."""
        model = CostModel(self.sweep.network, self.sweep.placement)
        predictions = {}
        for point in self.timings:
            began_s = time.process_time()
            time_us = model.predict_us(point.candidate, point.size_bytes)
            predictions[point] = time_us, time.process_time() - began_s
        return predictions

    @property
    def pass_s(self) -> float:
        """The seconds that one sample of every point takes, without the launches."""
        return sum(t * 1e-6 + self.overheads.sample_s for t in medians_us(self.timings).values())

    def regret(self, chosen: Mapping[Cell, Candidate]) -> float:
        medians = medians_us(self.timings)
        return statistics.geometric_mean(
            medians[cell.point(chosen[cell])] / min(medians[cell.point(c)] for c in candidates)
            for cell, candidates in self.space.items()
        )


def read_recordings(folder: Path) -> dict[str, Recording]:
    store = Store.read(folder)
    if not (sweep := store.last(SWEEP)):
        raise click.UsageError(f"{folder} holds no sweep")
    measurements = store.all(MEASUREMENT)
    timings: dict[str, dict[Point, list[float]]] = defaultdict(dict)
    for sample in (m.outcome for m in measurements if isinstance(m.outcome, Sample)):
        of_collective = timings[sample.point.candidate.collective]
        of_collective.setdefault(sample.point, []).append(sample.time_us)
    overheads = _overheads(measurements)
    return {name: Recording(sweep, recorded, overheads) for name, recorded in timings.items()}


def _overheads(measurements: Sequence[Measurement]) -> Overheads:
    launching_s: list[float] = []
    sampling_s: list[float] = []
    for before, after in pairwise(measurements):
        if isinstance(before.outcome, Sample) and isinstance(after.outcome, Sample):
            same = before.outcome.launch == after.outcome.launch
            extra_s = after.at_s - before.at_s - after.outcome.time_us * 1e-6
            (sampling_s if same else launching_s).append(extra_s)
    return Overheads(
        statistics.median(launching_s),
        statistics.median(sampling_s),
        lambda point: tuple(startup_cvars(point.candidate).items()) or None,
    )


def regret_of(recording: Recording, method: str, seed: int, budget_s: float) -> float:
    evaluator = ReplayEvaluator(recording.timings, seed, recording.overheads)
    predictions = recording.predictions

    def predict_us(point: Point) -> float:
        time_us, took_s = predictions[point]
        evaluator.spent_s += took_s
        return time_us

    space = recording.space
    baseline = next(p.candidate for p in recording.timings if p.candidate.is_default)
    problem = Problem(
        baseline,
        tuple(space),
        space.__getitem__,
        predict_us if method == OURS else None,
        bisect=False,
        sampler=METHODS[method],
    )
    bench = Bench(evaluator, Store(), Clock(lambda: evaluator.spent_s + time.process_time()))
    ranking = explore(problem, bench, budget_s, seed)
    return recording.regret({cell: ranked[0].candidate for cell, ranked in ranking.items()})


def mean_curves(recording: Recording, seeds: int, budgets_s: Sequence[int]) -> Curves:
    return {
        method: {
            budget_s: statistics.fmean(
                regret_of(recording, method, seed, budget_s) for seed in range(seeds)
            )
            for budget_s in budgets_s
        }
        for method in METHODS
    }


def reached_s(curve: Curve) -> int | None:
    """Return the least budget from which regret stays within the target."""
    return next((b for b in curve if all(curve[c] <= TARGET for c in curve if c >= b)), None)


def figures(recording: Recording, curves: Curves) -> dict[str, object]:
    reached = {name: reached_s(curve) for name, curve in curves.items()}
    ours_s = reached[OURS]
    rival_s = min(reached[name] or max(curves[name]) for name in ("tpe", "random"))
    return {
        "points": len(recording.timings),
        "recorded_samples": sum(map(len, recording.timings.values())),
        "launch_s": round(recording.overheads.launch_s, 2),
        "sweep_of_30_samples_s": round(SWEEP_SAMPLES * recording.pass_s),
        "within_3_percent_from_s": reached,
        "share_of_that_sweep": ours_s and round(ours_s / SWEEP_SAMPLES / recording.pass_s, 4),
        "times_sooner_at_least": ours_s and round(rival_s / ours_s, 1),
        "regret_by_budget_s": {
            name: {str(budget_s): round(regret, 4) for budget_s, regret in curve.items()}
            for name, curve in curves.items()
        },
    }


def plot(results: Mapping[str, Curves], title: str, path: Path) -> None:
    figure = Figure(figsize=(max(8, 4 * len(results)), 3.8), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for axes, (collective, curves) in zip(panels, results.items(), strict=True):
        for (name, curve), style in zip(curves.items(), ("o-", "o--", "s-", "^-"), strict=True):
            axes.plot(
                list(curve),
                [100 * (r - 1) for r in curve.values()],
                style,
                markersize=4,
                label=name,
            )
        axes.axhline(100 * (TARGET - 1), color="grey", linewidth=1, linestyle="--")
        axes.set_xscale("log", base=2)
        axes.set_xticks(list(curves[OURS]))
        axes.set_yscale("symlog", linthresh=3)
        axes.set_yticks([0, 1, 3, 10, 30, 100])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(NullFormatter())
        axes.set(title=collective, xlabel="budget (seconds)", ylim=(0, 200))
    panels[0].set_ylabel("slower than the sweep's best (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(title)
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--seeds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--budget", "budgets_s", type=click.IntRange(1), multiple=True, default=BUDGETS_S)
@click.option("--plot", "plot_path", type=click.Path(path_type=Path))
def main(folder: Path, seeds: int, budgets_s: Sequence[int], plot_path: Path | None) -> None:
    recordings = read_recordings(folder)
    results = {
        name: mean_curves(recording, seeds, sorted(budgets_s))
        for name, recording in recordings.items()
    }
    report = {name: figures(recordings[name], curves) for name, curves in results.items()}
    source = "replayed from measured samples"
    click.echo(orjson.dumps({"source": source, **report}, option=orjson.OPT_INDENT_2))
    if plot_path:
        plot(results, f"Regret by sampler, {source}; mean of {seeds} seeds", plot_path)


if __name__ == "__main__":
    main()
