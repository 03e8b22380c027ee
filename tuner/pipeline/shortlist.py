"""Pick a few rivals by the model alone."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import filterfalse

from algorithms.candidate import Candidate, Delivery
from algorithms.compositions import is_composition, is_selectors
from algorithms.hierarchical.entries import is_hierarchical
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.model import ModelEvaluator
from tuner.pipeline.raced import delivery_of
from tuner.pipeline.search import problem_of
from tuner.pipeline.work import Work
from tuner.search.bench import Bench
from tuner.search.predicted import rank_predictions
from tuner.search.problem import Candidates, Cell, Problem, Ranking
from tuner.storage.store import Store
from tuner.workload.weights import collective_efforts

_OF_THE_LIBRARY = 2  # algorithms on a shortlist


def ranked_by_model(work: Work, collective: str, cells: Iterable[Cell], until_s: float) -> Ranking:
    """Rank all that needs no setting of the whole job.

    Cells past `until_s` get no rivals. If that is all of them, the ends get each algorithm once.
    """
    problem = problem_of(work, collective)
    assert problem.predict_us

    def candidates(cell: Cell) -> Candidates:
        offered = problem.candidates(cell)
        return {c: offered[c] for c in offered if offered[c] is not Delivery.ENVIRONMENT}

    model = Bench(ModelEvaluator(problem.predict_us), Store(), work.bench.clock)
    narrowed = replace(problem, cells=tuple(cells), candidates=candidates, bisect=False)
    ranking = rank_predictions(narrowed, model, until_s)
    if not any(estimates[1:] for estimates in ranking.values()):
        for cell in {min(ranking), max(ranking)}:
            [default], offered = ranking[cell], candidates(cell)
            firsts = {each.algorithm: each for each in reversed(list(offered))}.values()
            ranking[cell] = [replace(default, candidate=c, delivery=offered[c]) for c in firsts]
    return ranking


def most_promising(ranking: Ranking) -> list[Point]:
    """Return every rival once, at the size where it should gain most, the best first."""
    gains = {
        cell.point(estimate.candidate): default.time_us / estimate.time_us
        for cell, estimates in ranking.items()
        for default in estimates
        if default.candidate.is_default
        for estimate in estimates
        if estimate is not default and estimate.time_us
    }
    bests = {point.candidate: point for point in sorted(gains, key=gains.__getitem__)}
    return sorted(bests.values(), key=lambda point: -gains[point])


def shortlisted(work: Work, collective: str, ranking: Ranking, served: Iterable[Point]) -> Problem:
    """Return the problem of timing each size's few best rivals, of those that are `served`.

    They are the library's best two algorithms, our own best, the compositions, and what the default
    runs at the next sizes. A size that the model has not ranked takes its neighbours'.
    """
    problem, allowed = problem_of(work, collective), {point.candidate for point in served}
    ranked = sorted(cell for cell in ranking if len(ranking[cell]) > 1)

    def around(cell: Cell) -> list[Cell]:
        return [c for c in ranked if c < cell][-1:] + [c for c in ranked if c > cell][:1]

    def leaders(cell: Cell) -> list[Candidate]:
        rivals = [e.candidate for e in ranking[cell] if e.candidate in allowed - {problem.baseline}]
        bests: dict[str, Candidate] = {}
        for rival in filterfalse(is_selectors, rivals):
            bests.setdefault(rival.algorithm, rival)
        nearby = [work.rig.library.default_choice(collective, each) for each in around(cell)]
        return [
            *list(bests.values())[:_OF_THE_LIBRARY],
            *list(filter(is_hierarchical, rivals))[:1],
            *(rival for rival in rivals if is_composition(rival) or rival in nearby),
        ]

    @cache
    def candidates(cell: Cell) -> Candidates:
        if cell in ranked:
            return {rival: delivery_of(rival) for rival in leaders(cell)}
        valid = {each.algorithm for each in problem.candidates(cell)}
        borrowed = (rival for each in around(cell) for rival in candidates(each))
        return {c: delivery_of(c) for c in borrowed if c.algorithm in valid or is_hierarchical(c)}

    effort = collective_efforts(work.request.weights, work.request.collectives)[collective]
    narrowed = replace(problem, cells=tuple(sorted(ranking)), candidates=candidates)
    return replace(narrowed, weigh=lambda cell: effort * problem.weigh(cell))
