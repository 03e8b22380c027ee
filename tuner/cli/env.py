from pathlib import Path

import click

from tuner.cli.options import FILE, PPN, run_argument


@click.command("env", short_help="Print the shell lines that apply a run to this job.")
@run_argument
@click.option(
    "--hosts",
    metavar="LIST",
    help="Name the hosts that the job runs on. [default: the allocation's]",
)
@click.option(
    "--ppn",
    type=PPN,
    metavar="N",
    help="Give the job's ranks per node. [default: the job's, or as tuned]",
)
@click.option(
    "--topology",
    type=FILE,
    help="Read the hosts' switches from this file. [default: Slurm's, or as tuned]",
)
@click.option(
    "--module",
    "language",
    type=click.Choice(["tcl", "lua"], case_sensitive=False),
    help="Print a modulefile for Environment Modules (tcl) or Lmod (lua).",
)
@click.option("--for-module", is_flag=True, hidden=True)  # a modulefile passes this as it loads
def command(
    folder: Path,
    hosts: str | None,
    ppn: int | None,
    topology: Path | None,
    language: str | None,
    for_module: bool,
) -> None:
    """Print the shell lines that apply a run's tuning to this job.

    \b
    Examples:
      eval "$(tuner env tuner-out)"
      eval "$(tuner env tuner-out --hosts 'n[17-32]')"
      tuner env tuner-out --module lua > modulefiles/tuning.lua
    """
    from benchmarks.launch.commands import module_command
    from tuner.export.modulefile import modulefile, settings_for_module
    from tuner.export.publish import hand_out
    from tuner.libraries import open_run
    from tuner.library import NextJob
    from tuner.request import parse_hosts

    run, job = open_run(folder), NextJob(parse_hosts(hosts), ppn, topology)
    lasting = hand_out(run)
    if language:
        given = {"hosts": hosts, "ppn": ppn, "topology": topology and topology.absolute()}
        options = [f"--{name}={value}" for name, value in given.items() if value]
        words = [*module_command("tuner"), "env", str(run.folder), *options, "--for-module"]
        click.echo(modulefile(language, words), nl=False)
        return
    settings = run.library.job_settings(run.result, lasting, job)
    click.echo(settings_for_module(settings) if for_module else settings.shell_lines(), nl=False)
