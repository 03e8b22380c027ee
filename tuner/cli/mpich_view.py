"""Print what `tuner explain` and `tuner diff` find in MPICH's tuning files."""

import click

from algorithms.mpich.terms import format_version
from topology.errors import TunerError
from tuner.cli.output import print_json, say, wrap
from tuner.libraries.mpich.explanation import Explanation
from tuner.libraries.mpich.tuning_files import IntendedMpich, loadable
from tuner.report.summary import candidate_json
from tuning_json.findings import shown
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import NO_LIMIT, Fact
from tuning_json.mpich.difference import Difference, differences
from tuning_json.mpich.loading import load_tree
from tuning_json.mpich.resolve import Step
from tuning_json.mpich.wording import describe, describe_leaf, leaf_as_json, other_conditions
from tuning_json.users_file import UsersFile


def print_steps(explanation: Explanation) -> None:
    for step in explanation.steps:
        call, layer = step.call, f"{step.layer} ({explanation.origins[step.layer]})"
        say(f"{layer}: {call.collective} on {call.shape.ranks} ranks, {call.comm}", "    ")
        if step.path:
            say("  " + " > ".join(_keys(step)), "    ")
        how = "forced by CVARs: " if step.forced else ""
        say(f"  => {how}{describe_leaf(step.leaf)}", "     ")
    chosen = explanation.instead or describe_leaf(explanation.chosen.leaf)
    click.echo("\n" + wrap(f"Chosen: {chosen}", "  "))


def steps_as_json(explanation: Explanation) -> dict[str, object]:
    steps = [
        {
            "layer": step.layer,
            "collective": step.call.collective,
            "communicator": step.call.comm.name.lower(),
            "ranks": step.call.shape.ranks,
            "path": _keys(step),
            "forced": step.forced,
            **leaf_as_json(step.leaf),
        }
        for step in explanation.steps
    ]
    if explanation.instead:
        return candidate_json(explanation.instead) | {"path": [], "steps": steps}
    chosen = explanation.chosen
    return leaf_as_json(chosen.leaf) | {"path": _keys(chosen), "steps": steps}


def _keys(step: Step) -> list[str]:
    return [shown(branch.source.spelling) for branch in step.path if branch.source]


def print_differences(
    names: tuple[str, str], given: dict[str, UsersFile], mpich: str | None, as_json: bool
) -> None:
    """Print where two files differ. A name with no file stands for the built-in tree."""
    first, second = names
    target = IntendedMpich.find(mpich)
    files = {name: loadable(file, target.version) for name, file in given.items()}
    layers = [layer for layer, _ in files.values()] or [Layer.MPIR]
    layer = layers[0]
    if layers[-1] is not layer:
        raise TunerError(
            f"{first} is for the {layer} layer and {second} for the {layers[-1]} layer; "
            "compare files of one layer"
        )
    texts = [files[name][1] if name in files else target.builtin().text(layer) for name in names]
    before, after = (load_tree(text, layer, target.version) for text in texts)
    found = differences(before, after, target.version)
    if as_json:
        listed = [_difference_as_json(difference) for difference in found]
        print_json({"layer": layer, "mpich": format_version(target.version), "differences": listed})
    elif found:
        click.echo(f"- {first}\n+ {second}")
        for difference in found:
            _print_difference(difference)
    else:
        click.echo(f"The two choose alike for every call ({layer} layer).")


def _print_difference(difference: Difference) -> None:
    click.echo("\n" + wrap(f"{difference.collective}: {describe(difference.region)}", "    "))
    for sign, leaf in (("-", difference.before), ("+", difference.after)):
        say(f"  {sign} {describe_leaf(leaf)}", "      ")


def _difference_as_json(difference: Difference) -> dict[str, object]:
    bounds: dict[str, object] = {}
    for fact in (Fact.RANKS, Fact.BYTES):
        span = difference.region.span(fact)
        bounds[f"min_{fact}"] = span[0]
        bounds[f"max_{fact}"] = None if span.stop == NO_LIMIT else span[-1]
    return {
        "collective": difference.collective,
        **bounds,
        "conditions": other_conditions(difference.region),
        "a": leaf_as_json(difference.before),
        "b": leaf_as_json(difference.after),
    }
