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
    from tuner.libraries.mpich.export import trees_of
    from tuner.libraries.nccl.export import tuning_file
    from tuner.run import Run

    run = Run.open(folder)
    for collective, text in run.withdrawn:
        warn(f"{collective}: {text}")
    if run.setup.mpich:
        base, plan = run.mpich.base, run.result.plan
        trees = trees_of(run.setup, plan)
        if plan.pins or plan.selector_rules or (trees.ch4, trees.posix) != (base.ch4, base.posix):
            warn(f"this file is only a part of what was verified; tuner env {folder} sets the rest")
        text = trees.mpir
    else:
        text = tuning_file(run)
    if output:
        write_whole(output, text)
    else:
        click.echo(text, nl=False)
