from pathlib import Path
from typing import Any

import click

from topology.model import MAX_NODES
from tuner.cli.options import FILE, FOLDER, PPN, launcher_option, profile_option, run_argument
from tuner.cli.output import json_option, note, print_json


@click.command("extend", short_help="Extend a run's tuning to this larger job, in seconds.")
@run_argument
@click.option(
    "--budget",
    metavar="TIME",
    help="Set the time that the command may take. [default: 20s, or five launches]",
)
@click.option("--out", type=FOLDER, help="Extend a copy in this folder, and only read DIR.")
@click.option(
    "--nodes",
    type=click.IntRange(1, MAX_NODES),
    metavar="N",
    help="Use only so many of the job's nodes, or emulate or model so many.",
)
@click.option(
    "--ppn",
    type=PPN,
    metavar="N",
    help="Give the ranks per node. [default: the job's, or as tuned]",
)
@click.option("--hosts", metavar="LIST", help="Run on these hosts. [default: the allocation's]")
@click.option(
    "--topology",
    type=FILE,
    help="Read the hosts' switches from this file. [default: Slurm's, or as tuned]",
)
@launcher_option
@profile_option
@json_option
def command(
    folder: Path,
    budget: str | None,
    out: Path | None,
    nodes: int | None,
    ppn: int | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Race a run's best algorithms on this job's nodes, and export the winners.

    It takes two launches, and none where the layout is covered. If it fails,
    it warns and exits with 0, and the job has the tuning that DIR had.

    \b
    Examples:
      tuner extend tuner-out && eval "$(tuner env tuner-out)"
      tuner extend /site/tuned --out mine && eval "$(tuner env mine)"
    """
    from tuner.clock import Clock

    clock = Clock()
    clock.on_step = lambda: note(f"[{clock.spent_s:2.0f} s] {clock.label}")

    from tuner.extend import Order, extend
    from tuner.request import parse_budget_s, parse_machine

    budget_s = None if budget is None else parse_budget_s(budget)
    outcome = extend(Order(folder, out, budget_s, nodes, ppn, parse_machine(**machine)), clock)
    if as_json:
        print_json(outcome.json)
    elif outcome.state == "covered":
        note(f"{outcome.folder} covers {outcome.shape} already.")
    elif outcome.run:
        from tuner.cli.results import print_rows
        from tuner.report.summary import deploy_line

        run = outcome.run
        print_rows([row for row in run.result.rows if row.shape == outcome.shape], run.setup.source)
        click.echo(f"Extended to {outcome.shape} in {clock.spent_s:.0f} s.")
        click.echo(f"Deploy: {deploy_line(run)}")
        if run.extensions and run.extensions[-1].cut_short:
            click.echo("Note: the time ran short, so a longer --budget may gain more.")
