"""Print what `tuner explain` and `tuner diff` find in Open MPI's rules files."""

from dataclasses import asdict

import click

from topology.errors import TunerError
from topology.units import format_size
from tuner.cli.output import print_json, say, wrap
from tuner.libraries.openmpi import survey
from tuner.libraries.openmpi.explanation import Explanation
from tuner.report.summary import candidate_json
from tuning_json.openmpi.difference import Difference, differences
from tuning_json.openmpi.rules import GLOBAL, RulesFile
from tuning_json.users_file import UsersFile


def print_steps(explanation: Explanation) -> None:
    for step in explanation.steps:
        call = f"{step.candidate.collective}, matched as {format_size(step.matched_bytes)}"
        say(f"{step.component}: {call}", "    ")
        if entry := step.entry:
            rule = f"from {step.from_ranks} ranks > from {entry.from_bytes} bytes > {entry.choice}"
            say(f"  {rule}", "    ")
        say(f"  => {'built in: ' * step.is_built_in}{step.candidate}", "     ")
        for fallback in step.fallbacks:
            say(f"  => for this call, it falls back on {fallback}", "     ")
    click.echo("\n" + wrap(f"Chosen: {explanation.chosen}", "  "))


def steps_as_json(explanation: Explanation) -> dict[str, object]:
    steps = [
        {
            "layer": step.component,
            "collective": step.candidate.collective,
            "matched_bytes": step.matched_bytes,
            "from_ranks": step.from_ranks,
            "from_bytes": step.entry and step.entry.from_bytes,
            "built_in": step.is_built_in,
            **candidate_json(step.candidate),
            "fallbacks": list(map(candidate_json, step.fallbacks)),
        }
        for step in explanation.steps
    ]
    return candidate_json(explanation.chosen) | {"steps": steps}


def print_differences(names: tuple[str, str], given: dict[str, UsersFile], as_json: bool) -> None:
    """Print where two rules files differ. A name with no file stands for the built-in rules."""
    loaded = {name: survey.loaded(file) for name, file in given.items() if file.component}
    component, *others = {rules.component for rules in loaded.values()}
    if others or len(loaded) < len(given):
        raise TunerError(f"{' and '.join(names)} are not rules files of one Open MPI component")
    found = differences(*(loaded.get(name, RulesFile(component)) for name in names))
    if as_json:
        print_json({"layer": component, "differences": list(map(_difference_as_json, found))})
        return
    if not found:
        click.echo(f"The two choose alike for every call (Open MPI's {component}).")
        return
    click.echo(f"- {names[0]}\n+ {names[1]}")
    for each in found:
        level = f" at {each.level}" * (each.level != GLOBAL)
        ranks, sizes = _span(each.min_ranks, each.max_ranks), _span(each.min_bytes, each.max_bytes)
        click.echo("\n" + wrap(f"{each.collective}{level}: {ranks} ranks, {sizes} bytes", "    "))
        click.echo(f"  - {each.before}\n  + {each.after}")


def _span(first: int, last: int | None) -> str:
    return f"{first} or more" if last is None else " to ".join(map(str, sorted({first, last})))


def _difference_as_json(difference: Difference) -> dict[str, object]:
    bounds = {
        key: value for key, value in asdict(difference).items() if key not in ("before", "after")
    }
    return bounds | {"a": candidate_json(difference.before), "b": candidate_json(difference.after)}
