"""A plan, less the calls for which Open MPI would fall back on an algorithm that was not timed."""

from itertools import product

from algorithms.openmpi.fallbacks import unsuited_sizes
from topology.placement import Shape
from tuner.plan import Note, Plan
from tuning_json.table import Rule


def guarded(plan: Plan) -> tuple[Plan, list[Note]]:
    """Cut each rule down to the sizes that suit it on all its layouts, and note each cut."""
    parts = {rule: _suited_parts(rule) if rule in plan.in_files else [rule] for rule in plan.rules}
    notes = [_note_on(rule, left) for rule, left in parts.items() if left != [rule]]
    return Plan(tuple(part for left in parts.values() for part in left)), notes


def _suited_parts(rule: Rule) -> list[Rule]:
    parts = [rule]
    for nodes, ppn in product(range(rule.min_nodes, rule.max_nodes + 1), rule.ppns):
        for sizes in unsuited_sizes(rule.candidate, Shape(nodes, ppn)):
            parts = [piece for part in parts for piece in part.outside(sizes[0], sizes[-1])]
    return parts


def _note_on(rule: Rule, left: list[Rule]) -> Note:
    verdict = f"keeps only {' and '.join(part.sizes for part in left)}" if left else "is left out"
    return rule.collective, (
        f"the rule for {rule.candidate} on {rule.layouts} {verdict}, since Open MPI would run "
        "another algorithm for some datatypes or rank counts."
    )
