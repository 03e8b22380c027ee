"""The selector's part of an export, and the script that puts any MPI library's into effect."""

from functools import partial
from pathlib import Path

from benchmarks.installation import InstalledMpi
from benchmarks.preload.loader import preload_entries
from benchmarks.preload.selector import COORDINATES_VARIABLE, TABLE_VARIABLE, build_selector
from topology.coordinates import format_coordinates
from tuner.job_settings import JobSettings
from tuner.library import Export
from tuner.plan import Plan
from tuner.storage.records import Setup

COORDINATES = "coordinates.txt"
SELECTOR_TABLE = "selector.txt"
SELECTOR_LIBRARY = "libmpi-tuner-selector.so"
SELECTOR_NAMES = (COORDINATES, SELECTOR_TABLE, SELECTOR_LIBRARY)


def selector_export(setup: Setup, installed: InstalledMpi, plan: Plan, table: str) -> Export:
    """Those of `SELECTOR_NAMES` that the plan needs. A pin needs the coordinates too."""
    texts, binaries = {}, {}
    if plan.in_selector:
        texts[SELECTOR_TABLE] = table
        binaries[SELECTOR_LIBRARY] = partial(build_selector, installed)
    if plan.pins or plan.in_selector:
        largest = max(setup.shapes, key=lambda shape: shape.ranks)
        texts[COORDINATES] = format_coordinates(setup.placement(largest), spare=bool(plan.pins))
    return Export(texts, binaries, needs_more_than_the_tuning_file=bool(texts))


def with_selector(
    settings: JobSettings, plan: Plan, folder: Path, coordinates: Path | None
) -> JobSettings:
    """With no coordinates, the selector is left out."""
    if not (coordinates and plan.in_selector):
        return settings
    files = {COORDINATES_VARIABLE: str(coordinates), TABLE_VARIABLE: str(folder / SELECTOR_TABLE)}
    return JobSettings(
        {**settings.variables, **files},
        preload_entries(folder / SELECTOR_LIBRARY, "use a folder without a colon"),
    ).forwarded()


def format_script(setup: Setup, installed: InstalledMpi, plan: Plan, settings: JobSettings) -> str:
    """`settings` are those for the export's own `COORDINATES`."""
    shapes = ", ".join(map(str, setup.shapes))
    header = (
        f"# mpi-tuner: {installed}, {shapes} (nodes x ranks per node), from {setup.source} times.\n"
    )
    if plan.pins or plan.in_selector:
        header += (
            "# The coordinates fit the tuned placement alone. For any other job, use instead:\n"
            '#   eval "$(tuner env THIS_FOLDER)"\n'
        )
    return header + settings.shell_lines()
