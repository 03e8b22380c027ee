"""Make rules of the rivals that win their race."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from algorithms.compositions import is_selectors
from benchmarks.evaluators.interface import Point
from tuner.pipeline.one_choice import checks_of, for_every_size
from tuner.plan import Plan
from tuner.search import rules
from tuner.search.problem import Cell
from tuner.search.rules import WORTH_THE_SELECTOR
from tuner.storage.records import Speedup
from tuner.validation.confirm import is_gain, winners
from tuner.validation.statistics import geometric_mean, is_slower


def delivery_of(candidate: Candidate) -> Delivery:
    """Return how a raced candidate reaches a program."""
    return Delivery.PRELOAD if is_selectors(candidate) else Delivery.FILE


def whole_reach(choice: Candidate, cells: Sequence[Cell]) -> list[Point]:
    """Return the calls at which a file's one choice for all sizes of a layout must be raced."""
    return [*(cell.point(choice) for cell in cells), *checks_of(choice, cells)]


def rules_from_race(collective: str, cells: Iterable[Cell], found: Mapping[Point, Speedup]) -> Plan:
    """Return the rules of each cell's winner, for the cells' one layout.

    A cell without one keeps the default, and so ends its neighbour's rule. Where a file takes one
    choice for all sizes, that must not be slower anywhere in its `whole_reach`.
    """
    raced: dict[Cell, list[Candidate]] = {cell: [] for cell in sorted(cells)}
    for point in found:
        cell = Cell(point.shape, point.size_bytes)
        if point.candidate.collective == collective and cell in raced and not point.root:
            raced[cell].append(point.candidate)
    default, is_one = Candidate(collective), takes_one_choice(collective)
    for_files = {cell: list(filterfalse(is_selectors, raced[cell])) for cell in raced}
    in_files = _one_for_all(for_files, found) if is_one else winners(for_files, found, default)
    best = winners(
        {cell: list(filter(is_selectors, raced[cell])) for cell in raced}, found, default
    )
    for cell, choice in in_files.items():
        own, rival = (found.get(cell.point(each)) for each in (choice, best[cell]))
        if own and not (rival and rival.ratio >= WORTH_THE_SELECTOR * own.ratio):
            best[cell] = choice
    chosen = Plan(
        tuple(replace(r, delivery=delivery_of(r.candidate)) for r in rules.rules_from(best))
    )
    if is_one:
        chosen = chosen.by(Delivery.PRELOAD) + Plan(for_every_size(rules.rules_from(in_files), ()))
    return rules.down_to_one_byte(chosen, min(raced).size_bytes)


def _one_for_all(
    raced: Mapping[Cell, Sequence[Candidate]], found: Mapping[Point, Speedup]
) -> dict[Cell, Candidate]:
    """Return for every cell the best candidate that gains somewhere and loses nowhere, if any."""
    gains = {}
    for choice in next(iter(raced.values())):
        reach = [found.get(point) for point in whole_reach(choice, list(raced))]
        if all(each and not is_slower(each) for each in reach):
            speedups = list(filter(None, reach))
            if any(map(is_gain, speedups)):
                gains[choice] = geometric_mean(each.ratio for each in speedups)
    return dict.fromkeys(raced, max(gains, key=gains.__getitem__)) if gains else {}
