from pathlib import Path

import click

from tuner.cli.options import mpich_option
from tuner.cli.output import json_option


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
    from tuner.cli import mpich_view, openmpi_view
    from tuner.libraries.mpich.tuning_files import BUILTIN
    from tuning_json.users_file import UsersFile

    names = (first, second)
    given = {name: UsersFile.read(Path(name)) for name in dict.fromkeys(names) if name != BUILTIN}
    if any(file.component for file in given.values()):
        openmpi_view.print_differences(names, given, as_json)
    else:
        mpich_view.print_differences(names, given, mpich, as_json)
