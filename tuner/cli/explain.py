import sys
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import click

from algorithms.mpich.terms import INT_MAX, THREAD_LEVELS
from topology.errors import TunerError, suggest
from topology.placement import Shape
from topology.units import counted, format_size, format_time, parse_size
from tuner.cli.options import mpich_option
from tuner.cli.output import json_option, note, print_json, print_table, say, wrap

if TYPE_CHECKING:
    from tuner.libraries.mpich.explanation import Explanation
    from tuner.libraries.openmpi.explanation import Explanation as OfRules
    from tuner.mpi.evidence import Evidence

_COUNT = click.IntRange(1, INT_MAX)
_ROUTES = {
    "default": "The run leaves this call to the baseline.",
    "file": "The exported files choose this.",
    "pin": "A tree pinned in env.sh chooses this, for every size and communicator.",
    "selector": "The preloaded selector chooses this.",
}


@click.command("explain", short_help="Show which algorithm a call gets, and why.")
@click.argument("source", metavar="FILE|DIR")
@click.option(
    "--coll", required=True, metavar="NAME", help="Name the collective, such as allreduce."
)
@click.option(
    "--ranks", required=True, type=_COUNT, metavar="N", help="Give the communicator's size."
)
@click.option(
    "--bytes",
    "size",
    metavar="SIZE",
    help="Give the size of one rank's block, such as 64k. A barrier needs none.",
)
@click.option(
    "--ppn", type=_COUNT, default=1, metavar="N", help="Put N ranks on each node. [default: 1]"
)
@click.option(
    "--op",
    type=click.Choice(["built-in", "commutative", "non-commutative"], case_sensitive=False),
    default="built-in",
    help="Say whether the operation is MPI's own or a user's. [default: built-in]",
)
@click.option(
    "--thread-level",
    type=click.Choice(THREAD_LEVELS, case_sensitive=False),
    default="single",
    help="Give the program's thread level. [default: single]",
)
@click.option("--in-place", is_flag=True, help="Take the send buffer to be MPI_IN_PLACE.")
@mpich_option
@json_option
def command(
    source: str,
    coll: str,
    ranks: int,
    size: str | None,
    ppn: int,
    op: str,
    thread_level: str,
    in_place: bool,
    mpich: str | None,
    as_json: bool,
) -> None:
    """Show the path that one call takes, and the algorithm it runs.

    Give a tuning file of MPICH or Open MPI, the name builtin, or a run's folder. The exit status
    is 1 if the call would abort or return a wrong result.

    \b
    Examples:
      tuner explain builtin --coll bcast --ranks 64 --ppn 8 --bytes 1M
      tuner explain site.json --coll reduce --ranks 8 --bytes 4k --op commutative
      tuner explain tuner-out --coll allreduce --ranks 16 --bytes 64k
    """
    from tuner.cli import mpich_view, openmpi_view
    from tuner.libraries import open_run
    from tuner.libraries.mpich.explanation import explain_file, explain_run
    from tuner.libraries.mpich.tuning_files import BUILTIN, IntendedMpich
    from tuner.libraries.openmpi.explanation import explain
    from tuning_json.mpich.calls import ALL_COLLECTIVES, Call, Operation, world_of
    from tuning_json.users_file import UsersFile

    collective = coll.strip().lower().removeprefix("mpi_")
    if collective not in ALL_COLLECTIVES:
        raise TunerError(f"--coll: no collective '{coll}'; {suggest(collective, ALL_COLLECTIVES)}")
    if collective.endswith("barrier"):
        size = "0"
    elif size is None:
        raise click.MissingParameter(param_hint="'--bytes'", param_type="option")
    if ranks % ppn:
        raise TunerError(f"--ranks {ranks} does not fill nodes of --ppn {ppn}; give a multiple")
    shape = Shape(ranks // ppn, ppn)
    threaded = thread_level == "multiple"
    call = Call(
        collective, world_of(shape), shape, parse_size(size), Operation(op), threaded, in_place
    )
    if Path(source).is_dir() and mpich:
        raise TunerError("a run's folder knows its own MPICH; leave out --mpich")
    run = open_run(Path(source)) if Path(source).is_dir() else None
    file = None if run or source == BUILTIN else UsersFile.read(Path(source))
    where = (collective, shape, call.size_bytes)
    given = run or file
    of_openmpi = explain(given, where, call.operation) if given else None
    if of_openmpi:
        _show(openmpi_view, of_openmpi, as_json)
    elif run:
        _show(mpich_view, explain_run(run, call), as_json)
    else:
        explanation = explain_file(file, IntendedMpich.find(mpich), call)
        if mpich and ppn > 1:
            note("Only this file's layer is followed. Without --mpich, all three are.")
        _show(mpich_view, explanation, as_json)


def _show(view: ModuleType, explanation: "Explanation | OfRules", as_json: bool) -> None:
    """Print the explanation through its library's view, and exit with 1 if it has faults."""
    faults, evidence = explanation.faults, explanation.evidence
    if as_json:
        outcome = {"faults": faults, "evidence": evidence and _evidence_as_json(evidence)}
        print_json(view.steps_as_json(explanation) | outcome)
    else:
        view.print_steps(explanation)
        for fault in faults:
            say(f"error: {fault}")
        if evidence:
            _print_evidence(evidence)
    sys.exit(1 if faults else 0)


def _evidence_as_json(evidence: "Evidence") -> dict[str, object]:
    rule = evidence.rule
    return asdict(evidence) | {
        "rule": rule and asdict(rule) | {"candidate": str(rule.candidate)},
        "rows": [asdict(row) | {"choice": str(row.choice)} for row in evidence.rows],
    }


def _print_evidence(evidence: "Evidence") -> None:
    sentences = [_ROUTES[evidence.route]]
    if rule := evidence.rule:
        nodes = " to ".join(map(str, sorted({rule.min_nodes, rule.max_nodes})))
        sentences.append(
            f"The rule covers {nodes} nodes with {counted(rule.ppn, 'rank')} each, "
            f"{'at' if rule.is_for_every_size else 'from'} {rule.sizes}."
        )
    if evidence.rows:
        check = "verified in fresh launches" if evidence.verified else "not verified"
        sentences.append(f"The nearest times ({evidence.source}, {check}):")
    else:
        sentences.append("The run has no times for such a call.")
    click.echo("\n" + wrap(" ".join(sentences)))
    rows = [
        [
            str(row.shape),
            format_size(row.size_bytes),
            format_time(row.default_us),
            format_time(row.tuned_us),
            f"{row.speedup.ratio:.2f}x ({row.speedup.low:.2f} to {row.speedup.high:.2f})",
            row.choice.algorithm,
        ]
        for row in evidence.rows
    ]
    if rows:
        print_table(["job", "size", "default", "tuned", "speed-up", "choice"], rows, "<>>><<")
