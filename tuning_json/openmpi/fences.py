"""Rules as Open MPI's files, fenced so that all other calls keep the library's own choice.

A file sees only a communicator's ranks. Where layouts have as many, the earlier rule wins.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, product

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import FANOUT, HAN_SIMPLE, SEGSIZE, TUNED
from algorithms.openmpi.space import is_under_han
from topology.placement import Shape
from tuning_json.openmpi.rules import (
    Block,
    Choice,
    Component,
    Entry,
    HanChoice,
    RulesFile,
    Section,
    TunedChoice,
)
from tuning_json.table import Rule

_Span = tuple[range, Choice]  # of matched bytes


def choice_for(
    component: Component, candidate: Candidate, shape: Shape, han_outranks_tuned: bool
) -> Choice | None:
    """What this component's file must say for the candidate to run on this layout, if anything."""
    is_hans = candidate.algorithm == HAN_SIMPLE
    if component is Component.HAN:
        if not is_under_han(candidate.collective, shape, han_outranks_tuned):
            return None
        return HanChoice(algorithm="simple") if is_hans else HanChoice(Component.TUNED)
    number = TUNED[candidate.collective].number_of(candidate.algorithm)
    fanout, segsize = (int(candidate.get(name) or 0) for name in (FANOUT, SEGSIZE))
    return None if is_hans else TunedChoice(number, fanout, segsize)


def fenced(component: Component, rules: Sequence[Rule], han_outranks_tuned: bool) -> RulesFile:
    empty = RulesFile(component)
    spans: dict[str, dict[int, list[_Span]]] = defaultdict(lambda: defaultdict(list))
    for rule in rules:
        for nodes, ppn in product(range(rule.min_nodes, rule.max_nodes + 1), rule.ppns):
            shape = Shape(nodes, ppn)
            if choice := choice_for(component, rule.candidate, shape, han_outranks_tuned):
                below, last = (
                    empty.matched_bytes(rule.collective, shape.ranks, size_bytes)
                    for size_bytes in (rule.min_bytes - 1, rule.max_bytes)
                )
                sizes = range(below + 1 if rule.min_bytes else 0, last + 1)
                spans[rule.collective][shape.ranks].append((sizes, choice))
    sections = (
        Section(name, tuple(_blocks(spans[name], empty.untouched(), TUNED[name].has_size)))
        for name in TUNED
        if name in spans
    )
    return RulesFile(component, tuple(sections))


def _blocks(spans: dict[int, list[_Span]], fence: Choice, has_size: bool) -> Iterator[Block]:
    counts = sorted({1, *spans, *(ranks + 1 for ranks in spans)})
    for entries, run in groupby(counts, lambda n: _entries(spans.get(n, ()), fence, has_size)):
        yield Block(next(run), entries)


def _entries(spans: Sequence[_Span], fence: Choice, has_size: bool) -> tuple[Entry, ...]:
    def choice_at(size_bytes: int) -> Choice:
        return next((choice for sizes, choice in spans if size_bytes in sizes), fence)

    ends = {end for sizes, _ in spans for end in (sizes.start, sizes.stop) if has_size}
    return tuple(Entry(next(run), choice) for choice, run in groupby(sorted({0, *ends}), choice_at))
