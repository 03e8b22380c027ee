from pathlib import Path
from typing import TYPE_CHECKING

import click

from topology.errors import TunerError
from tuner.cli.options import mpich_option
from tuner.cli.output import json_option, print_json, wrap

if TYPE_CHECKING:
    from tuning_json.mpich.difference import Difference


@click.command("diff", short_help="List where two tuning files choose differently.")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@mpich_option
@json_option
def command(first: str, second: str, mpich: str | None, as_json: bool) -> None:
    """List the ranks and sizes where two tuning files choose differently.

    The name builtin stands for the library's own tree.

    \b
    Examples:
      tuner diff builtin tuner-out/tuning.json
      tuner diff old.json new.json --mpich 4.3 --json
    """
    from algorithms.mpich.terms import format_version
    from tuner.cli.openmpi import print_differences
    from tuner.libraries.mpich.tuning_files import BUILTIN, IntendedMpich, loadable
    from tuning_json.mpich.builtin import Layer
    from tuning_json.mpich.difference import differences
    from tuning_json.mpich.loading import load_tree
    from tuning_json.users_file import UsersFile

    names = (first, second)
    given = {name: UsersFile.read(Path(name)) for name in dict.fromkeys(names) if name != BUILTIN}
    if any(file.component for file in given.values()):
        print_differences(names, given, as_json)
        return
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
        listed = [_as_json(difference) for difference in found]
        print_json({"layer": layer, "mpich": format_version(target.version), "differences": listed})
    elif found:
        click.echo(f"- {first}\n+ {second}")
        for difference in found:
            _print(difference)
    else:
        click.echo(f"The two choose alike for every call ({layer} layer).")


def _print(difference: "Difference") -> None:
    from tuning_json.mpich.wording import describe, describe_leaf

    click.echo("\n" + wrap(f"{difference.collective}: {describe(difference.region)}", "    "))
    for sign, leaf in (("-", difference.before), ("+", difference.after)):
        click.echo(wrap(f"  {sign} {describe_leaf(leaf)}", "      "))


def _as_json(difference: "Difference") -> dict[str, object]:
    from tuning_json.mpich.calls import NO_LIMIT, Fact
    from tuning_json.mpich.wording import leaf_as_json, other_conditions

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
