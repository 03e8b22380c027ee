"""The preloaded library that chooses topology trees per message size, and its table."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from algorithms.candidate import Delivery, Value
from algorithms.mpich.catalog import needs_coordinates
from algorithms.mpich.cvars import PREFIX, startup_cvars, switchable_cvars
from algorithms.mpich.faults import as_preloaded, faults_of, fewest_preloaded_nodes
from benchmarks.mpich.installation import InstalledMpich
from benchmarks.preload.intercept import intercepting_library
from topology.errors import TunerError
from tuning_json.table import Rule

TABLE_VARIABLE = "MPI_TUNER_SELECTOR_TABLE"
_TABLE_VERSION = 1
_HERE = Path(__file__).parent


def build_selector(library: InstalledMpich) -> Path:
    """The library to preload. It links to no MPI, so it can be copied anywhere."""
    flags = [f'-DTUNED_RELEASE="{library.release}"', f'-DTABLE_VARIABLE="{TABLE_VARIABLE}"']
    return intercepting_library(_HERE / "selector.c", library.program("mpicc"), flags)


def required_cvars(rules: Sequence[Rule]) -> dict[str, Value]:
    """What the environment must set for these rules, by name without the prefix."""
    required: dict[str, Value] = {}
    for rule in rules:
        for name, value in startup_cvars(rule.candidate).items():
            if required.setdefault(name, value) != value:
                raise TunerError(
                    f"the selector's rules need {PREFIX}{name} to be both {required[name]} and "
                    f"{value}, but MPICH reads it once; keep the rules of one of them"
                )
    return required


def format_table(rules: Sequence[Rule], library: InstalledMpich) -> str:
    """The text for the file that TABLE_VARIABLE names. files.c reads it."""
    lines = [
        f"mpi-tuner-selector {_TABLE_VERSION}",
        f"mpich {library.release}",
        f"coordinates {int(any(needs_coordinates(rule.candidate) for rule in rules))}",
        *(f"start-up {PREFIX}{name} {value}" for name, value in required_cvars(rules).items()),
        *(_format_rule(rule, library) for rule in rules if not rule.candidate.is_default),
    ]
    body = "\n".join(lines)
    checksum = zlib.crc32("".join(f"{word} " for word in body.split()).encode())
    return f"{body}\nchecksum {checksum}\n"


def _format_rule(rule: Rule, library: InstalledMpich) -> str:
    if faults := faults_of(rule.candidate, library.version, Delivery.PRELOAD):
        raise TunerError(
            f"under {rule.collective} with {rule.candidate}, {faults[0].effect}; search again"
        )
    writes = switchable_cvars(as_preloaded(rule.candidate))
    min_nodes = max(rule.min_nodes, fewest_preloaded_nodes(rule.candidate))
    heading = (
        f"rule {rule.collective} nodes {min_nodes} {rule.max_nodes} ppn {rule.ppn} "
        f"bytes {rule.min_bytes} {rule.max_bytes} writes {len(writes)}"
    )
    settings = (f"    {PREFIX}{name} {library.encode(name, v)}" for name, v in writes.items())
    return "\n".join([heading, *settings])
