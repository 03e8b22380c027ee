"""Replays the search, with no model, on recorded timings: python evaluation/replay.py CSV --json

`regret` is the geometric mean over cells of the chosen candidate's median over the best median.
`cost_fraction` is the sum of the sampled times over the cost of 30 samples of every candidate in
every cell. Both are averaged over the seeds. The cost is an input, not a result: the search is told
its budget, as a user's is, and otherwise sees only what it samples.
"""

import statistics
from collections import defaultdict
from pathlib import Path

import click
import orjson

from algorithms.candidate import Candidate, Delivery
from benchmarks.evaluators.replay import ReplayEvaluator, Timings, medians_us, read_timings
from topology.errors import TunerError
from tuner.clock import Clock
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.problem import Cell, Problem
from tuner.storage.store import Store

SWEEP_SAMPLES = 30
BUDGET_FRACTION = 0.01


def replay(timings: Timings, seed: int, budget_fraction: float) -> tuple[float, float]:
    """Replay the search with one seed. Return its regret and its cost fraction."""
    medians = medians_us(timings)
    spaces: dict[str, dict[Cell, dict[Candidate, Delivery]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    sweeps_s: dict[str, float] = defaultdict(float)
    for point, time_us in medians.items():
        collective = point.candidate.collective
        spaces[collective][Cell(point.shape, point.size_bytes)][point.candidate] = Delivery.FILE
        sweeps_s[collective] += SWEEP_SAMPLES * time_us * 1e-6
    evaluator = ReplayEvaluator(timings, seed)
    bench = Bench(evaluator, Store(), Clock(lambda: evaluator.spent_s))
    regrets, until_s = [], 0.0
    # Each collective gets the fraction of its own sweep, and what one leaves passes to the next.
    for collective in sorted(spaces, key=sweeps_s.__getitem__):
        space = spaces[collective]
        until_s += budget_fraction * sweeps_s[collective]
        problem = Problem(_baseline(space), tuple(space), space.__getitem__, bisect=False)
        for cell, ranked in explore(problem, bench, until_s, seed).items():
            best_us = min(medians[cell.point(candidate)] for candidate in space[cell])
            regrets.append(medians[cell.point(ranked[0].candidate)] / best_us)
    return statistics.geometric_mean(regrets), evaluator.spent_s / sum(sweeps_s.values())


def _baseline(space: dict[Cell, dict[Candidate, Delivery]]) -> Candidate:
    """Return the library's own choice, going by its name, or else the most widely recorded."""
    recorded = [candidate for candidates in space.values() for candidate in candidates]
    return max(
        dict.fromkeys(recorded), key=lambda c: (c.algorithm.count("default"), recorded.count(c))
    )


@click.command(help=__doc__)
@click.argument("csv", type=click.Path(path_type=Path))
@click.option("--seeds", type=click.IntRange(1), default=10, show_default=True)
@click.option("--budget", default=BUDGET_FRACTION, show_default=True, help="As a cost fraction.")
@click.option("--json", "as_json", is_flag=True)
def main(csv: Path, seeds: int, budget: float, as_json: bool) -> None:
    try:
        timings = read_timings(csv)
    except TunerError as error:
        raise click.UsageError(str(error)) from error
    regrets, costs = zip(*(replay(timings, seed, budget) for seed in range(seeds)), strict=True)
    result = {
        "regret": statistics.fmean(regrets),
        "cost_fraction": statistics.fmean(costs),
        "budget_fraction": budget,
        "note": "the cost is an input, not a result: the search was told this budget",
        "worst_regret": max(regrets),
        "seeds": seeds,
        "source": ReplayEvaluator.source,
    }
    text = "\n".join(f"{name}: {value}" for name, value in result.items())
    click.echo(orjson.dumps(result) if as_json else text)


if __name__ == "__main__":
    main()
