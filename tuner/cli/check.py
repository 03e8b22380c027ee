import sys
from dataclasses import asdict
from pathlib import Path

import click

from tuner.cli.options import mpich_option
from tuner.cli.output import json_option, print_json, say

MAX_PRINTED = 100


@click.command("check", short_help="Find the traps in a tuning file.")
@click.argument("file", type=click.Path(path_type=Path))
@mpich_option
@json_option
def command(file: Path, mpich: str | None, as_json: bool) -> None:
    """Find the traps in a tuning file of MPICH, or a rules file of Open MPI.

    The exit status is 1 if something aborts, gives wrong results or is silently ignored.

    \b
    Examples:
      tuner check tuner-out/tuning.json
      tuner check site.json --mpich 4.3 --json
    """
    from algorithms.mpich.terms import format_version
    from tuner.libraries.mpich.tuning_files import IntendedMpich
    from tuning_json.findings import gravest
    from tuning_json.openmpi.lint import lint
    from tuning_json.users_file import UsersFile

    given = UsersFile.read(file)
    heading: dict[str, object]
    if given.component:
        findings, heading = lint(given.saved, given.component), {"layer": given.component}
        kind = f"Open MPI's {given.component}"
    else:
        target = IntendedMpich.find(mpich)
        version, (layer, findings) = target.version, target.findings_in(given)
        heading = {"layer": layer, "mpich": format_version(version)}
        kind = f"{layer} layer, MPICH {format_version(version)}"
    errors = sum(finding.is_error for finding in findings)
    counts = {"errors": errors, "warnings": len(findings) - errors}
    if as_json:
        print_json(heading | counts | {"findings": [asdict(finding) for finding in findings]})
    else:
        for finding in gravest(findings, MAX_PRINTED):
            say(f"{finding.severity}: line {finding.line}: {finding.problem}", "    ")
            place = " > ".join(finding.path) or "the whole file"
            for part in (f"at: {place}", f"effect: {finding.consequence}", f"fix: {finding.fix}"):
                say(f"  {part}", "    ")
            click.echo()
        if len(findings) > MAX_PRINTED:
            click.echo(f"These are the {MAX_PRINTED} gravest findings; --json lists all.")
        tally = ", ".join(f"{n} {word[:-1] if n == 1 else word}" for word, n in counts.items())
        say(f"{file}: {tally} ({kind})")
    sys.exit(1 if errors else 0)
