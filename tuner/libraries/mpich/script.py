"""The shell lines that put an export into effect."""

from collections.abc import Collection
from pathlib import Path

from algorithms.mpich.cvars import PREFIX, cvars_beside_files, forcing_cvars
from benchmarks.preload.selector import required_cvars
from tuner.job_settings import JobSettings
from tuner.mpi.selector_export import with_selector
from tuner.plan import Plan
from tuning_json.mpich.builtin import Layer

LAYER_FILES = {Layer.MPIR: "tuning.json", Layer.CH4: "ch4.json", Layer.POSIX: "posix.json"}
UNPINNED = "unpinned-"  # before a layer file's name: its twin for jobs with no coordinates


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
    return with_selector(JobSettings(variables), plan, folder, coordinates)
