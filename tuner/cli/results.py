"""A run's results and progress in the terminal."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from benchmarks.evaluators.interface import Source
from topology.units import format_size, format_time
from tuner.cli.output import note, print_json, print_table, wrap
from tuner.pipeline.attempt import Progress
from tuner.report.summary import deploy_line, label, remarks, sentence, summary_of, verdicts
from tuner.run import Run
from tuner.storage.records import Row
from tuner.validation.statistics import is_slower

_CHOICE_WIDTH = 31  # what is left of 80 columns


def print_run(run: Run, as_json: bool) -> None:
    if as_json:
        print_json(summary_of(run))
        return
    print_rows(run.result.rows, run.setup.source)
    for remark in remarks(run):
        click.echo(wrap(remark, "  "))
    click.echo(f"Report: {run.folder / 'report.html'}")
    is_tuned = any(verdict.is_tuned for verdict in verdicts(run.result.rows))
    click.echo(f"Deploy: {deploy_line(run)}" if is_tuned else "There is nothing to deploy.")


def print_rows(rows: Sequence[Row], source: Source) -> None:
    has_noise = source.has_noise
    header = ["size", "default", "tuned", "speed-up", "95% range" if has_noise else "", "choice"]
    for verdict in verdicts(rows):
        lines, previous = [], ""
        for row in verdict.rows:
            speedup = row.speedup
            # The default against itself shows only noise, unless another rule reaches it.
            differs = row.route != "default" or (is_slower(speedup) and speedup.high < 1)
            route = f"{row.route}: " if row.route in ("pin", "selector") else ""
            choice = route + label(row.choice)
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


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A bar on a terminal, and a line for each phase in a log."""
    if not sys.stderr.isatty():
        shown = set()

        def log_phase(label: str, share: float) -> None:
            if label not in shown:
                shown.add(label)
                note(f"[{share:4.0%}] {label}")

        yield Progress(log_phase)
        return
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description:<26}"),
        rich.BarColumn(),
        rich.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with rich.Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("probing", total=1.0)
        yield Progress(lambda label, share: bar.update(task, description=label, completed=share))
