"""From a winner in each cell to rules over ranges of sizes and node counts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from algorithms.candidate import Candidate, Delivery
from algorithms.compositions import is_selectors
from topology.model import MAX_NODES
from topology.placement import MAX_PPN
from tuner.plan import Plan
from tuner.search.problem import Cell
from tuning_json.table import EVERY_SIZE, Rule

WORTH_THE_SELECTOR = 1.1  # over a rule in a file, which needs nothing preloaded


def between(smaller_bytes: int, larger_bytes: int) -> int:
    return math.isqrt(smaller_bytes * larger_bytes)


def rules_from(
    winners: Mapping[Cell, Candidate], delivery: Delivery = Delivery.FILE
) -> tuple[Rule, ...]:
    """Return the winners' rules. Neighbours meet halfway, and none reaches beyond the cells."""
    rules = []
    for shape, group in groupby(sorted(winners), key=lambda cell: cell.shape):
        cells = list(group)
        sizes = [cell.size_bytes for cell in cells]
        last_sizes = [*(between(*pair) for pair in pairwise(sizes)), sizes[-1]]
        first = sizes[0]
        for winner, run in groupby(zip(cells, last_sizes, strict=True), lambda c: winners[c[0]]):
            last = list(run)[-1][1]
            if not winner.is_default:
                layout = (shape.nodes, shape.nodes, shape.ppn)
                rules.append(Rule(winner, *layout, first, last, delivery=delivery))
            first = last + 1
    return tuple(rules)


def pinned(choices: Mapping[Cell, Candidate], assumes_no_spawn: bool = False) -> Plan:
    """Return the commonest choice as a rule for every call, and the others as its variations."""
    [(usual, _)] = Counter(choices.values()).most_common(1)
    unusual = {cell: Candidate(c.collective) if c == usual else c for cell, c in choices.items()}
    pin = Rule(
        usual, 1, MAX_NODES, 1, 0, EVERY_SIZE, MAX_PPN, Delivery.ENVIRONMENT, assumes_no_spawn
    )
    return Plan((pin, *rules_from(unusual, Delivery.ENVIRONMENT)))


def bridged(rules: Sequence[Rule], tuned_counts: Iterable[int]) -> tuple[Rule, ...]:
    """Add, for the node counts between two tuned ones, what both of those share.

    Where both run algorithms of the selector's own, which suit any count, the larger one's serves.
    """
    by_count = defaultdict(list)
    for rule in rules:
        by_count[rule.min_nodes].append(rule)
    bridges = (
        replace(
            above,
            min_nodes=fewer + 1,
            max_nodes=more - 1,
            min_bytes=max(below.min_bytes, above.min_bytes),
            max_bytes=min(below.max_bytes, above.max_bytes),
        )
        for fewer, more in pairwise(sorted(set(tuned_counts)))
        for below in by_count[fewer]
        for above in by_count[more]
        if _are_alike(below, above) and more > fewer + 1
    )
    return (*rules, *(bridge for bridge in bridges if bridge.min_bytes <= bridge.max_bytes))


def _are_alike(below: Rule, above: Rule) -> bool:
    are_own = is_selectors(below.candidate) and is_selectors(above.candidate)
    kinds = {(rule.collective, rule.ppn, rule.delivery) for rule in (below, above)}
    return len(kinds) == 1 and (are_own or below.candidate == above.candidate)


def down_to_one_byte(plan: Plan, smallest_bytes: int) -> Plan:
    """Let the rules that start at the smallest searched size take all smaller calls too."""

    return Plan(
        tuple(
            replace(r, min_bytes=1) if 1 < r.min_bytes == smallest_bytes else r for r in plan.rules
        )
    )
