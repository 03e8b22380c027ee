"""Loading an MPI library whose soname is not the one that mpi4py was linked against."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from benchmarks.preload.compiler import cache_folder
from topology.errors import TunerError


def link_as(library: Path, soname: str) -> None:
    """Only `loadable` environments see the link, so users' programs are not affected."""
    link = _links_to(library) / soname
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(library)
    except OSError as error:
        next_step = "set XDG_CACHE_HOME to a writable folder"
        raise TunerError(f"cannot write {link}: {error.strerror}", next_step) from error


def loadable(library: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment in which mpi4py finds this library, by any link that it needs."""
    if not (folder := _links_to(library)).exists():
        return dict(environment)
    search_path = ":".join(filter(None, [str(folder), environment.get("LD_LIBRARY_PATH")]))
    return {**environment, "LD_LIBRARY_PATH": search_path}


def _links_to(library: Path) -> Path:
    return cache_folder() / f"links-{hashlib.sha256(bytes(library)).hexdigest()[:16]}"
