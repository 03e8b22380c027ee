"""The calls on which an export is verified, the most telling and the cheapest first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from algorithms.candidate import Candidate, Delivery
from algorithms.mpich.terms import ELEMENT_BYTES, whole_elements
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.plan import Plan
from tuner.search.rules import between
from tuner.storage.records import Setup


def points_to_verify(
    setup: Setup, plan: Plan, collectives: Iterable[str], elsewhere: bool = False
) -> list[Point]:
    """List the searched sizes of each searched layout, and then one between each two.

    Each region gets a few sizes. `elsewhere` adds some on other nodes than the search had.
    """
    ranks: dict[Point, int] = {}  # the lower, the sooner
    for collective in collectives:
        default, own = Candidate(collective), plan.only(collective)
        searched = setup.sizes_of(collective)
        for shape in setup.layouts:
            if shape in setup.shapes:
                sizes = dict(_halfway(own, collective, shape, searched)) | dict.fromkeys(
                    searched, 0
                )
            else:
                sizes = {s: 0 for s in _every_other(searched) if _is_tuned(own, default, shape, s)}
            sizes |= dict.fromkeys(_sizes_for_each_rule(own, shape, searched, list(sizes)), 0)
            ranks |= {Point(shape, default, size): rank for size, rank in sizes.items()}
        if elsewhere:
            ranks |= dict.fromkeys(_elsewhere(setup, own, default, searched), 1)
    return sorted(ranks, key=lambda p: (p.job_shape.ranks, ranks[p], p.size_bytes))


def ends_of_rules(plan: Plan, points: Sequence[Point]) -> Iterator[Point]:
    """Yield the first and last size of the rules over these points, where a winner is weakest."""
    for rule in plan.where(lambda rule: not rule.is_for_every_size).parts:
        first = max(rule.min_bytes, min(ELEMENT_BYTES, rule.max_bytes))
        for point in points:
            if rule.covers(point.candidate.collective, point.shape, point.size_bytes):
                yield from (replace(point, size_bytes=size) for size in (first, rule.max_bytes))


def _halfway(
    plan: Plan, collective: str, shape: Shape, searched: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """Yield each size with its turn. It is urgent where a rule ends, and last where none is."""
    for below, above in pairwise(searched):
        size_bytes = _rounded(between(below, above))
        own, following = (plan.choice(collective, shape, size) for size in (size_bytes, above))
        yield size_bytes, 3 if own[0] == "default" else 2 if own == following else 0


def _sizes_for_each_rule(
    plan: Plan, shape: Shape, searched: Sequence[int], taken: Sequence[int]
) -> Iterator[int]:
    """Yield a size in each rule that has none yet, and two where rules reach far below all."""
    rules = [rule for rule in plan.parts if rule.covers_shape(shape)]
    for rule in rules:
        if not rule.is_pin and not any(rule.min_bytes <= size <= rule.max_bytes for size in taken):
            inside = [size for size in searched if rule.min_bytes <= size <= rule.max_bytes]
            yield inside[0] if inside else whole_elements(between(rule.min_bytes, rule.max_bytes))
    reaches_below = any(rule.min_bytes < searched[0] for rule in rules)
    if reaches_below and searched[0] > 4 * ELEMENT_BYTES:
        yield from (ELEMENT_BYTES, _rounded(between(ELEMENT_BYTES, searched[0])))


def _elsewhere(
    setup: Setup, plan: Plan, default: Candidate, searched: Sequence[int]
) -> Iterator[Point]:
    """Yield calls under file rules on other nodes, in as many communicators as fit the job."""
    for shape in setup.shapes:
        job = max(each for each in setup.shapes if each.ppn == shape.ppn)
        for size_bytes in _every_other(searched) if job.nodes > 2 else ():
            if plan.choice(default.collective, shape, size_bytes)[0] is Delivery.FILE:
                yield Point(shape, default, size_bytes, job=job, is_elsewhere=True)


def _is_tuned(plan: Plan, default: Candidate, shape: Shape, size_bytes: int) -> bool:
    return plan.choice(default.collective, shape, size_bytes)[0] != "default"


def _every_other(sizes: Sequence[int]) -> Sequence[int]:
    return sorted({sizes[0], *sizes[::-2]})


def _rounded(size_bytes: int) -> int:
    """Round to four binary digits, which read well."""
    dropped = max(0, size_bytes.bit_length() - 4)
    return whole_elements(size_bytes >> dropped << dropped)
