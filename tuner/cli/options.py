"""Define the options that several commands share."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from topology.placement import MAX_PPN

Command = TypeVar("Command", bound=Callable[..., Any])
DEFAULT_FOLDER = "tuner-out"
PPN = click.IntRange(1, MAX_PPN)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)

run_argument = click.argument("folder", metavar="DIR", type=FOLDER)
mpich_option = click.option(
    "--mpich",
    metavar="VERSION",
    help="Assume MPICH 4.3 or 5.0, not the library that mpi4py loads. This needs no MPI.",
)
out_option = click.option(
    "--out",
    type=FOLDER,
    default=DEFAULT_FOLDER,
    show_default=True,
    help="Write the run to this folder.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Seed the search's random choices."
)
sampler_option = click.option(
    "--sampler",
    default="model",
    show_default=True,
    metavar="model|tpe|random",
    help="Choose the trials by the topology model, or by one of optuna's samplers.",
)
launcher_option = click.option(
    "--launcher",
    metavar="COMMAND",
    help="Start the ranks with this command, in which {ranks}, {nodes}, {ppn}, {hosts} and "
    "{hostfile} are filled in.",
)
profile_option = click.option(
    "--profile", type=FILE, help="Read the cluster's profile from this file."
)


def typed_options() -> list[click.Parameter]:
    """Return the options of the running command that the user typed."""
    context = click.get_current_context()
    return [
        option
        for option in context.command.params
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    ]


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


machine_options = together(
    click.option(
        "--topology",
        type=FILE,
        help="Read the groups, switches and nodes from this file. [default: Slurm's, or measured]",
    ),
    click.option(
        "--backend",
        metavar="mpi|emulated|model",
        help="Time on real nodes, on an emulated network, or by the model alone. "
        "[default: mpi with hosts, an allocation or one node; else emulated]",
    ),
    click.option("--hosts", metavar="LIST", help="Run on these hosts, such as n[01-16]."),
    launcher_option,
    profile_option,
)

promise_options = together(
    click.option(
        "--assume-commutative",
        is_flag=True,
        help="Allow reductions that are safe only with built-in operations.",
    ),
    click.option(
        "--assume-contiguous",
        is_flag=True,
        help="Allow faster allgathers, which are safe only with contiguous datatypes.",
    ),
    click.option(
        "--assume-same-datatype",
        is_flag=True,
        help="Allow Open MPI's rules that are safe only if all ranks pass one type, even unused.",
    ),
)

search_options = together(
    click.option(
        "--calls",
        type=FILE,
        multiple=True,
        help="Tune for the calls in this file, from tuner record or a profiler. "
        "They decide the collectives, layouts, sizes and thread level. Repeat it to merge files.",
    ),
    click.option(
        "--coll",
        metavar="LIST",
        help="Tune these collectives, such as allreduce,bcast,alltoall, or all.",
    ),
    click.option(
        "--nodes", metavar="LIST", help="Tune for these node counts, such as 2:16 or 12,16."
    ),
    click.option(
        "--ppn",
        metavar="LIST",
        help="Tune for these numbers of ranks per node. [default: 1, or the profile's GPUs]",
    ),
    click.option(
        "--sizes",
        metavar="LIST",
        help="Tune these sizes of one rank's block, in bytes. A range steps by factors of 4. "
        "[default: from 8 until a rank's buffer is 1M, and on to 64M as time and memory allow]",
    ),
    machine_options,
    click.option(
        "--budget",
        metavar="TIME",
        help="Set the longest time that the command may take. "
        "[default: 40s, and 26s for each further collective or layout]",
    ),
    seed_option,
    sampler_option,
    click.option(
        "--thread-level",
        metavar="LEVEL",
        help="Give the application's thread level: single, funneled, serialized or multiple. "
        "[default: single]",
    ),
    click.option("--base", type=FILE, help="Improve on this tuning file, in place of the default."),
    click.option("--no-pin", is_flag=True, help="Never pin a topology tree for all sizes."),
    promise_options,
    click.option(
        "--assume-no-spawn",
        is_flag=True,
        help="Allow pins that are safe only if no program spawns ranks or connects to others.",
    ),
    click.option(
        "--selector",
        is_flag=True,
        help="Also try our own algorithms and a tree for each size, through a preloaded library.",
    ),
    out_option,
)
