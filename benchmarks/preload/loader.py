"""The loader's variables that preload a library, whatever its path holds."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from topology.errors import TunerError


def preload_entries(library: Path, next_step: str) -> dict[str, str]:
    """Return what to put first in each variable. Refuse a path with a colon, with `next_step`."""
    if ":" in str(library):
        raise TunerError(f"the loader cannot preload {library}; {next_step}")
    if " " in str(library):  # LD_PRELOAD is split at spaces, but the search path is not
        return {"LD_LIBRARY_PATH": str(library.parent), "LD_PRELOAD": library.name}
    return {"LD_PRELOAD": str(library)}


def forwarding_entries(names: Iterable[str]) -> dict[str, str]:
    """Return the list entry that makes Open MPI's mpirun give these variables to every node.

    `intercept/forwarding.c` reads it, so a library with that file must be preloaded.
    """
    return {"OMPI_MPI_TUNER_FORWARDED": ",".join(n for n in names if not n.startswith("OMPI_"))}


def put_first(entries: Mapping[str, str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Return each list variable with its entry ahead of the inherited ones."""
    return {
        name: ":".join(filter(None, [entry, inherited.get(name)]))
        for name, entry in entries.items()
    }


def preloading(library: Path, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return the variables that preload a library of the user's cache before inherited ones."""
    entries = preload_entries(library, "set XDG_CACHE_HOME to a folder without a colon")
    return put_first(entries, inherited)
