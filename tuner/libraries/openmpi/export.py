"""A plan as Open MPI's files."""

from collections.abc import Iterator
from pathlib import Path

from algorithms.openmpi.faults import REORDERS, fault_of
from algorithms.openmpi.variables import file_variables
from benchmarks.preload.selector import format_own_table
from topology.errors import TunerError
from topology.files import read_text
from tuner.job_settings import JobSettings
from tuner.library import ENV_SCRIPT, Export
from tuner.mpi.selector_export import COORDINATES, SELECTOR_NAMES, selector_export, with_selector
from tuner.plan import Plan
from tuner.storage.records import OpenMpiSetup, Setup
from tuning_json.openmpi.fences import fenced
from tuning_json.openmpi.lint import lint, promises_in
from tuning_json.openmpi.resolve import Files
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import format_rules

FILE_NAMES = {Component.TUNED: "tuned.rules", Component.HAN: "han.rules"}
EXPORTED_NAMES = (*FILE_NAMES.values(), *SELECTOR_NAMES, ENV_SCRIPT)


def files_of(setup: Setup, openmpi: OpenMpiSetup, plan: Plan) -> Files:
    """Return the plan's rules files. HAN gets one only if it needs it.

    Where two layouts have as many ranks, the searched one wins.
    """
    rules = sorted(plan.in_files, key=lambda rule: not any(map(rule.covers_shape, setup.shapes)))
    bases = {each: RulesFile(each) for each in Component} | openmpi.base.files
    has_han = openmpi.installed.han_outranks_tuned
    files = {each: fenced(base, rules, has_han) for each, base in bases.items()}
    return {each: file for each, file in files.items() if file.sections or each is Component.TUNED}


def settings_of(
    openmpi: OpenMpiSetup, files: Files, plan: Plan, folder: Path, coordinates: Path | None
) -> JobSettings:
    variables = dict(openmpi.base.variables)
    for component in files:
        variables |= file_variables(component, folder / FILE_NAMES[component])
    return with_selector(JobSettings(variables), plan, folder, coordinates)


def export_of(setup: Setup, openmpi: OpenMpiSetup, plan: Plan, folder: Path) -> Export:
    installed, files, texts = openmpi.installed, files_of(setup, openmpi, plan), {}
    comments = [f"mpi-tuner: {installed}", *_promises(plan)]
    for component, rules in files.items():
        name, promised = FILE_NAMES[component], promises_in(openmpi.base.texts.get(component, ""))
        texts[name] = format_rules(rules, [*comments, *sorted(promised)])
        # The faults of the site's own rules are the site's to mend.
        own = fenced(RulesFile(component), plan.in_files, installed.han_outranks_tuned)
        for finding in lint(format_rules(own, comments), component):
            if finding.is_error:
                raise TunerError(f"nothing was exported, since {name} would be unsafe: {finding}")
    settings = settings_of(openmpi, files, plan, folder, folder / COORDINATES)
    table = format_own_table(plan.in_selector, installed)
    selector = selector_export(setup, installed, plan, table, settings.shell_lines())
    # Other reductions call reduce, so one rule that reorders reaches them all.
    chosen = [rule.candidate for rule in plan.in_files]
    chosen += (each for file in openmpi.base.files.values() for each in file.candidates)
    reorders = REORDERS in map(fault_of, chosen)
    return Export(
        {**texts, **selector.texts},
        selector.binaries,
        needs_more_than_the_tuning_file=True,
        must_serve=lambda case: case.is_commutative or not reorders,
        errors_in=_errors_in,
    )


def _errors_in(file: Path) -> list[str]:
    components = (component for component, name in FILE_NAMES.items() if name == file.name)
    return [f.problem for each in components for f in lint(read_text(file), each) if f.is_error]


def _promises(plan: Plan) -> Iterator[str]:
    for fault in dict.fromkeys(filter(None, (fault_of(rule.candidate) for rule in plan.in_files))):
        yield f"{fault.unless.value}: under these rules, {fault.effect}."
