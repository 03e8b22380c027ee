from pathlib import Path

import click

from tuner.cli.options import FILE, PPN, run_argument


@click.command("env", short_help="Print the shell lines that apply a run to this job.")
@run_argument
@click.option("--hosts", metavar="LIST", help="The job's hosts. [default: the allocation's]")
@click.option(
    "--ppn", type=PPN, metavar="N", help="Ranks per node. [default: the job's, or as tuned]"
)
@click.option("--topology", type=FILE, help="Where the hosts sit. [default: Slurm's, or as tuned]")
def command(folder: Path, hosts: str | None, ppn: int | None, topology: Path | None) -> None:
    """Print the shell lines that apply a run's tuning to this job.

    \b
    Examples:
      eval "$(tuner env tuner-out)"
      eval "$(tuner env tuner-out --hosts 'n[17-32]')"
    """
    from tuner.export.restore import restore
    from tuner.libraries import open_run
    from tuner.library import NextJob
    from tuner.request import parse_hosts

    run, job = open_run(folder), NextJob(parse_hosts(hosts), ppn, topology)
    restore(run)
    click.echo(run.library.job_lines(run.result, run.folder, job), nl=False)
