"""The shell lines that put an export into effect."""

from collections.abc import Collection
from pathlib import Path

from algorithms.mpich.cvars import PREFIX, cvars_beside_files, forcing_cvars
from benchmarks.preload.loader import preload_entries
from benchmarks.preload.selector import TABLE_VARIABLE, required_cvars
from tuner.job_settings import JobSettings
from tuner.plan import Plan
from tuner.storage.records import Setup
from tuning_json.mpich.builtin import Layer

LAYER_FILES = {Layer.MPIR: "tuning.json", Layer.CH4: "ch4.json", Layer.POSIX: "posix.json"}
UNPINNED = "unpinned-"  # before a layer file's name: its twin for jobs with no coordinates
COORDINATES = "coordinates.txt"
SELECTOR_TABLE = "selector.txt"
SELECTOR_LIBRARY = "libmpi-tuner-selector.so"


def settings_of(
    plan: Plan, folder: Path, names: Collection[str], coordinates: Path | None
) -> JobSettings:
    """For these layer files. With no coordinates, topology trees are left out."""
    prefix = UNPINNED if plan.pins and not coordinates else ""
    cvars: dict[str, object] = {
        layer.cvar: folder / (prefix + name)
        for layer, name in LAYER_FILES.items()
        if prefix + name in names
    }
    cvars |= cvars_beside_files(rule.candidate for rule in plan.rules)
    if coordinates and (plan.pins or plan.selector_rules):
        cvars["COORDINATES_FILE"] = coordinates
        cvars |= required_cvars(plan.selector_rules)
        for pin in plan.pins:
            cvars |= forcing_cvars(pin.candidate)
    variables = {PREFIX + name: str(value) for name, value in cvars.items()}
    if not (coordinates and plan.selector_rules):
        return JobSettings(variables)
    return JobSettings(
        variables | {TABLE_VARIABLE: str(folder / SELECTOR_TABLE)},
        preload_entries(folder / SELECTOR_LIBRARY, "use a folder without a colon"),
    )


def format_script(
    setup: Setup, release: str, plan: Plan, folder: Path, names: Collection[str]
) -> str:
    shapes = ", ".join(map(str, setup.shapes))
    header = (
        f"# mpi-tuner: MPICH {release}, {shapes} (nodes x ranks per node), "
        f"from {setup.source} times.\n"
    )
    if plan.pins or plan.selector_rules:
        header += (
            "# The coordinates fit the tuned placement alone. For any other job, use instead:\n"
            '#   eval "$(tuner env THIS_FOLDER)"\n'
        )
    return header + settings_of(plan, folder, names, folder / COORDINATES).shell_lines()
