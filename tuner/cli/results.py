"""Show a run's results and progress in the terminal."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from benchmarks.evaluators.interface import Source
from topology.units import format_size, format_time
from tuner.cli.output import note, print_json, print_table, say, wrap
from tuner.clock import Clock
from tuner.report.calls import call_table
from tuner.report.coverage import LEGEND, coverage
from tuner.report.summary import (
    advice,
    continuing_line,
    deploy_line,
    routed_label,
    sentence,
    summary_of,
    verdicts,
)
from tuner.run import Run
from tuner.storage.records import Row
from tuner.validation.statistics import is_slower

_MOST_TABLES, _SHOWN_CALLS = 2, 8
_CHOICE_WIDTH = 31  # what is left of 80 columns


def print_run(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(summary_of(run))
        return
    setup = run.setup
    if len(setup.shapes) <= _MOST_TABLES:
        print_rows(run.result.rows, setup.source)
    if len(setup.shapes) > _MOST_TABLES or (setup.regions and run.library.mpi):
        _print_maps(run)
    if calls := call_table(run):
        header, *rows = calls.rows(_SHOWN_CALLS, routed_label)
        say(f"The application's calls, by their share of its {calls.prediction.time_name}:")
        print_table(header, rows, "<>>>><")
        for text in calls.prediction.sentences:
            say(text)
        click.echo()
        if calls.prediction.reach:
            click.echo(f"Prove:  tuner verify {shlex.quote(str(run.folder))} -- COMMAND")
    click.echo(f"Report: {run.folder / 'report.html'}")
    is_tuned = any(verdict.is_tuned for verdict in verdicts(run.result.rows))
    click.echo(f"Deploy: {deploy_line(run)}" if is_tuned else "There is nothing to deploy.")
    for text in advice(run):
        say(f"Note: {text}")
    if line := continuing_line(run):
        click.echo(f"Continue: {line}")


def print_rows(rows: Sequence[Row], source: Source) -> None:
    has_noise = source.has_noise
    header = ["size", "default", "tuned", "speed-up", "95% range" if has_noise else "", "choice"]
    for verdict in verdicts(rows):
        lines, previous = [], ""
        for row in verdict.rows:
            speedup = row.speedup
            # The default against itself shows only noise, unless another rule reaches it.
            differs = row.route != "default" or (is_slower(speedup) and speedup.high < 1)
            choice = routed_label(row.route, row.choice)
            lines.append(
                [
                    format_size(row.size_bytes),
                    format_time(row.default_us),
                    format_time(row.tuned_us),
                    f"{speedup.ratio:.2f}x" if differs else "-",
                    f"{speedup.low:.2f}-{speedup.high:.2f}" if has_noise and differs else "",
                    "the same" if choice == previous and len(choice) > _CHOICE_WIDTH else choice,
                ]
            )
            previous = choice
        print_table(header, lines, ">>>>><")
        click.echo(wrap(sentence(verdict, source), "  ") + "\n")


def _print_maps(run: Run) -> None:
    """Print the results of many layouts as one small table for each collective."""
    outcomes = verdicts(run.result.rows)
    for collective, bands in coverage(run).items():
        header = [collective, *(format_size(size).replace(" ", "") for size in bands[0].sizes)]
        lines = [[band.label, *band.marks] for band in bands]
        print_table(header, lines, "<" + ">" * (len(header) - 1))
        gains = [verdict.gain for verdict in outcomes if verdict.collective == collective]
        click.echo(
            f"{collective}: speed-up {min(gains):.2f}x to {max(gains):.2f}x "
            f"({run.setup.source}) on the searched layouts.\n"
        )
    click.echo(wrap(LEGEND.format(source=run.setup.source), "  ") + "\n")


@contextmanager
def showing_progress(clock: Clock) -> Iterator[None]:
    """Show a bar on a terminal, and in a log a line for each step."""

    def share() -> float:
        return min(1.0, clock.spent_s / clock.budget_s)

    def time_left() -> str:
        left_s = round(max(0.0, clock.budget_s - clock.spent_s))
        return "at most {}:{:02} left".format(*divmod(left_s, 60))

    if not sys.stderr.isatty():
        clock.on_step = lambda: note(f"[{share():4.0%}] {clock.label}, {time_left()}")
        clock.on_step()
        yield
        return
    from rich.columns import Columns
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar

    def draw() -> Columns:
        bar = ProgressBar(total=1, completed=share(), width=24)
        return Columns([f"{clock.label:<30.30}", bar, time_left()])

    console = Console(stderr=True)
    with Live(get_renderable=draw, console=console, transient=True, refresh_per_second=2):
        yield
