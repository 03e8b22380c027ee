"""Rules as Open MPI's files, fenced so that all other calls keep the choice of the file beneath.

A file sees only a communicator's ranks. Where layouts have as many, the earlier rule wins.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, product

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import FANOUT, HAN_SIMPLE, SEGSIZE, TUNED
from algorithms.openmpi.faults import SIZED_BY_IGNORED_ARGUMENTS
from algorithms.openmpi.space import is_under_han
from topology.placement import Shape
from tuning_json.openmpi.rules import (
    GLOBAL,
    Block,
    Choice,
    Component,
    Entry,
    HanChoice,
    RulesFile,
    Section,
    TunedChoice,
)
from tuning_json.table import EVERY_SIZE, Rule

_Span = tuple[range, Choice]  # the range is of the bytes that rules match


def choice_for(
    component: Component, candidate: Candidate, shape: Shape, han_outranks_tuned: bool
) -> Choice | None:
    """Return what this component's file must say, if anything, for the candidate to run here."""
    is_hans = candidate.algorithm == HAN_SIMPLE
    if component is Component.HAN:
        if not is_under_han(candidate.collective, shape, han_outranks_tuned):
            return None
        return HanChoice(algorithm="simple") if is_hans else HanChoice(Component.TUNED)
    number = TUNED[candidate.collective].number_of(candidate.algorithm)
    fanout, segsize = (int(candidate.get(name) or 0) for name in (FANOUT, SEGSIZE))
    return None if is_hans else TunedChoice(number, fanout, segsize)


def fenced(base: RulesFile, rules: Sequence[Rule], han_outranks_tuned: bool) -> RulesFile:
    """Return the base with the rules laid over it."""
    component = base.component
    spans: dict[str, dict[int, list[_Span]]] = defaultdict(lambda: defaultdict(list))
    for rule in rules:
        for nodes, ppn in product(range(rule.min_nodes, rule.max_nodes + 1), rule.ppns):
            shape = Shape(nodes, ppn)
            if choice := choice_for(component, rule.candidate, shape, han_outranks_tuned):
                below, last = (
                    base.matched_bytes(rule.collective, shape.ranks, size_bytes)
                    for size_bytes in (rule.min_bytes - 1, rule.max_bytes)
                )
                stop = EVERY_SIZE if rule.is_for_every_size else last + 1
                sizes = range(below + 1 if rule.min_bytes else 0, stop)
                spans[rule.collective][shape.ranks].append((sizes, choice))
    sections = {(each.collective, each.level): each for each in base.sections}  # the last counts
    for name in filter(spans.__contains__, TUNED):
        blocks = tuple(_blocks(base, name, spans[name]))
        # Even a section that chooses nothing makes tuned read arguments that MPI ignores.
        is_idle = all(entry.choice == TunedChoice() for block in blocks for entry in block.entries)
        if not (is_idle and name in SIZED_BY_IGNORED_ARGUMENTS):
            sections[name, GLOBAL] = Section(name, blocks)
    return RulesFile(component, tuple(sections.values()))


def _blocks(base: RulesFile, collective: str, spans: dict[int, list[_Span]]) -> Iterator[Block]:
    section = base.section(collective) or Section(collective, ())
    starts = (max(1, block.from_ranks) for block in section.blocks)
    counts = sorted({1, *starts, *spans, *(ranks + 1 for ranks in spans)})
    for entries, run in groupby(counts, lambda n: _entries(base, collective, n, spans.get(n, ()))):
        yield Block(next(run), entries)


def _entries(
    base: RulesFile, collective: str, ranks: int, spans: Sequence[_Span]
) -> tuple[Entry, ...]:
    block = base.block(collective, ranks)

    def choice_at(size_bytes: int) -> Choice:
        own = next((choice for sizes, choice in spans if size_bytes in sizes), None)
        if own and own != TunedChoice():  # algorithm 0 leaves the choice to the base
            return own
        entry = base.entry_in(block, size_bytes)
        return entry.choice if entry else base.untouched()

    ends = {end for sizes, _ in spans for end in (sizes.start, sizes.stop)}
    ends |= {entry.from_bytes for entry in (block.entries if block else ())}
    starts = sorted({0, *ends} - {EVERY_SIZE}) if TUNED[collective].has_size else [0]
    return tuple(Entry(next(run), choice) for choice, run in groupby(starts, choice_at))
