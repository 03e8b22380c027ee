"""A file sees only a communicator's ranks, so rules can hide each other or reach other calls."""

from algorithms.collectives import COLLECTIVES
from topology.placement import Shape
from tuner.libraries.openmpi.export import files_of
from tuner.plan import Plan
from tuner.storage.records import OpenMpiSetup, Row, Setup
from tuning_json.openmpi.fences import choice_for
from tuning_json.openmpi.resolve import follow
from tuning_json.openmpi.rules import TunedChoice
from tuning_json.table import Rule


def idle_rules(setup: Setup, openmpi: OpenMpiSetup, plan: Plan) -> list[Rule]:
    """Those that another layout's rule hides, at any of their sizes."""
    files, has_han = files_of(setup, openmpi, plan), openmpi.installed.han_outranks_tuned

    def is_followed(rule: Rule, shape: Shape, size_bytes: int) -> bool:
        for component, file in files.items():
            wanted = choice_for(component, rule.candidate, shape, has_han)
            call = (rule.collective, shape.ranks, size_bytes)
            if wanted == TunedChoice() and (base := openmpi.base.files.get(component)):
                wanted = kept.choice if (kept := base.entry(*call)) else wanted
            entry = file.entry(*call)
            if wanted and wanted != (entry and entry.choice):
                return False
        return True

    ends = {end for rule in plan.in_files for end in (rule.min_bytes, rule.max_bytes)}
    return [
        rule
        for rule in plan.in_files
        if not all(
            is_followed(rule, shape, size_bytes)
            for shape in setup.layouts
            for size_bytes in ends
            if rule.covers(rule.collective, shape, size_bytes)
        )
    ]


def reaches(setup: Setup, openmpi: OpenMpiSetup, rule: Rule, row: Row) -> bool:
    """Directly, through a collective that the row's is made of, or at one of HAN's levels."""
    files, shape = files_of(setup, openmpi, Plan((rule,))), row.shape
    has_han, calls = openmpi.installed.han_outranks_tuned, [(row.collective, shape, row.size_bytes)]
    if has_han and COLLECTIVES[row.collective].size_key:
        levels = (Shape(shape.nodes), Shape(shape.ppn)) if min(shape.nodes, shape.ppn) > 1 else ()
        calls += [(rule.collective, level, row.size_bytes) for level in levels]
    before, after = (
        [step.candidate for call in calls for step in follow(each, has_han, call)]
        for each in (openmpi.base.files, files)
    )
    return before != after
