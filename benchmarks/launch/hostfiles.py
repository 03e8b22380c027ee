"""Host lists as files, since one argument holds only a few thousand names."""

import atexit
import hashlib
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from topology.files import write_whole

MAX_ARGUMENT_BYTES = 128 << 10  # Linux's, with the final zero


def hostfile(hosts: Sequence[str]) -> Path:
    """A host on each line. The same hosts get the same file, which lasts as long as we run."""
    text = "".join(f"{host}\n" for host in hosts)
    path = Path(_folder().name, hashlib.sha256(text.encode()).hexdigest()[:16])
    if not path.exists():
        write_whole(path, text)
    return path


@cache
def _folder() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory(prefix="mpi-tuner-hosts-")
    atexit.register(folder.cleanup)
    return folder
