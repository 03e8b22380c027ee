"""The environment that a bash script, or a profile, leaves for a launch."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from benchmarks.launch.profile import Profile
from topology.errors import TunerError

_SOURCE_TIMEOUT_S = 120


def profile_environment(profile: Profile, inherited: Mapping[str, str]) -> dict[str, str]:
    """The environment after the profile's script has been sourced and its variables set."""
    script = profile.shell.source
    return {**(source_script(script, inherited) if script else inherited), **profile.environment}


def source_script(script: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """The environment after bash has sourced the script."""
    sourcing = f"source {shlex.quote(str(script.absolute()))} >&2 && /usr/bin/env -0"
    try:
        shell = subprocess.run(
            ["/bin/bash", "-c", sourcing],
            env=inherited,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=_SOURCE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise TunerError(f"sourcing {script} hung", "try it in bash") from error
    if shell.returncode or not shell.stdout:
        said = shell.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = said or f"it ended with status {shell.returncode}"
        raise TunerError(f"sourcing {script} failed ({cause})", "try it in bash")
    entries = (entry.partition("=") for entry in os.fsdecode(shell.stdout).split("\0")[:-1])
    return {name: value for name, _, value in entries}
