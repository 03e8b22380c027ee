from pathlib import Path

import click

from tuner.cli.options import FILE, run_argument
from tuner.cli.output import warn


@click.command("export", short_help="Rebuild a run's tuning file from its store.")
@run_argument
@click.option("-o", "--output", type=FILE, help="Write here. [default: standard output]")
def command(folder: Path, output: Path | None) -> None:
    """Rebuild a run's tuning file from its store, without MPI.

    \b
    Examples:
      tuner export tuner-out -o /etc/mpich/tuning.json
      tuner export tuner-out | less
    """
    from topology.files import write_whole
    from tuner.libraries import open_run

    run = open_run(folder)
    for collective, text in run.withdrawn:
        warn(f"{collective}: {text}")
    export = run.export
    if export.needs_more_than_the_tuning_file:
        warn(f"this file is only a part of what was verified; tuner env {folder} sets the rest")
    text = export.texts[run.library.tuning_file]
    if output:
        write_whole(output, text)
    else:
        click.echo(text, nl=False)
