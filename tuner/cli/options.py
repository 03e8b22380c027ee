"""Options that several commands share."""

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
    help="4.3 or 5.0, in place of the library that mpi4py loads. Needs no MPI.",
)
out_option = click.option(
    "--out", type=FOLDER, default=DEFAULT_FOLDER, show_default=True, help="The run's folder."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**31 - 1), default=0, help="Seeds the search."
)
sampler_option = click.option(
    "--sampler",
    default="model",
    show_default=True,
    metavar="model|tpe|random",
    help="What chooses the trials: the topology model, or one of optuna's own.",
)
launcher_option = click.option(
    "--launcher",
    metavar="COMMAND",
    help="Starts the ranks; fills in {ranks}, {nodes}, {ppn}, {hosts} and {hostfile}.",
)
profile_option = click.option("--profile", type=FILE, help="The cluster's profile.")


def typed_options() -> list[click.Parameter]:
    """Those of the running command that the user typed."""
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
        "--topology", type=FILE, help="Groups, switches and nodes. [default: Slurm's, or measured]"
    ),
    click.option(
        "--backend",
        metavar="mpi|emulated|model",
        help="[default: mpi with hosts, an allocation or one node; else emulated]",
    ),
    click.option("--hosts", metavar="LIST", help="Hosts to run on, such as n[01-16]."),
    launcher_option,
    profile_option,
)

search_options = together(
    click.option(
        "--calls",
        type=FILE,
        multiple=True,
        help="From tuner record or a profiler. It decides collectives, layouts, sizes and thread "
        "level. Repeat it to merge files.",
    ),
    click.option("--coll", metavar="LIST", help="Such as allreduce,bcast,alltoall, or all."),
    click.option("--nodes", metavar="LIST", help="Node counts, such as 2:16 or 12,16."),
    click.option(
        "--ppn", metavar="LIST", help="Ranks per node. [default: 1, or the profile's GPUs]"
    ),
    click.option(
        "--sizes",
        metavar="LIST",
        help="Bytes in one rank's block; a range steps by factors of 4. "
        "[default: 8:1M, while a rank's buffer is at most 1M]",
    ),
    machine_options,
    click.option(
        "--budget",
        metavar="TIME",
        help="For the whole command. [default: 43s, and 26s a further collective or layout]",
    ),
    seed_option,
    sampler_option,
    click.option(
        "--thread-level",
        metavar="LEVEL",
        help="The application's: single, funneled, serialized or multiple. [default: single]",
    ),
    click.option("--base", type=FILE, help="A tuning file to improve on, in place of the default."),
    click.option("--no-pin", is_flag=True, help="Never pin a topology tree for all sizes."),
    click.option(
        "--assume-commutative",
        is_flag=True,
        help="Allow reductions that are safe only with built-in operations.",
    ),
    click.option(
        "--assume-no-spawn",
        is_flag=True,
        help="Allow pins that are safe only if no program spawns ranks or connects to others.",
    ),
    click.option(
        "--assume-contiguous",
        is_flag=True,
        help="Allow faster allgathers, which are safe only with contiguous datatypes.",
    ),
    click.option(
        "--assume-same-datatype",
        is_flag=True,
        help="Allow Open MPI's segmented bcasts, which are safe only if all ranks pass one type.",
    ),
    click.option(
        "--selector", is_flag=True, help="Preload our own algorithms, and trees per size."
    ),
    out_option,
)
