"""Pick a few rivals by the model alone, and make rules of those that win their race."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from algorithms.candidate import Candidate, Delivery
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.model import ModelEvaluator
from tuner.pipeline.search import problem_of
from tuner.pipeline.work import Work
from tuner.plan import Plan
from tuner.search import rules
from tuner.search.bench import Bench
from tuner.search.predicted import rank_predictions
from tuner.search.problem import Candidates, Cell, Ranking
from tuner.storage.records import Speedup
from tuner.storage.store import Store
from tuner.validation.confirm import winners

_WORTH_THE_SELECTOR = 1.1  # over a rule in a file, which needs nothing preloaded


def ranked_by_model(work: Work, collective: str, cells: Iterable[Cell], until_s: float) -> Ranking:
    """Rank all that needs no setting of the whole job. Cells past `until_s` get no rivals."""
    problem = problem_of(work, collective)
    assert problem.predict_us

    def candidates(cell: Cell) -> Candidates:
        offered = problem.candidates(cell)
        return {c: offered[c] for c in offered if offered[c] is not Delivery.ENVIRONMENT}

    model = Bench(ModelEvaluator(problem.predict_us), Store(), work.bench.clock)
    narrowed = replace(problem, cells=tuple(cells), candidates=candidates, bisect=False)
    return rank_predictions(narrowed, model, until_s)


def delivery_of(candidate: Candidate) -> Delivery:
    """Return how a raced candidate reaches a program."""
    return Delivery.PRELOAD if is_selectors(candidate) else Delivery.FILE


def rules_from_race(collective: str, cells: Iterable[Cell], found: Mapping[Point, Speedup]) -> Plan:
    """Return the rules of each cell's winner, for the cells' own layouts.

    A cell without one keeps the default, and so ends its neighbour's rule.
    """
    raced: dict[Cell, list[Candidate]] = {cell: [] for cell in cells}
    for point in found:
        if point.candidate.collective == collective:
            raced.setdefault(Cell(point.shape, point.size_bytes), []).append(point.candidate)
    default = Candidate(collective)
    for_files = {c: [r for r in raced[c] if delivery_of(r) is Delivery.FILE] for c in raced}
    best, in_files = (winners(each, found, default) for each in (raced, for_files))
    for cell, choice in in_files.items():
        own, rival = (found.get(cell.point(each)) for each in (choice, best[cell]))
        if own and rival and rival.ratio < _WORTH_THE_SELECTOR * own.ratio:
            best[cell] = choice
    chosen = (replace(r, delivery=delivery_of(r.candidate)) for r in rules.rules_from(best))
    return rules.down_to_one_byte(Plan(tuple(chosen)), min(cell.size_bytes for cell in raced))
