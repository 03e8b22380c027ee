"""The search's loop: ask the studies for a round of trials, time them, and tell the results."""

from collections.abc import Generator, Hashable, Sequence
from dataclasses import replace
from functools import cache

from threadpoolctl import threadpool_limits

from benchmarks.evaluators.interface import Evaluator, Outcome, Point, Sample, Source, by_launch
from tuner.search.bench import Bench
from tuner.search.model_sampler import ModelSampler
from tuner.search.optuna_samplers import OPTUNA_SAMPLERS, OptunaSampler
from tuner.search.predicted import rank_predictions
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.state import SearchState
from tuner.search.studies import PlannedStudies, Studies, quiet_optuna

_BISECT_AFTER_SHARE = 0.5


def explore(problem: Problem, bench: Bench, until_s: float, seed: int = 0) -> Ranking:
    """Measure until more is not worth its cost, or until `bench.spent_s` reaches `until_s`."""
    # Idle threads of the matrix library spin, and would disturb ranks on this machine.
    with quiet_optuna(), threadpool_limits(1):
        if problem.sampler in OPTUNA_SAMPLERS:
            state = SearchState(replace(problem, predict_us=None), bench, until_s)
            return _search(state, OptunaSampler(state, seed))
        if not bench.evaluator.source.has_noise:
            return _predict(problem, bench, until_s)
        state = SearchState(problem, bench, until_s)
        return _search(state, ModelSampler(state))


def rank(problem: Problem, bench: Bench) -> Ranking:
    """Rank the candidates by the samples that the bench has, without timing any more."""
    return explore(problem, bench, until_s=0)


def _search(state: SearchState, sampler: ModelSampler | OptunaSampler) -> Ranking:
    while state.left_s > 0:
        from_s = state.elapsed_s
        posteriors = state.surrogate.posteriors()
        trials = sampler.next_round(posteriors, fitting_s=state.elapsed_s - from_s)
        is_late = state.elapsed_s > _BISECT_AFTER_SHARE * state.budget_s
        if trials and not _run_round(state, sampler, trials):
            break
        has_grown = (is_late or not trials) and state.bisect(posteriors)
        if not trials and not has_grown:
            break
    return state.ranking(state.surrogate.posteriors())


def _run_round(state: SearchState, studies: Studies, trials: Sequence[tuple[Cell, int]]) -> bool:
    """Ask, measure and tell. False if that gave no sample and no failure."""
    bench = state.bench
    asked = [(studies.ask(cell), samples) for cell, samples in trials if state.left_s > 0]
    if not asked:
        return False
    wanted = {trial.point: samples for trial, samples in asked}
    launches = by_launch(bench.evaluator, list(wanted), state.running and state.running[1])
    new = state.measure({point: wanted[point] for launch in launches for point in launch})
    for trial, _ in asked:
        studies.tell(trial, new[trial.point], bench.has_failed(trial.point))
    state.surrogate.update({cell for cell, _ in trials})
    return any(new.values()) or any(map(bench.has_failed, new))


def _predict(problem: Problem, bench: Bench, until_s: float) -> Ranking:
    """Where the model is the evaluator there is nothing to correct, and bounds pick the trials."""
    evaluator = bench.evaluator
    studies = PlannedStudies(problem.baseline.collective, cache(problem.candidates))
    bench.evaluator = _AsTrials(evaluator, studies)
    try:
        return rank_predictions(problem, bench, until_s)
    finally:
        bench.evaluator = evaluator


class _AsTrials:
    """An evaluator that runs each point as a trial of its cell's study."""

    def __init__(self, evaluator: Evaluator, studies: PlannedStudies) -> None:
        self._evaluator, self._studies = evaluator, studies

    @property
    def source(self) -> Source:
        return self._evaluator.source

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        for point in points:
            cell = Cell(point.shape, point.size_bytes)
            self._studies.plan(cell, point.candidate)
            asked = self._studies.ask(cell)
            outcomes = list(self._evaluator.measure([asked.point]))
            samples = [outcome for outcome in outcomes if isinstance(outcome, Sample)]
            self._studies.tell(asked, samples, has_failed=not samples)
            yield from outcomes

    def launch_key(self, point: Point) -> Hashable:
        return self._evaluator.launch_key(point)

    def close(self) -> None:
        self._evaluator.close()
