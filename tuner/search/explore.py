"""The search's loop: ask optuna for trials, measure them, report, prune and tell."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count

from optuna import Trial
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState
from threadpoolctl import threadpool_limits

from benchmarks.evaluators.interface import Point, by_launch
from tuner.clock import predicting_s
from tuner.search.bench import Bench
from tuner.search.model_sampler import ModelSampler
from tuner.search.predicted import rank_predictions
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.state import SearchState
from tuner.search.studies import RacingPruner, Studies, quiet_optuna

_SAMPLERS: dict[str, Callable[[int], BaseSampler]] = {
    # Only with `group` are an algorithm's parameters sampled jointly.
    "tpe": lambda seed: TPESampler(seed=seed, multivariate=True, group=True, constant_liar=False),
    "random": lambda seed: RandomSampler(seed=seed),
}
_BISECT_AFTER_SHARE = 0.5
_STEPS = 3  # of a trial that is not pruned, unless our sampler and our pruner know better
# For another sampler than ours: a cell's trials for each candidate, and the most in one round.
_PASSES, _MOST_TRIALS = 3, 10


def explore(problem: Problem, bench: Bench, until_s: float, seed: int = 0) -> Ranking:
    """Measure until more is not worth its cost, or until the clock reaches `until_s`.

    With no time left, it ranks the candidates by the samples that the bench has.
    """
    sampler = problem.sampler
    is_ours = sampler == "model"
    if is_ours and not problem.pruner and not bench.evaluator.source.has_noise:
        return rank_predictions(problem, bench, max(until_s, bench.clock.spent_s + predicting_s(0)))
    # Idle threads of the matrix library spin, and would disturb ranks on this machine.
    with quiet_optuna(), threadpool_limits(1):
        state = SearchState(
            problem if is_ours else replace(problem, predict_us=None), bench, until_s
        )
        if isinstance(sampler, str):
            sampler = ModelSampler(state) if is_ours else _SAMPLERS[sampler](seed % 2**32)
        _search(state, sampler)
        ranking = state.ranking()
    if is_ours:
        return ranking
    # What another sampler has not tried is not its choice.
    return {
        cell: [e for e in ranked if e.samples or e.candidate == problem.baseline]
        for cell, ranked in ranking.items()
    }


def _search(state: SearchState, sampler: BaseSampler) -> None:
    ours = sampler if isinstance(sampler, ModelSampler) else None
    studies = Studies(state, sampler, state.problem.pruner or RacingPruner(), is_exact=bool(ours))
    least_steps = _STEPS if state.has_noise and (state.problem.pruner or not ours) else 1
    while state.left_s > 0:
        cells = ours.promising_cells() if ours else list(_in_turns(state, studies))
        is_late = state.elapsed_s > _BISECT_AFTER_SHARE * state.budget_s
        trials = dict(studies.ask(cell) for cell in cells if state.left_s > 0)
        steps = {p: max(least_steps, ours.samples_for(p) if ours else 1) for p in trials.values()}
        with state.learning() as requests:
            for launch in by_launch(state.bench.evaluator, list(steps), state.running_key):
                _race(state, {t: p for t, p in trials.items() if p in launch}, steps, requests)
        has_grown = (is_late or not cells) and state.bisect()
        if not requests and not has_grown:
            break


def _race(
    state: SearchState,
    trials: Mapping[Trial, Point],
    steps: Mapping[Point, int],
    requests: Counter[Point],
) -> None:
    """Time one launch's trials in turns, each until it is pruned or has had its steps."""
    bench, racing = state.bench, dict(trials)
    had = {point: len(bench.samples().get(point, ())) for point in trials.values()}
    for step in count():
        if not racing:
            break
        timed = state.measure(list(dict.fromkeys(racing.values())))
        requests.update(timed)
        for trial, point in list(racing.items()):
            if bench.has_failed(point):
                trial.study.tell(trial, state=TrialState.FAIL)
            elif point not in timed:  # the time is up
                trial.study.tell(trial, state=TrialState.PRUNED)
            else:
                time_us = statistics.median(s.time_us for s in bench.samples()[point][had[point] :])
                trial.report(time_us, step)
                if trial.should_prune():
                    trial.study.tell(trial, state=TrialState.PRUNED)
                elif step + 1 >= steps[point]:
                    trial.study.tell(trial, time_us)
                else:
                    continue
            del racing[trial]


def _in_turns(state: SearchState, studies: Studies) -> Iterator[Cell]:
    """Yield every cell alike, often enough that a round's trials are worth its launches."""
    posteriors = state.surrogate.posteriors()
    turn_s = sum(state.costs_s(posterior).mean() for posterior in posteriors.values())
    turns = math.ceil(min(2 * state.launches_s, state.left_s / 2) / turn_s)
    left = {c: _PASSES * len(state.candidates[c]) - studies.trial_count(c) for c in posteriors}
    for turn in range(min(max(1, turns), _MOST_TRIALS)):
        yield from (cell for cell in posteriors if turn < left[cell])
