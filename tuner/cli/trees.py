from collections.abc import Callable
from pathlib import Path

import click

from algorithms.mpich.terms import TREE_TYPES, WAVE, WAVE_DEFAULTS
from topology.errors import TunerError
from tuner.cli.options import DEFAULT_FOLDER, typed_options
from tuner.cli.output import json_option, note, warn

_Function = Callable[..., None]
_PATH = click.Path(path_type=Path)
_POSITIVE = click.IntRange(min=1)
_LATENCIES = [name.removeprefix("topo_") for name in WAVE_DEFAULTS]
_KEY_FLAGS = ["tree_type", "k", "root", "reorder", *_LATENCIES]
_PLACEMENT_FLAGS = ["topology_file", "coords", "nodes", "ppn", "leaders"]


@click.group("trees")
def command() -> None:
    """List and draw the trees that MPICH sends along.

    \b
    Examples:
      tuner trees list tuner-out
      tuner trees show --type topology_wave --topology cluster.toml --nodes 16
    """


@command.command("list")
@click.argument("folder", metavar="[DIR]", type=_PATH, default=DEFAULT_FOLDER)
@json_option
def list_command(folder: Path, as_json: bool) -> None:
    """List a run's cached trees and the rules that use them.

    \b
    Examples:
      tuner trees list
      tuner trees list my-run --json
    """
    from tuner.cli.tree_view import list_trees

    list_trees(folder, as_json)


def _latency_option(flag: str, meaning: str) -> Callable[[_Function], _Function]:
    default = WAVE_DEFAULTS["topo_" + flag.removeprefix("--").replace("-", "_")]
    text = f"Set a wave tree's {meaning}. [default: {default}]"
    return click.option(flag, type=int, metavar="N", default=default, help=text)


@command.command("show")
@click.argument("tree_id", metavar="[ID]", required=False)
@click.option(
    "--run",
    type=_PATH,
    default=DEFAULT_FOLDER,
    help="Look for ID in this run's folder. [default: tuner-out]",
)
@click.option(
    "--type", "tree_type", help=f"Build a tree of one of these types: {', '.join(TREE_TYPES)}."
)
@click.option(
    "--k", type=int, metavar="N", default=2, help="Set the branching factor. [default: 2]"
)
@click.option("--root", type=int, metavar="N", default=0, help="Set the root's rank. [default: 0]")
@_latency_option("--overhead", "cost of a send")
@_latency_option("--diff-groups", "latency between groups")
@_latency_option("--diff-switches", "latency between switches")
@_latency_option("--same-switches", "latency within a switch")
@click.option(
    "--reorder/--no-reorder",
    default=True,
    help="Put larger switches and groups first. [default: on]",
)
@click.option(
    "--topology", "topology_file", type=_PATH, help="Place the ranks by this topology file."
)
@click.option("--coords", type=_PATH, help="Place the ranks by this MPICH coordinates file.")
@click.option(
    "--nodes", type=_POSITIVE, metavar="N", help="Use the file's first N nodes. [default: all]"
)
@click.option(
    "--ppn", type=_POSITIVE, metavar="N", default=1, help="Put N ranks on each node. [default: 1]"
)
@click.option("--leaders", is_flag=True, help="Draw the tree among the nodes' first ranks.")
@click.option("--dumps", type=_PATH, help="Read this folder of MPICH's colltree<rank>.json files.")
@click.option(
    "--fold/--no-fold", default=None, help="Draw switches, not ranks. [default: above 64 ranks]"
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "dot", "svg"], case_sensitive=False),
    default="text",
    help="Print the tree in this format. [default: text]",
)
@json_option
def show_command(
    tree_id: str | None,
    run: Path,
    tree_type: str | None,
    k: int,
    root: int,
    reorder: bool,
    topology_file: Path | None,
    coords: Path | None,
    nodes: int | None,
    ppn: int,
    leaders: bool,
    dumps: Path | None,
    fold: bool | None,
    form: str,
    as_json: bool,
    **latencies: int,
) -> None:
    """Draw a tree: a run's by its ID, or the one MPICH builds for --type.

    With --dumps, compare it with what MPIR_CVAR_COLL_TREE_DUMP=1 wrote, and exit 1 if they
    differ. With --dumps alone, draw the dumped tree.

    \b
    Examples:
      tuner trees show --type topology_wave --topology cluster.toml --nodes 16
      tuner trees show --type topology_aware --k 4 --coords coords --dumps .
      tuner trees show 3fa91c02 --run my-run --format svg > tree.svg
    """
    from algorithms.trees import TreeKey, WaveLatencies
    from topology.sources import load_topology
    from tuner.cli import tree_view as showing
    from tuner.trees import placing
    from tuner.trees.dumps import read_dumps

    if as_json and _given("form") and form != "json":
        raise TunerError(f"--json and --format {form} disagree; give one of them")
    dumped = read_dumps(dumps) if dumps else None
    if tree_id:
        if extra := _given(*_KEY_FLAGS, *_PLACEMENT_FLAGS):
            raise TunerError(f"a cached tree has its own settings; leave out {extra} or the ID")
        subject = showing.cached_subject(run, tree_id)
    else:
        key = None
        if tree_type:
            key = TreeKey(tree_type.lower(), root, k, WaveLatencies(**latencies), reorder)
        if not (source := key or dumped) or _given("run"):
            raise TunerError("give --type, --dumps, or an ID from 'tuner trees list' with --run")
        if not key and (extra := _given(*_KEY_FLAGS)):
            raise TunerError(f"add --type, or leave out {extra}")
        if key and not key.latencies and (extra := _given(*_LATENCIES)):
            warn(f"only {WAVE} uses {extra}")
        if dumped and not nodes:
            nodes = dumped.ranks if leaders else max(1, dumped.ranks // ppn)
        if topology_file and coords:
            raise TunerError("--topology and --coords both place the ranks; give one of them")
        if coords:
            topology = placing.load_coordinates(coords, ppn)
        elif topology_file:
            topology = load_topology(topology_file)
        else:
            topology = placing.example_topology(nodes)
        placement = placing.first_nodes(topology, nodes, ppn)
        subject = showing.placed_subject(source, placement, topology.network, leaders)
        for text in topology.notes:
            note(text)
    if not showing.show(subject, dumped, "json" if as_json else form, fold):
        raise SystemExit(1)


def _given(*names: str) -> str:
    """Return the flags of those named options that the user typed, joined by commas."""
    return ", ".join(option.opts[0] for option in typed_options() if option.name in names)
