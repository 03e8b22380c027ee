from pathlib import Path
from typing import Any

import click

from tuner.cli.options import FILE, PPN, launcher_option, profile_option
from tuner.cli.output import json_option, note

_file_argument = click.argument("file", type=FILE)
_output_option = click.option(
    "-o", "--output", type=FILE, help="Write to this file instead of standard output."
)


@click.group("topology")
def command() -> None:
    """Show, convert or measure a cluster's groups, switches and nodes.

    FILE is a TOML topology, Slurm's topology.conf or topology.yaml, an MPICH coordinates file, or
    the output of `scontrol show topology` or `kubectl get nodes -o json`.

    \b
    Examples:
      tuner topology show /etc/slurm/topology.conf
      salloc -N16 tuner topology probe -o cluster.toml
    """


@command.command("show")
@_file_argument
@json_option
def show_command(file: Path, as_json: bool) -> None:
    """Show a topology as MPICH will see it.

    \b
    Examples:
      tuner topology show cluster.toml
      scontrol show topology | tuner topology show /dev/stdin --json
    """
    from topology.sources import load_topology
    from tuner.cli.topology_view import show_topology

    show_topology(load_topology(file), as_json)


@command.command("import")
@_file_argument
@_output_option
def import_command(file: Path, output: Path | None) -> None:
    """Convert a topology of any format to a TOML topology.

    \b
    Examples:
      tuner topology import /etc/slurm/topology.conf -o cluster.toml
      kubectl get nodes -o json | tuner topology import /dev/stdin
    """
    from topology.sources import load_topology
    from tuner.cli.topology_view import write_topology

    topology = load_topology(file)
    write_topology(topology, output)
    if not topology.network:
        note("It gives no latencies: add a [network] table, or run tuner topology probe.")


@command.command("probe")
@click.option(
    "--hosts", metavar="LIST", help="Use these hosts, such as n[01-16]. [default: the allocation's]"
)
@launcher_option
@profile_option
@click.option(
    "--topology",
    type=FILE,
    help="Read the groups, switches and nodes from this file. [default: Slurm's, or inferred]",
)
@click.option("--infer", is_flag=True, help="Infer the switches even where Slurm knows them.")
@click.option(
    "--ppn",
    type=PPN,
    default=1,
    metavar="N",
    help="Put N ranks on each node. With 2 or more, times within a node are measured too. "
    "[default: 1]",
)
@_output_option
def probe_command(infer: bool, ppn: int, output: Path | None, **machine_options: Any) -> None:
    """Measure the network, and write it as a TOML topology.

    \b
    Examples:
      salloc -N16 tuner topology probe -o cluster.toml
      tuner topology probe --hosts 'n[01-16]' --infer
    """
    from tuner.cli.topology_view import write_topology
    from tuner.cluster.topology_probe import probe_topology
    from tuner.request import parse_machine

    write_topology(probe_topology(parse_machine("mpi", **machine_options), ppn, infer), output)
