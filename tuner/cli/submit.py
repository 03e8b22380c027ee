from typing import Any

import click

from tuner.cli.options import search_options
from tuner.cli.output import json_option
from tuner.cli.queueing import dry_run_option, queue, repeat_options_for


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
    from tuner.cluster.submit import search_job
    from tuner.workload.scope import search_request

    with search_request(**options) as request:
        job = search_job(request, repeat_options_for(["search"]))
    queue(job, dry_run, as_json)
