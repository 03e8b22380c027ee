import os
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from topology.units import counted, format_size, format_time
from tuner.cli.options import FILE
from tuner.cli.output import json_option, note, print_json, print_table, warn

if TYPE_CHECKING:
    from tuner.workload.calls import Recording

_SHOWN_ROWS = 8


@click.command(
    "record",
    short_help="Record an application's collective calls.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "-o",
    "--output",
    type=FILE,
    default="calls.csv",
    show_default=True,
    help="Write the calls to this file.",
)
@json_option
@click.argument("launch", metavar="-- COMMAND...", nargs=-1, required=True)
def command(output: Path, as_json: bool, launch: tuple[str, ...]) -> None:
    """Run an unchanged MPI program, and record its collectives for tuner search --calls.

    It says where the wall time went, and the most that tuning could gain. COMMAND is the whole
    launch line. Its output and exit status are kept; with --json, its output goes to standard
    error. A job that is killed leaves a partial recording, which never replaces an earlier file.

    \b
    Examples:
      tuner record -o calls.csv -- srun ./app
      tuner record -- mpiexec -n 16 python solver.py
    """
    from benchmarks.libraries import load_mpi
    from benchmarks.preload.recorder import build_recorder
    from tuner.workload.launch import run_attached
    from tuner.workload.recording import Keeper, tap

    recorder = build_recorder(load_mpi().program("mpicc"))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tap(recorder, os.environ, output.absolute().parent) as tapped:
        keeper = Keeper(tapped, output)
        with keeper.saving():
            status = run_attached(launch, tapped.environment, output_to_stderr=as_json)
        if saved := keeper.save(status):
            recording, path = saved
            if len(tapped.libraries()) > 1:
                warn(f"the jobs loaded different MPI libraries; noting {recording.library}")
            if recording.partial:
                warn(f"the recording is partial: {recording.partial}")
            if path != output:
                warn(f"{output} is left as it was, since this run may lack calls")
            (_print_as_json if as_json else _print_summary)(recording, path)
        else:
            kept = f"{output} is left as it was: " if output.exists() else ""
            warn(f"nothing was recorded: {kept}{tapped.why_nothing()}")
            if as_json:
                print_json({"output": None, "calls": [], "reason": tapped.why_nothing()})
    raise SystemExit(status)


def _print_as_json(recording: "Recording", output: Path) -> None:
    from tuner.workload.shares import shares_of

    shares = shares_of(recording.calls, recording.job)
    assert shares
    job = {"ranks": recording.job_ranks, "nodes": recording.job_nodes, "library": recording.library}
    facts = {"source": "measured", "output": output, "partial": recording.partial, **job}
    print_json(facts | shares.json | {"calls": [call.json for call in recording.calls]})


def _print_summary(recording: "Recording", output: Path) -> None:
    """Print the heaviest calls on standard error, since standard output is the program's."""
    from tuner.workload.shares import shares_of
    from tuner.workload.weights import time_of

    shares = shares_of(recording.calls, recording.job)
    assert shares
    rows = [
        [
            call.collective,
            format_size(call.size_bytes),
            f"{call.count:,}",
            f"{call.ranks or '-'}",
            f"{call.nodes or '-'}",
            format_time(time_of(call) * 1e6),
            f"{call.waiting_s / (time_of(call) or 1):.0%}",
            "" if call.is_tunable else "not tunable",
        ]
        for call in recording.calls[:_SHOWN_ROWS]
    ]
    with redirect_stdout(sys.stderr):
        header = ["collective", "size", "calls", "ranks", "nodes", "time", "waiting", ""]
        print_table(header, rows, "<>>>>>><")
        note(
            f"{counted(recording.job_ranks or 0, 'rank')} on "
            f"{counted(recording.job_nodes or 0, 'node')}, thread level {recording.thread_level}, "
            f"{recording.library}"
        )
        note(f"Wrote {counted(len(recording.calls), 'row')} to {output}.")
        click.echo()
        print_table(["time", "share", "of the average rank's run"], shares.table, ">><")
        note(shares.sentence)
        if shares.is_worth_tuning:  # the line is not wrapped, so that it can be copied
            click.echo(f"Next: tuner search --calls {shlex.quote(str(output))}")
