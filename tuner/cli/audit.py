from typing import TYPE_CHECKING, Any

import click

from tuner.cli.options import FILE, FOLDER, machine_options, promise_options
from tuner.cli.output import json_option, print_json, print_table, say

if TYPE_CHECKING:
    from tuner.run import Run
    from tuner.storage.records import Audit

_FOUND, _UNFINISHED = 1, 3


@click.command("audit", short_help="Find where this machine's MPI is far too slow, in a minute.")
@click.option("--nodes", metavar="N", help="Use this many nodes. [default: all that are at hand]")
@click.option(
    "--ppn",
    metavar="P",
    help="Run this many ranks on each. [default: the job's tasks, else 1; on one node, its cores]",
)
@click.option("--coll", metavar="LIST", help="Audit these collectives. [default: all]")
@click.option(
    "--sizes",
    metavar="LIST",
    help="Audit these sizes, such as 8:1M. [default: from 8 B to what the budget affords]",
)
@click.option(
    "--calls",
    type=FILE,
    multiple=True,
    help="Audit the calls in this file, from tuner record, and rank cliffs by their time.",
)
@click.option(
    "--budget",
    metavar="TIME",
    help="Set the longest time that the command may take. [default: 60s, or 3m with --out]",
)
@click.option(
    "--min-speedup", type=float, metavar="X", help="Report cliffs this deep. [default: 1.3]"
)
@click.option("--no-selector", is_flag=True, help="Race only what the library's files can choose.")
@click.option("--base", type=FILE, help="Audit this tuning file, in place of the default.")
@machine_options
@click.option("--thread-level", metavar="LEVEL", help="Give the application's thread level.")
@promise_options
@click.option("--out", type=FOLDER, help="Also prove and export rules for the cliffs, here.")
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Time every collective, and list the sizes at which another choice is much faster.

    It exits with 0 if there is no cliff, 1 if there is one, 2 on an error, and 3 if it found none
    but had no time to finish.

    \b
    Examples:
      salloc -N16 tuner audit
      tuner audit --hosts 'n[01-16]' --ppn 32 --out mended
      tuner audit --calls calls.csv
    """
    from tuner.clock import Clock
    from tuner.pipeline.audit_request import audit_request

    clock = Clock()
    with audit_request(**options) as asked:
        from tuner.cli.results import showing_progress
        from tuner.libraries import for_loaded_mpi
        from tuner.pipeline.audit import audit_into_folder
        from tuner.report.cliffs import audit_json, cliffs_of, is_finished

        with clock.running(asked.search.budget_s), showing_progress(clock):
            found, run = audit_into_folder(*for_loaded_mpi(asked.search), asked, clock)
    if as_json:
        print_json(audit_json(found, run))
    else:
        _print_audit(found)
        _print_next_step(found, run)
    raise SystemExit(_FOUND if cliffs_of(found) else 0 if is_finished(found) else _UNFINISHED)


def _print_audit(found: "Audit") -> None:
    from topology.units import format_time
    from tuner.report.cliffs import caveats, cliffs_of, headline, lost_s
    from tuner.report.summary import label

    lines = []
    for cliff in cliffs_of(found):
        worst, lost = cliff.worst, lost_s(found, cliff)
        instead = f", not {label(worst.default_ran)}" if worst.default_ran else ""
        figures = [f"{worst.ratio:.1f}x"]
        figures += [] if lost is None else [format_time(lost * 1e6)]
        lines.append([worst.collective, cliff.span, *figures, label(worst.choice) + instead])
    if lines:
        header = ["collective", "sizes", "speed-up", *["lost"] * bool(found.weights)]
        print_table([*header, "better choice"], lines, "<<" + ">" * (len(header) - 2) + "<")
        click.echo()
    for sentence in (headline(found), *caveats(found)):
        say(sentence)


def _print_next_step(found: "Audit", run: "Run | None") -> None:
    from tuner.report.cliffs import cliffs_of, is_mended
    from tuner.report.summary import advice, deploy_line

    cliffs = cliffs_of(found)
    if not run:
        if cliffs:
            say("Add --out DIR to export rules for them.")
        return
    if cliffs:
        mended = sum(is_mended(cliff, found, run.result.plan) for cliff in cliffs)
        say(f"The export has rules for {mended} of them.")
    click.echo(f"Report: {run.folder / 'report.html'}")
    click.echo(
        f"Deploy: {deploy_line(run)}" if run.result.plan.rules else "There is nothing to deploy."
    )
    for text in advice(run):
        say(f"Note: {text}")
