from pathlib import Path

import click

from tuner.cli.options import FILE, run_argument
from tuner.cli.output import note, warn


@click.command("export", short_help="Rebuild a run's tuning file from its store.")
@run_argument
@click.option(
    "-o", "--output", type=FILE, help="Write the tuning file here. [default: standard output]"
)
@click.option("--study", type=FILE, help="Write the search's trials to a new optuna journal file.")
def command(folder: Path, output: Path | None, study: Path | None) -> None:
    """Rebuild a run's tuning file from its store, without MPI.

    With --study, it writes the tuning file only if -o is given too.

    \b
    Examples:
      tuner export tuner-out -o /etc/mpich/tuning.json
      tuner export tuner-out | less
      tuner export tuner-out --study study.log
    """
    from topology.files import write_whole
    from tuner.libraries import open_run

    if study and output and study.resolve() == output.resolve():
        raise click.UsageError("--study and -o name the same file; give each its own")
    run = open_run(folder)
    if study:
        from tuner.search.journal import write_journal

        names = write_journal(run.store, run.setup.source, study)
        note(f"Wrote a study for each collective, layout and size, such as '{names[0]}'.")
        if not output:
            return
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
