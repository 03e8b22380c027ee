"""Stand-ins for programs that need hardware or services which the tests do not have."""

import os
import sys
from pathlib import Path


def path_with_standins(folder, **standins):
    """Return a PATH on which each program (with _ for -) is the named stand-in."""
    for program, standin in standins.items():
        (folder / program.replace("_", "-")).symlink_to(Path(__file__).with_name(standin))
    return f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
