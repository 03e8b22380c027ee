from pathlib import Path
from typing import Any

import click

from topology.errors import TunerError
from tuner.cli.options import machine_options, run_argument, typed_options
from tuner.cli.output import json_option, print_json, print_table, say

_RUNS = 5


@click.command("verify", short_help="Time a run's files against the default again.")
@run_argument
@click.argument("launch", metavar="[-- COMMAND...]", nargs=-1)
@machine_options
@click.option(
    "--budget",
    metavar="TIME",
    help="Set the longest time that the command may take. [default: a search's]",
)
@click.option("--drop", is_flag=True, help="Export again, without the rules that fail.")
@click.option(
    "--runs",
    type=click.IntRange(2, 1000),
    metavar="N",
    help=f"Run COMMAND N times with the tuning and N without. [default: {_RUNS}]",
)
@json_option
def command(
    folder: Path,
    launch: tuple[str, ...],
    budget: str | None,
    drop: bool,
    runs: int | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Time a run's exported files against the default, in fresh launches.

    It exits with 1 if a rule is slower, shows no gain or fails. With COMMAND, an
    application's whole launch line, it times that instead, in turns, and exits
    with 1 if it fails or is slower only under the export.

    \b
    Examples:
      tuner verify tuner-out
      salloc -N16 tuner verify tuner-out --drop
      tuner verify app -- srun ./app
    """
    if launch:
        raise SystemExit(_verify_application(folder, launch, runs or _RUNS, machine, as_json))
    if runs:
        raise TunerError("--runs counts an application's runs; give its launch line after --")

    from tuner.cli.results import print_rows, showing_progress
    from tuner.clock import Clock
    from tuner.libraries import open_run
    from tuner.pipeline.reverify import reverify
    from tuner.report.summary import verdicts_json
    from tuner.request import default_budget_s, parse_budget_s, parse_machine

    clock, run = Clock(), open_run(folder)
    usual_s = default_budget_s(len({row.collective for row in run.result.rows}), run.setup.shapes)
    with clock.running(parse_budget_s(budget) if budget else usual_s), showing_progress(clock):
        outcome = reverify(run, parse_machine(**machine), drop, clock)
    findings = [f"{subject}: {text}" for subject, text in outcome.findings]
    if as_json:
        results = verdicts_json(outcome.rows)
        print_json({"source": outcome.source, "results": results, "findings": findings})
    else:
        print_rows(outcome.rows, outcome.source)
        for finding in findings:
            say(finding)
        advice = "Those parts are now dropped." if drop else "Search again, or see --drop."
        click.echo(advice if findings else "Verified.")
    raise SystemExit(1 if findings else 0)


def _verify_application(
    folder: Path, launch: tuple[str, ...], runs: int, machine: dict[str, Any], as_json: bool
) -> int:
    from tuner.libraries import open_run
    from tuner.library import NextJob
    from tuner.pipeline.application import try_application
    from tuner.report.application import TrialOutcome
    from tuner.request import parse_hosts

    for option in typed_options():
        if option.name not in ("folder", "launch", "runs", "hosts", "topology", "as_json"):
            raise TunerError(f"{option.opts[0]} does not go with a COMMAND; leave it out")
    job = NextJob(hosts=parse_hosts(machine["hosts"]), topology=machine["topology"])
    outcome = TrialOutcome(try_application(open_run(folder), launch, job, runs))
    if as_json:
        print_json(outcome.json)
    else:
        if outcome.table:
            print_table(outcome.HEADER, outcome.table, "<>>>>")
        say(outcome.sentence)
    return int(bool(outcome.findings))
