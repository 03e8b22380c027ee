from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from topology.errors import TunerError
from tuner.cli.options import machine_options, run_argument, typed_options
from tuner.cli.output import json_option, print_json, print_table, say

if TYPE_CHECKING:
    from tuner.workload.agreement import Agreement

_RUNS, _TOLERANCE = 5, 1e-6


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
@click.option(
    "--agree",
    metavar="PATTERN",
    multiple=True,
    help="Require that the lines of COMMAND's output which match this regular expression agree "
    "in all runs. If it has groups, only those are compared.",
)
@click.option(
    "--tolerance",
    type=float,
    metavar="SHARE",
    help=f"Let the numbers in those lines differ by this share. [default: {_TOLERANCE:g}]",
)
@json_option
def command(
    folder: Path,
    launch: tuple[str, ...],
    budget: str | None,
    drop: bool,
    runs: int | None,
    agree: tuple[str, ...],
    tolerance: float | None,
    as_json: bool,
    **machine: Any,
) -> None:
    """Time a run's exported files against the default, in fresh launches.

    It exits with 1 if a rule is slower, shows no gain or fails. With COMMAND, an
    application's whole launch line, it times that instead, in turns, and exits
    with 1 if it fails, disagrees or is slower only under the export. The result
    goes into the report, and each run's output into DIR/outputs.

    \b
    Examples:
      tuner verify tuner-out
      salloc -N16 tuner verify tuner-out --drop
      tuner verify app -- srun ./app
      tuner verify app --agree 'Total energy' --tolerance 1e-9 -- srun ./app
    """
    if tolerance is not None and not agree:
        raise TunerError("--tolerance is for the lines that must agree; name them with --agree")
    if launch:
        from tuner.workload.agreement import parse_agreement

        agreement = parse_agreement(agree, _TOLERANCE if tolerance is None else tolerance)
        raise SystemExit(
            _verify_application(folder, launch, runs or _RUNS, agreement, machine, as_json)
        )
    if runs or agree:
        flag = "--runs" if runs else "--agree"
        raise TunerError(f"{flag} is for an application's runs; give its launch line after --")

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
    folder: Path,
    launch: tuple[str, ...],
    runs: int,
    agreement: "Agreement",
    machine: dict[str, Any],
    as_json: bool,
) -> int:
    from tuner.libraries import open_run
    from tuner.library import NextJob
    from tuner.pipeline.application import try_application
    from tuner.report.trials import TrialOutcome
    from tuner.request import parse_hosts

    allowed = ("folder", "launch", "runs", "agree", "tolerance", "hosts", "topology", "as_json")
    for option in typed_options():
        if option.name not in allowed:
            raise TunerError(f"{option.opts[0]} does not go with a COMMAND; leave it out")
    job = NextJob(hosts=parse_hosts(machine["hosts"]), topology=machine["topology"])
    outcome = TrialOutcome(try_application(open_run(folder), launch, job, runs, agreement))
    if as_json:
        print_json(outcome.json)
    else:
        if outcome.table:
            print_table(outcome.HEADER, outcome.table, "<>>>>")
        for sentence in outcome.sentences:
            say(sentence)
        click.echo(f"Output: {folder / (outcome.trial.outputs or '')}")
    return int(bool(outcome.findings))
