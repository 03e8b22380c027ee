from dataclasses import replace
from typing import Any

import click

from tuner.cli.options import search_options
from tuner.cli.output import json_option
from tuner.cli.queueing import typed_words


@click.command("search", short_help="Find, verify and export the fastest algorithms.")
@search_options
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Find the fastest algorithms, verify them, and export the library's files.

    The same command resumes a search that was interrupted.

    \b
    Examples:
      tuner search --calls calls.csv --out app
      tuner search --coll allreduce --nodes 16
      tuner search --coll bcast,reduce --nodes 8,16 --hosts 'n[01-16]'
      tuner search --coll allreduce --nodes 1 --ppn 8
      tuner search --coll bcast --nodes 1024 --backend model
    """
    from tuner.clock import Clock
    from tuner.workload.scope import search_request

    clock = Clock()
    with search_request(**options) as asked:
        from tuner.cli.results import print_run, showing_progress
        from tuner.libraries import for_loaded_mpi
        from tuner.pipeline.tune import tune_into_folder

        request = replace(asked, command=("tuner", "search", *typed_words("budget")))
        with clock.running(request.budget_s), showing_progress(clock):
            run = tune_into_folder(*for_loaded_mpi(request), clock)
    print_run(run, as_json)
    raise SystemExit(1 if run.result.failed else 0)
