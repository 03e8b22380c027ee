"""The preloaded library that hides an export from the processes that it does not fit."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.mpich import InstalledMpich
from benchmarks.preload.compiler import shared_library
from topology.placement import Shape

GUARD_LIBRARY = "libmpi-tuner-guard.so"
BEFORE = "MPI_TUNER_BEFORE_"  # before a variable's name: the value that the export replaced
ANY_LAYOUT = "MPI_TUNER_PIN_ANY_LAYOUT"  # set by the launches that find out where a pin gains
# For the tuner's own launches: whatever export their shell has loaded, nothing is to be hidden.
HIDING_NOTHING = {ANY_LAYOUT: "1", "MPI_TUNER_MAKER": ""}


def build_guard() -> Path:
    """Build the guard. It names no version of libc, so it also loads in older containers."""
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    return shared_library(sources, flags=["-nostdlib", "-fvisibility=hidden", "-Wl,-z,lazy"])


def guard_variables(
    library: InstalledMpich,
    unpinned: Mapping[str, str],
    pinned: Mapping[str, str],
    layouts: Iterable[Shape],
) -> dict[str, str]:
    """Return the variables that tell the guard which settings are ours, and where pins apply."""
    is_vendors = library.series or library.added_leaves
    release = library.release if is_vendors else "{}.{}".format(*library.version)
    return {
        "MPI_TUNER_MAKER": re.findall(r"\w+", library.name)[0],
        "MPI_TUNER_RELEASE": release,
        "MPI_TUNER_PIN_LAYOUTS": ",".join(f"{each.nodes}x{each.ppn}" for each in layouts),
        **{f"MPI_TUNER_UNPINNED_{name}": value for name, value in unpinned.items()},
        **{f"MPI_TUNER_PINNED_{n}": v for n, v in pinned.items() if v != unpinned.get(n)},
    }
