from pathlib import Path
from typing import Any

import click

from tuner.cli.options import machine_options, run_argument
from tuner.cli.output import json_option, print_json, wrap


@click.command("verify", short_help="Time a run's files against the default again.")
@run_argument
@machine_options
@click.option("--budget", metavar="TIME", help="[default: three quarters of a search's]")
@click.option("--drop", is_flag=True, help="Export again, without the rules that fail.")
@json_option
def command(folder: Path, budget: str | None, drop: bool, as_json: bool, **machine: Any) -> None:
    """Time a run's exported files against the default, in fresh launches.

    Exits with 1 if a rule is slower, shows no gain or fails.

    \b
    Examples:
      tuner verify tuner-out
      salloc -N16 tuner verify tuner-out --drop
    """
    from tuner.cli.results import print_rows, progress_display
    from tuner.libraries import open_run
    from tuner.pipeline.reverify import reverify
    from tuner.report.summary import verdicts_json
    from tuner.request import parse_budget_s, parse_machine

    budget_s = parse_budget_s(budget) if budget else None
    with progress_display() as progress:
        outcome = reverify(open_run(folder), parse_machine(**machine), budget_s, drop, progress)
    findings = [f"{subject}: {text}" for subject, text in outcome.findings]
    if as_json:
        results = verdicts_json(outcome.rows)
        print_json({"source": outcome.source, "results": results, "findings": findings})
    else:
        print_rows(outcome.rows, outcome.source)
        for finding in findings:
            click.echo(wrap(finding, "  "))
        advice = "Those parts are now dropped." if drop else "Search again, or see --drop."
        click.echo(advice if findings else "Verified.")
    raise SystemExit(1 if findings else 0)
