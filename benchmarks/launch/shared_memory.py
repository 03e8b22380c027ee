"""The shared-memory segments that MPICH 5 names in /dev/shm, and removes only in MPI_Finalize.

A segment is known to be ours because one of our processes maps it, never by its name alone.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Segment = tuple[Path, int]  # with its inode, since the name may pass to another job

_MAPPING = re.compile(r" (\d+) +(/dev/shm/mpich_\w+)$", re.MULTILINE)


def descendants(pid: int) -> list[int]:
    children = []
    with suppress(OSError):  # the process has ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            children += [int(child) for child in _read_while_alive(thread / "children").split()]
    return [process for child in children for process in (child, *descendants(child))]


def segments_under(pid: int) -> set[Segment]:
    """Find the named segments that a process and its descendants map."""
    listings = (_read_while_alive(Path(f"/proc/{each}/maps")) for each in (pid, *descendants(pid)))
    return {(Path(name), int(inode)) for maps in listings for inode, name in _MAPPING.findall(maps)}


def remove_segments(segments: Iterable[Segment]) -> None:
    for path, inode in segments:
        with suppress(FileNotFoundError):
            if path.stat().st_ino == inode:
                path.unlink()


def unname_own_segments() -> None:
    """Unlink this rank's segments, once its node has attached. They go with the last rank."""
    remove_segments(segments_under(os.getpid()))


def _read_while_alive(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # also a process that changed its user, such as ssh's helper
        return ""
