"""Queue the running command as a batch job."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tuner.cli.options import typed_options
from tuner.cli.output import note, print_json, warn

if TYPE_CHECKING:
    from benchmarks.launch.slurm.batch import BatchJob

dry_run_option = click.option(
    "--dry-run",
    is_flag=True,
    help="Print the script and the most node-hours that it may use, but queue nothing.",
)


def repeat_options_for(subcommand: Sequence[str]) -> tuple[str, ...]:
    """Return a command line that gives the options typed here to `tuner SUBCOMMAND`."""
    from benchmarks.launch.commands import module_command

    return (*module_command("tuner"), *subcommand, *typed_words())


def typed_words(*left_out: str) -> tuple[str, ...]:
    """Return the options typed here, but for those named, as words that work from any folder."""
    words = []
    for option in typed_options():
        if option.name not in ("dry_run", "as_json", *left_out):
            typed = click.get_current_context().params[option.name or ""]
            for each in typed if option.multiple else [typed]:
                value = each.absolute() if isinstance(each, Path) else each
                words.append(option.opts[0] if value is True else f"{option.opts[0]}={value}")
    return tuple(words)


def queue(job: "BatchJob", dry_run: bool, as_json: bool) -> None:
    """Check the job, submit it unless this is a dry run, and say what follows."""
    from benchmarks.launch.slurm.batch import submit
    from tuner.cluster.submit import check_job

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
