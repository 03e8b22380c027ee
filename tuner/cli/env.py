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
@click.option(
    "--requires",
    metavar="MODULE",
    multiple=True,
    help="Make the modulefile require this module. [default: the tuned MPI's, if it is loaded]",
)
@click.option("--for-module", is_flag=True, hidden=True)  # a modulefile passes this as it loads
def command(
    folder: Path,
    hosts: str | None,
    ppn: int | None,
    topology: Path | None,
    language: str | None,
    requires: tuple[str, ...],
    for_module: bool,
) -> None:
    """Print the shell lines that apply a run's tuning to this job.

    \b
    Examples:
      eval "$(tuner env tuner-out)"
      eval "$(tuner env tuner-out --hosts 'n[17-32]')"
      tuner env tuner-out --module lua --requires mpich/5.0.2 > tuning.lua
    """
    from topology.errors import TunerError
    from tuner.cli.output import warn
    from tuner.export.modulefile import loaded_modules_of, modulefile, settings_for_module
    from tuner.export.publish import hand_out
    from tuner.extend.folder import locked
    from tuner.libraries import open_run
    from tuner.library import NextJob
    from tuner.request import parse_hosts

    if requires and not language:
        raise TunerError("--requires is for a modulefile; give --module tcl or --module lua")
    with locked(folder):
        run, job = open_run(folder), NextJob(parse_hosts(hosts), ppn, topology)
        lasting = hand_out(run)
    if language:
        given = {"hosts": hosts, "ppn": ppn, "topology": topology and topology.absolute()}
        options = [f"--{name}={value}" for name, value in given.items() if value]
        mpi = run.library.mpi
        if mpi and not (requires := requires or tuple(loaded_modules_of(mpi.installed))):
            warn(f"no module of {mpi.installed} is loaded; name it with --requires")
        click.echo(modulefile(language, run, lasting, options, requires), nl=False)
        return
    settings = run.library.job_settings(run.result, lasting, job)
    click.echo(settings_for_module(settings) if for_module else settings.shell_lines(), nl=False)
