"""From a winner in each cell to rules over ranges of sizes and node counts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from algorithms.candidate import Candidate
from algorithms.hierarchical.entries import is_hierarchical
from tuner.plan import Plan
from tuner.search.problem import Cell
from tuning_json.table import Rule


def between(smaller_bytes: int, larger_bytes: int) -> int:
    return math.isqrt(smaller_bytes * larger_bytes)


def rules_from(winners: Mapping[Cell, Candidate]) -> tuple[Rule, ...]:
    """Neighbours meet halfway, and no rule reaches beyond the sizes measured."""
    rules = []
    for shape, group in groupby(sorted(winners), key=lambda cell: cell.shape):
        cells = list(group)
        sizes = [cell.size_bytes for cell in cells]
        last_sizes = [*(between(*pair) for pair in pairwise(sizes)), sizes[-1]]
        first = sizes[0]
        for winner, run in groupby(zip(cells, last_sizes, strict=True), lambda c: winners[c[0]]):
            last = list(run)[-1][1]
            if not winner.is_default:
                rules.append(Rule(winner, shape.nodes, shape.nodes, shape.ppn, first, last))
            first = last + 1
    return tuple(rules)


def bridged(rules: Sequence[Rule], tuned_counts: Iterable[int]) -> tuple[Rule, ...]:
    """Adds, for the node counts between two tuned ones, what both of those share.

    Where both run algorithms of the selector's own, which suit any count, the larger one's serves.
    """
    by_count = defaultdict(list)
    for rule in rules:
        by_count[rule.min_nodes].append(rule)
    bridges = (
        Rule(
            above.candidate,
            fewer + 1,
            more - 1,
            below.ppn,
            max(below.min_bytes, above.min_bytes),
            min(below.max_bytes, above.max_bytes),
        )
        for fewer, more in pairwise(sorted(set(tuned_counts)))
        for below in by_count[fewer]
        for above in by_count[more]
        if _are_alike(below, above) and more > fewer + 1
    )
    return (*rules, *(bridge for bridge in bridges if bridge.min_bytes <= bridge.max_bytes))


def _are_alike(below: Rule, above: Rule) -> bool:
    are_own = is_hierarchical(below.candidate) and is_hierarchical(above.candidate)
    is_same_call = (below.collective, below.ppn) == (above.collective, above.ppn)
    return is_same_call and (are_own or below.candidate == above.candidate)


def down_to_one_byte(plan: Plan, smallest_bytes: int) -> Plan:
    """Rules that start at the smallest size searched take all the smaller calls too."""

    def extended(rules: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(
            replace(r, min_bytes=1) if 1 < r.min_bytes == smallest_bytes else r for r in rules
        )

    return replace(plan, rules=extended(plan.rules), selector_rules=extended(plan.selector_rules))


def outside(rule: Rule, min_bytes: int, max_bytes: int) -> list[Rule]:
    """What is left of a rule without these sizes."""
    parts = (
        replace(rule, max_bytes=min(rule.max_bytes, min_bytes - 1)),
        replace(rule, min_bytes=max(rule.min_bytes, max_bytes + 1)),
    )
    return [part for part in parts if part.min_bytes <= part.max_bytes]
