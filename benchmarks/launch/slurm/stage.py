"""`PREFIX COMMAND...` copies the files that a launch reads to every node, then becomes COMMAND."""

import hashlib
import os
import re
import sys
from pathlib import Path

from benchmarks.launch.commands import run_command

_FILE_VARIABLE = re.compile(r"MPIR_CVAR_\w+_FILE|NCCL_TUNER_CONFIG_FILE")


def main(prefix: str, *command: str) -> None:
    environment = dict(os.environ)
    for name, value in os.environ.items():
        # A site's own plugin stays where it is, since it may load files beside it.
        is_our_plugin = name == "NCCL_TUNER_PLUGIN" and value.endswith("mpi-tuner.so")
        if (is_our_plugin or _FILE_VARIABLE.fullmatch(name)) and Path(value).is_file():
            copy = f"{prefix}-{hashlib.sha256(Path(value).read_bytes()).hexdigest()[:16]}"
            if failure := run_command(["sbcast", "--force", "--", value, copy]).failure:
                sys.exit(f"cannot copy {value} to the nodes: {failure}")
            environment[name] = copy
    os.execvpe(command[0], command, environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
