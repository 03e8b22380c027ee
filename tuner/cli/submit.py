"""`tuner submit`, and the queueing that other commands share with it."""

import shlex
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tuner.cli.options import search_options
from tuner.cli.output import json_option, note, print_json, warn

if TYPE_CHECKING:
    from benchmarks.slurm.batch import BatchJob

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Print the script and its most node-hours; queue nothing."
)


@click.command("submit", short_help="Queue a search as a Slurm batch job.")
@search_options
@dry_run_option
@json_option
def command(dry_run: bool, as_json: bool, **options: Any) -> None:
    """Queue a search as a Slurm batch job. It takes search's options, and needs --profile.

    The partition, limits, GPU request, account and QOS are checked first.

    \b
    Examples:
      tuner submit --profile cluster.toml --coll allreduce --nodes 16
      tuner submit --profile cluster.toml --coll bcast --nodes 8,16 --dry-run
    """
    from tuner.request import parse_request
    from tuner.submit import search_job

    job = search_job(parse_request(**options), repeat_options_for(["search"]))
    queue(job, dry_run, as_json)


def repeat_options_for(
    subcommand: Sequence[str], but: Collection[str] = ("dry_run", "as_json")
) -> tuple[str, ...]:
    """The command line that gives the running command's typed options to `tuner SUBCOMMAND`."""
    context = click.get_current_context()
    words = [sys.executable, "-P", "-m", "tuner", *subcommand]
    for option in context.command.params:
        name = option.name or ""
        if name not in but and context.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            value = context.params[name]
            value = value.absolute() if isinstance(value, Path) else value
            words.append(option.opts[0] if value is True else f"{option.opts[0]}={value}")
    return tuple(words)


def queue(job: "BatchJob", dry_run: bool, as_json: bool) -> None:
    """Checks the job, submits it unless this is a dry run, and says what follows."""
    from benchmarks.slurm.batch import submit
    from tuner.submit import check_job

    script = job.script()
    for warning in check_job(job, needs_slurm=not dry_run):
        warn(warning)
    job_id = None if dry_run else submit(job)
    if as_json:
        facts = {"job_id": job_id, "out": job.folder, "log": job_id and job.log(job_id)}
        print_json(facts | {"node_hours": job.node_hours, "script": script})
    elif job_id:
        click.echo(f"Submitted job {job_id}: {job.cost}.")
        click.echo(f"Results: {job.folder}")
        click.echo(f"Log:     tail -f {shlex.quote(str(job.log(job_id)))}")
        click.echo(f"Cancel:  scancel {job_id}")
    else:
        click.echo(script, nl=False)
        note(f"Nothing was queued. The job would use {job.cost}.")
