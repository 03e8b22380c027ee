"""The preloaded library that chooses a topology tree or an algorithm of its own for each call."""

import re
import shutil
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from algorithms.candidate import Candidate, Delivery, Value
from algorithms.compositions import is_composition, is_selectors
from algorithms.hierarchical.entries import Scheme, scheme_of
from algorithms.mpich.catalog import needs_coordinates
from algorithms.mpich.cvars import PREFIX, startup_cvars, switchable_cvars
from algorithms.mpich.faults import as_preloaded, faults_of, fewest_preloaded_nodes
from benchmarks.installation import Forcing, InstalledMpi
from benchmarks.mpich import InstalledMpich
from benchmarks.preload.intercept import intercepting_library
from benchmarks.preload.loader import preload_entries, put_first
from benchmarks.worker import OWN_ALGORITHM
from topology.errors import TunerError
from topology.files import write_whole
from tuning_json.table import Rule

TABLE_VARIABLE = "MPI_TUNER_SELECTOR_TABLE"
AT_ONCE_VARIABLE = "MPI_TUNER_SELECTOR_AT_ONCE"  # no communicator has to earn its set-up first
COORDINATES_VARIABLE = f"{PREFIX}COORDINATES_FILE"  # the selector reads it on any library
TRIALS = "trials"  # as the table: a launch that `ready_for_trials` is to prepare
_HERE = Path(__file__).parent


def build_selector(library: InstalledMpi, more_flags: Sequence[str] = ()) -> Path:
    """Build the library to preload. It links to no MPI, so it can be copied anywhere."""
    texts = {
        "TUNED_MAKER": re.findall(r"\w+", library.name)[0],
        "TUNED_RELEASE": library.release,
        "TABLE_VARIABLE": TABLE_VARIABLE,
        "AT_ONCE_VARIABLE": AT_ONCE_VARIABLE,
    }
    flags = [f'-D{name}="{text}"' for name, text in texts.items()]
    main, mpicc = _HERE / "selector.c", library.program("mpicc")
    return intercepting_library(main, mpicc, [*flags, *more_flags], [_HERE.parent / "algorithms"])


def required_cvars(rules: Sequence[Rule]) -> dict[str, Value]:
    """Return the CVARs that the environment must set for these rules, without their prefix."""
    required: dict[str, Value] = {}
    for rule in rules:
        for name, value in startup_cvars(rule.candidate).items():
            if required.setdefault(name, value) != value:
                raise TunerError(
                    f"the selector's rules need {PREFIX}{name} to be both {required[name]} and "
                    f"{value}, but MPICH reads it once; keep the rules of one of them"
                )
    return required


def format_own_table(rules: Sequence[Rule], library: InstalledMpi) -> str:
    """Format a table of our own algorithms, for any library. files.c reads it."""
    return _sealed([*_heading(library), *map(_format_own_rule, rules)])


def format_table(rules: Sequence[Rule], library: InstalledMpich) -> str:
    """Format a table for MPICH. One with only MPICH's algorithms has the first version's form."""
    heading = _heading(library)
    if not any(is_selectors(rule.candidate) for rule in rules):
        has_trees = any(needs_coordinates(rule.candidate) for rule in rules)
        heading = ["mpi-tuner-selector 1", f"mpich {library.release}", f"coordinates {has_trees:d}"]
    lines = [
        *heading,
        *(f"start-up {PREFIX}{name} {value}" for name, value in required_cvars(rules).items()),
        *(_format_rule(rule, library) for rule in rules if not rule.candidate.is_default),
    ]
    return _sealed(lines)


def forcing_own(candidate: Candidate) -> Forcing:
    """Say how to make a launch run one of our algorithms or a composition, on any library."""
    choice = {OWN_ALGORITHM: _as_c_takes_it(candidate)}
    return Forcing({TABLE_VARIABLE: TRIALS}, choice, warm_up_key=OWN_ALGORITHM)


def ready_for_trials(
    library: InstalledMpi, folder: Path, environment: Mapping[str, str]
) -> dict[str, str]:
    """Write a selector that lets the worker choose to `folder`, and return its environment."""
    table, built = folder / "trials.txt", build_selector(library)
    write_whole(table, _sealed([*_heading(library), "trials"]))
    entries = preload_entries(Path(shutil.copy(built, folder)), "use a folder without a colon")
    return {**environment, **put_first(entries, environment), TABLE_VARIABLE: str(table)}


def _as_c_takes_it(candidate: Candidate) -> tuple[str, str, int, int]:
    """Return the name, modes, radix and chunk size."""
    if is_composition(candidate):
        return *Scheme(candidate.algorithm), 0
    return *scheme_of(candidate), candidate.number("chunk_size")


def _heading(library: InstalledMpi) -> list[str]:
    return ["mpi-tuner-selector 2", f"release {library.release}", "coordinates 1"]


def _sealed(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    checksum = zlib.crc32("".join(f"{word} " for word in body.split()).encode())
    return f"{body}\nchecksum {checksum}\n"


def _format_range(rule: Rule, min_nodes: int) -> str:
    return (
        f"{rule.collective} nodes {min_nodes} {rule.max_nodes} ppn {rule.ppn} "
        f"bytes {rule.min_bytes} {rule.max_bytes}"
    )


def _format_own_rule(rule: Rule) -> str:
    name, modes, radix, chunk_bytes = _as_c_takes_it(rule.candidate)
    given = (f"{key} {value}" for key, value in (("modes", modes), ("radix", radix)) if value)
    return " ".join([name, _format_range(rule, rule.min_nodes), *given, f"chunk {chunk_bytes}"])


def _format_rule(rule: Rule, library: InstalledMpich) -> str:
    if is_selectors(rule.candidate):
        return _format_own_rule(rule)
    if faults := faults_of(rule.candidate, library.version, Delivery.PRELOAD):
        raise TunerError(
            f"under {rule.collective} with {rule.candidate}, {faults[0].effect}; search again"
        )
    writes = switchable_cvars(as_preloaded(rule.candidate))
    min_nodes = max(rule.min_nodes, fewest_preloaded_nodes(rule.candidate))
    heading = f"rule {_format_range(rule, min_nodes)} writes {len(writes)}"
    settings = (f"    {PREFIX}{name} {library.encode(name, v)}" for name, v in writes.items())
    return "\n".join([heading, *settings])
