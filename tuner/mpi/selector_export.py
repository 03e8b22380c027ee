"""The selector's part of an export, and the script that puts any MPI library's into effect."""

from functools import lru_cache, partial
from pathlib import Path

from benchmarks.installation import InstalledMpi
from benchmarks.preload.loader import preload_entries
from benchmarks.preload.selector import COORDINATES_VARIABLE, TABLE_VARIABLE, build_selector
from topology.coordinates import format_coordinates
from tuner.job_settings import JobSettings
from tuner.library import ENV_SCRIPT, Export
from tuner.plan import Plan
from tuner.storage.records import Setup

COORDINATES = "coordinates.txt"
SELECTOR_TABLE = "selector.txt"
SELECTOR_LIBRARY = "libmpi-tuner-selector.so"
SELECTOR_NAMES = (COORDINATES, SELECTOR_TABLE, SELECTOR_LIBRARY)
_coordinates = lru_cache(maxsize=1)(format_coordinates)  # a command makes several exports


def selector_export(
    setup: Setup, installed: InstalledMpi, plan: Plan, table: str, shell_lines: str
) -> Export:
    """Return an env.sh with these lines, and those of `SELECTOR_NAMES` that the plan needs."""
    shapes = ", ".join(map(str, setup.shapes))
    header = (
        f"# mpi-tuner: {installed}, {shapes} (nodes x ranks per node), from {setup.source} times.\n"
    )
    texts, binaries = {}, {}
    if plan.in_selector:
        texts[SELECTOR_TABLE] = table
        binaries[SELECTOR_LIBRARY] = partial(build_selector, installed)
    if plan.pins or plan.in_selector:
        largest = max(setup.shapes, key=lambda shape: shape.ranks)
        texts[COORDINATES] = _coordinates(setup.placement(largest), spare=bool(plan.pins))
        header += (
            "# The coordinates fit the tuned placement alone. For any other job, use instead:\n"
            '#   eval "$(tuner env THIS_FOLDER)"\n'
        )
    script = {ENV_SCRIPT: header + shell_lines}
    return Export(texts | script, binaries, needs_more_than_the_tuning_file=bool(texts))


def with_selector(
    settings: JobSettings, plan: Plan, folder: Path, coordinates: Path | None
) -> JobSettings:
    """Add the variables that load the selector, if the plan needs it and has coordinates."""
    if not (coordinates and plan.in_selector):
        return settings
    files = {COORDINATES_VARIABLE: str(coordinates), TABLE_VARIABLE: str(folder / SELECTOR_TABLE)}
    return JobSettings(
        {**settings.variables, **files},
        preload_entries(folder / SELECTOR_LIBRARY, "use a folder without a colon"),
    ).forwarded()
