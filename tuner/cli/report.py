from pathlib import Path

import click

from tuner.cli.options import FILE, run_argument


@click.command("report", short_help="Rebuild a run's report, or export its samples.")
@run_argument
@click.option("--csv", "csv_file", type=FILE, help="Export the raw samples to this file instead.")
def command(folder: Path, csv_file: Path | None) -> None:
    """Rebuild a run's report.html from its store, without MPI.

    \b
    Examples:
      tuner report tuner-out
      tuner report tuner-out --csv samples.csv
    """
    from topology.errors import TunerError
    from topology.files import write_whole
    from tuner.libraries import open_run
    from tuner.report import write_report
    from tuner.report.samples_csv import format_samples

    run = open_run(folder)
    if csv_file:
        if csv_file.resolve() == Path(run.store.path or "").resolve():
            raise TunerError(f"--csv: {csv_file} is the run's store; choose another file")
        write_whole(csv_file, format_samples(run))
    click.echo(csv_file or write_report(run))
