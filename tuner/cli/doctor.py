import sys
from pathlib import Path

import click

from tuner.cli.options import DEFAULT_FOLDER, launcher_option
from tuner.cli.output import json_option, print_json, say

_INDENT = " " * 9


@click.command("doctor", short_help="Check the library, the launcher and the cluster.")
@click.option(
    "--profile", type=Path, metavar="FILE", help="Read the cluster's profile from this file."
)
@click.option(
    "--out",
    type=Path,
    default=DEFAULT_FOLDER,
    metavar="DIR",
    help="Check that a run can use this folder.",
)
@click.option(
    "--hosts", metavar="LIST", help="Use these hosts, such as n[01-16]. [default: the allocation's]"
)
@launcher_option
@json_option
def command(
    profile: Path | None, out: Path, hosts: str | None, launcher: str | None, as_json: bool
) -> None:
    """Check the library, the launcher and the cluster before a search.

    Each problem comes with its fix, and makes the exit status 1. In a Slurm or PBS job, or with
    --hosts, the nodes are checked too.

    \b
    Examples:
      tuner doctor
      salloc -N2 tuner doctor --profile cluster.toml
      tuner doctor --hosts 'n[01-16]'
    """
    from benchmarks.launch.profile import load_profile
    from tuner.cluster.doctor import examine
    from tuner.request import parse_hosts

    checks = []
    for check in examine(load_profile(profile), out, parse_hosts(hosts), launcher):
        checks.append(check)
        if not as_json:
            first, *details = f"{check.name}: {check.finding}".splitlines()
            say(check.status.ljust(len(_INDENT)) + first, _INDENT)
            for line in [*details, *([f"fix: {check.fix}"] if check.fix else [])]:
                say(_INDENT + line, _INDENT + "  ")
    healthy = all(check.status != "problem" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": checks})
    sys.exit(0 if healthy else 1)
