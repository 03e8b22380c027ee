"""Where two rules files of one component choose differently."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, zip_longest

from algorithms.candidate import Candidate
from tuning_json.openmpi.rules import Block, RulesFile

_Change = tuple[int, int | None, Candidate, Candidate]  # bytes from and to, before and after


@dataclass(frozen=True)
class Difference:
    """Calls whose choice differs. Bounds are included, and bytes are those that rules match."""

    collective: str
    level: str
    min_ranks: int
    max_ranks: int | None
    min_bytes: int
    max_bytes: int | None
    before: Candidate
    after: Candidate


def differences(before: RulesFile, after: RulesFile) -> list[Difference]:
    sections = (*before.sections, *after.sections)
    found = []
    for collective, level in sorted({(each.collective, each.level) for each in sections}):
        blocks = (b for each in sections if each.collective == collective for b in each.blocks)
        changes = {
            ranks: tuple(_changes(before, after, collective, level, ranks))
            for ranks in sorted({2, *(max(2, block.from_ranks) for block in blocks)})
        }
        for first, last in _spans([next(run) for _, run in groupby(changes, changes.get)]):
            found += [Difference(collective, level, first, last, *each) for each in changes[first]]
    return found


def _changes(
    before: RulesFile, after: RulesFile, collective: str, level: str, ranks: int
) -> Iterator[_Change]:
    def choice(rules: RulesFile, block: Block | None, size_bytes: int) -> Candidate:
        entry = rules.entry_in(block, size_bytes)
        return (entry.choice if entry else rules.untouched(level)).candidate(collective)

    blocks = [(rules, rules.block(collective, ranks, level)) for rules in (before, after)]
    sizes = {0, *(entry.from_bytes for _, block in blocks if block for entry in block.entries)}
    pairs = {size: [choice(*each, size) for each in blocks] for size in sorted(sizes)}
    for first, last in _spans([next(run) for _, run in groupby(pairs, pairs.get)]):
        old, new = pairs[first]
        if old != new:
            yield first, last, old, new


def _spans(starts: list[int]) -> Iterator[tuple[int, int | None]]:
    return zip_longest(starts, (start - 1 for start in starts[1:]))
