"""Running the command line and real MPICH from tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LOOPBACK = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def missing(reason):
    """Skips on a developer's machine, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tuner(*words, env=None, cwd=None, timeout=300):
    return subprocess.run(
        [sys.executable, "-m", "tuner", *map(str, words)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=timeout,
    )
