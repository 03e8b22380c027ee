"""The selector's part of an export, and the script that puts any MPI library's into effect."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from algorithms.hierarchical.entries import flaws_in, is_hierarchical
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
    if plan.selector_rules:
        texts[SELECTOR_TABLE] = table
        binaries[SELECTOR_LIBRARY] = partial(build_selector, installed)
    if plan.pins or plan.selector_rules:
        largest = max(setup.shapes, key=lambda shape: shape.ranks)
        texts[COORDINATES] = format_coordinates(setup.placement(largest), spare=bool(plan.pins))
    return Export(texts, binaries, needs_more_than_the_tuning_file=bool(texts))


def with_selector(
    settings: JobSettings, plan: Plan, folder: Path, coordinates: Path | None
) -> JobSettings:
    """With no coordinates, the selector is left out."""
    if not (coordinates and plan.selector_rules):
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
    if plan.pins or plan.selector_rules:
        header += (
            "# The coordinates fit the tuned placement alone. For any other job, use instead:\n"
            '#   eval "$(tuner env THIS_FOLDER)"\n'
        )
    return header + settings.shell_lines()


def remarks_on_own_algorithms(plan: Plan, installed: InstalledMpi) -> Iterator[str]:
    if any(is_hierarchical(rule.candidate) for rule in plan.selector_rules):
        yield (
            "The selector's own algorithms (levels) also run on other communicators of a tuned "
            f"layout, and add floating-point numbers in another order than {installed.name} does."
        )


def damage_in_own_rules(plan: Plan) -> Iterator[str]:
    """For a library on which the selector runs nothing but its own algorithms."""
    if any(is_hierarchical(rule.candidate) for rule in plan.rules):
        yield "only the selector can run an algorithm of its own"
    for rule in plan.selector_rules:
        if not is_hierarchical(rule.candidate):
            yield f"the selector cannot run '{rule.candidate}' on this library"
        yield from flaws_in(rule.candidate)
