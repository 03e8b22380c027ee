"""Choosing once for all sizes, where the ranks of one call need not agree on its size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES, SKEWED, takes_one_choice
from algorithms.mpich.terms import DOUBLE_BYTES
from benchmarks.evaluators.interface import Point
from topology.regions import Region
from tuner.library import Bundle, Library
from tuner.search.problem import Cell, Problem, Ranking
from tuner.validation.statistics import LEAST_GAIN, geometric_mean
from tuning_json.table import EVERY_SIZE, Rule

_BANDWIDTH_BYTES = 4 << 20  # with a buffer of this size, latencies no longer decide
_CLEARLY_SLOWER = 1.1


def bundles_of(problem: Problem, ranking: Ranking, settled: Sequence[Bundle] = ()) -> list[Bundle]:
    """Return each layout's best choice for all its sizes, where one promises a gain.

    Of those that need a setting for the whole job, only the `settled` bundles' take part.
    """
    allowed = {choice for bundle in settled for choice in bundle.choices.values()}
    usable = {
        cell: [e for e in estimates if e.delivery is Delivery.FILE or e.candidate in allowed]
        for cell, estimates in ranking.items()
    }
    layouts = groupby(sorted(usable), lambda cell: cell.shape)
    found = (_best(problem, {cell: usable[cell] for cell in cells}) for _, cells in layouts)
    return [bundle for bundle in found if bundle and bundle.gain >= LEAST_GAIN]


def narrowed(ranking: Ranking, bundles: Sequence[Bundle]) -> Ranking:
    """Return the ranking of what a file may still choose: the default, or the bundles' choice."""
    chosen = {cell: choice for bundle in bundles for cell, choice in bundle.choices.items()}
    return {
        cell: [e for e in estimates if e.candidate.is_default or e.candidate == chosen.get(cell)]
        for cell, estimates in ranking.items()
    }


def is_usual(library: Library, point: Point) -> bool:
    """Tell whether a single choice only names what the library runs in this call anyway."""
    name, cell = point.candidate.collective, Cell(point.shape, point.size_bytes)
    return takes_one_choice(name) and library.default_choice(name, cell) == point.candidate


def for_every_size(searched: Sequence[Rule], regions: Sequence[Region]) -> tuple[Rule, ...]:
    """Widen each layout's rule to all sizes, and to the regions whose neighbours all have it."""
    rules = [replace(rule, min_bytes=0, max_bytes=EVERY_SIZE) for rule in searched]
    for region in regions:
        around = [rule for rule in rules if any(map(rule.covers_shape, region.neighbours))]
        if len(around) == len(region.neighbours) and len({r.candidate for r in around}) == 1:
            rules.append(around[0].across(region))
    return tuple(rules)


def _best(problem: Problem, ranking: Ranking) -> Bundle | None:
    """Choose on one layout, among the candidates that are at no size clearly behind the default."""
    times_us = [{e.candidate: e.time_us for e in estimates} for estimates in ranking.values()]
    gains = {}
    for candidate in times_us[0]:
        if all(candidate in each and problem.baseline in each for each in times_us):
            ratios = [each[problem.baseline] / each[candidate] for each in times_us]
            if min(ratios) * _CLEARLY_SLOWER >= 1:
                gains[candidate] = geometric_mean(ratios, map(problem.weigh, ranking))
    if not (best := max(gains, key=gains.__getitem__, default=None)):
        return None
    checks = list(checks_of(best, [cell for cell in ranking if cell in problem.cells]))
    return Bundle(Delivery.FILE, dict.fromkeys(ranking, best), gains[best], checks)


def checks_of(choice: Candidate, cells: Sequence[Cell]) -> Iterator[Point]:
    """Yield what the rule reaches beside the searched calls: far sizes, and skewed counts."""
    shape, searched = cells[0].shape, [cell.size_bytes for cell in cells]
    large = max(DOUBLE_BYTES, _BANDWIDTH_BYTES >> (shape.ranks - 1).bit_length())
    beyond = [DOUBLE_BYTES] * (searched[0] > 2 * DOUBLE_BYTES) + [large] * (large > searched[-1])
    yield from (Point(shape, choice, size_bytes) for size_bytes in beyond)
    if COLLECTIVES[choice.collective].can_skew:
        yield from (Point(shape, choice, size, SKEWED) for size in (*searched, *beyond))
