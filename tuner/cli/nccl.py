import os
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from topology.model import MAX_NODES
from topology.units import format_size, format_time
from tuner.cli.options import FILE, PPN, out_option, sampler_option, seed_option
from tuner.cli.output import json_option, note, print_json, print_table, warn
from tuner.cli.queueing import dry_run_option, queue, repeat_options_for

if TYPE_CHECKING:
    from benchmarks.nccl.results import Launch


@click.group("nccl")
def command() -> None:
    """Tune NCCL or RCCL, and read their benchmarks' logs.

    \b
    Examples:
      tuner nccl show allreduce.log
      tuner nccl search --profile gpu.toml --coll allreduce --nodes 4
      tuner nccl import default=base.log tree/ll128=tree.log
    """


@command.command("show", short_help="Print a log's times and bandwidths.")
@click.argument("path", metavar="LOG", type=FILE)
@json_option
def show(path: Path, as_json: bool) -> None:
    """Print the times and bandwidths in a log of nccl-tests or rccl-tests, or a -J file.

    \b
    Examples:
      tuner nccl show slurm-1234.out
      kubectl logs nccl-test | tuner nccl show /dev/stdin --json
    """
    from benchmarks.nccl.log import read_log

    log = read_log(path)
    for warning in log.warnings:
        warn(f"{path}: {warning}")
    if not any(row.is_checked for row in log.rows):
        note("This run did not check its results (-c 0).")
    if as_json:
        rows = [
            {
                "bytes": row.size_bytes,
                **asdict(row.timings[0]),
                "in_place": asdict(row.timings[-1]),
                "collective": launch.collective,
                "nodes": launch.nodes or None,
                "ranks": launch.ranks or None,
                "type": row.datatype,
                "redop": row.redop,
            }
            for launch in log.launches
            for row in launch.rows
        ]
        print_json({"source": "imported", "rows": rows})
        return
    for launch in log.launches:
        _print_tables(launch)


def _print_tables(launch: "Launch") -> None:
    nodes = f"{launch.nodes} node{'s' * (launch.nodes > 1)}"
    layout = f"{launch.ranks} ranks on {nodes}" if launch.devices else None
    for kind, group in groupby(launch.rows, lambda row: (row.datatype, row.redop)):
        title = ", ".join(filter(None, (launch.collective, *kind, layout)))
        click.echo(f"Times for {title} (imported; bandwidths in GB/s)")
        lines = []
        for row in group:
            lines.append([format_size(row.size_bytes)])
            for timing in (row.timings[0], row.timings[-1]):
                bandwidths = (f"{timing.algbw_gb_s:.2f}", f"{timing.busbw_gb_s:.2f}")
                lines[-1] += [format_time(timing.time_us), *bandwidths]
        header = ["size", "time", "algbw", "busbw", "in place", "algbw", "busbw"]
        print_table(header, lines, ">" * len(header))


@command.command("import", short_help="Make a tuning file from logs that you have.")
@click.argument("logs", metavar="SETTINGS=LOG...", nargs=-1, required=True)
@click.option("--coll", metavar="NAME", help="Name the collective, for logs that name none.")
@click.option(
    "--nodes",
    type=click.IntRange(1, MAX_NODES),
    metavar="N",
    help="Give the node count, for logs that list no ranks.",
)
@click.option(
    "--ppn", type=PPN, metavar="N", help="Give the ranks per node, for logs that list no ranks."
)
@click.option(
    "--library",
    type=click.Choice(["nccl", "rccl"], case_sensitive=False),
    help="Name the library, for logs that do not show it.",
)
@out_option
@json_option
def import_(logs: tuple[str, ...], out: Path, as_json: bool, **given: Any) -> None:
    """Make an unverified tuning file from logs of nccl-tests or rccl-tests.

    SETTINGS is what the log ran under: default, ALGORITHM/PROTOCOL or
    ALGORITHM/PROTOCOL/CHANNELS. Repeat one to show how much launches differ.

    \b
    Examples:
      tuner nccl import default=base.log ring/ll=a.log tree/simple/8=b.log
      tuner nccl import --coll bcast --nodes 2 --ppn 8 --library rccl \\
          default={base1,base2}.log ring/ll128={a1,a2}.log
    """
    from tuner.cli.results import print_run
    from tuner.libraries.nccl.imported import import_logs
    from tuner.libraries.nccl.labelled import Given, read_labelled

    print_run(import_logs(*read_labelled(logs, Given(**given)), out), as_json)


@command.command("search", short_help="Time the settings through Slurm, and verify the best.")
@click.option(
    "--profile", type=FILE, required=True, help="Read the cluster's profile from this file."
)
@click.option(
    "--coll", required=True, metavar="LIST", help="Tune any of allreduce, bcast and reduce."
)
@click.option(
    "--nodes", required=True, metavar="LIST", help="Tune for these node counts, such as 2,4."
)
@click.option(
    "--ppn",
    metavar="LIST",
    help="Tune for these numbers of ranks per node. [default: the profile's GPUs]",
)
@click.option(
    "--sizes",
    default="8:512M",
    show_default=True,
    metavar="LIST",
    help="Tune these message sizes. A range steps by factors of 4.",
)
@click.option(
    "--budget",
    metavar="TIME",
    help="Set the longest time that the command may take. "
    "[default: 15m for each collective and layout]",
)
@seed_option
@sampler_option
@out_option
@dry_run_option
@json_option
def search(dry_run: bool, as_json: bool, **options: Any) -> None:
    """Time algorithms, protocols and channel counts, and export and verify the tuner CSV.

    Outside a Slurm allocation, it queues itself as a batch job. The same command
    resumes. It exits with 1, before timing anything, if a tuning file has no effect.

    \b
    Examples:
      tuner nccl search --profile gpu.toml --coll allreduce,bcast --nodes 4
      tuner nccl search --profile gpu.toml --coll reduce --nodes 2,4 --dry-run
    """
    from benchmarks.launch.slurm.allocation import current_allocation
    from tuner.libraries.nccl.request import parse_request

    request = parse_request(**options)
    if dry_run or not current_allocation(os.environ):
        from tuner.cluster.submit import search_job

        queue(search_job(request, repeat_options_for(["nccl", "search"])), dry_run, as_json)
        return

    from tuner.cli.results import print_run, showing_progress
    from tuner.clock import Clock
    from tuner.libraries.nccl.library import Nccl
    from tuner.libraries.nccl.site import FileIgnored
    from tuner.pipeline.tune import tune_into_folder

    try:
        with (clock := Clock()).running(request.budget_s), showing_progress(clock):
            run = tune_into_folder(Nccl, request, clock)
    except FileIgnored as fault:
        raise click.ClickException(str(fault)) from fault
    print_run(run, as_json)
