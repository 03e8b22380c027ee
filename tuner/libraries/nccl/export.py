"""How NCCL and RCCL are made to read a tuner file."""

import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.nccl.plugin import SITE_PLUGIN_VARIABLE
from tuner.plan import Plan
from tuner.storage.records import Setup
from tuning_json.nccl import FILE_NAME, FILE_VARIABLE, PLUGIN_VARIABLE

PLUGIN_NAME = "libnccl-tuner-mpi-tuner.so"
FORCING_VARIABLES = ("NCCL_ALGO", "NCCL_PROTO", "RCCL_OVERRIDE_ALGO", "RCCL_OVERRIDE_PROTO")
_SURVEYED_PLUGIN = re.compile(rf"\b{PLUGIN_VARIABLE}=(.*?)(?= [NR]CCL_\w+=|$)")


def variables_to_read(folder: Path) -> dict[str, str]:
    return {PLUGIN_VARIABLE: str(folder / PLUGIN_NAME), FILE_VARIABLE: str(folder / FILE_NAME)}


def variables_of(
    setup: Setup, plan: Plan, folder: Path, inherited: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the variables that load an export: none if it has no rule.

    They pass on the site's own plugin: the one that a job inherits, or else the surveyed one.
    """
    if not plan.rules:
        return {}
    surveyed = _SURVEYED_PLUGIN.search(setup.environment.get("settings", ""))
    site = _site_plugin(inherited or {}) or (surveyed and surveyed[1])
    return variables_to_read(folder) | ({SITE_PLUGIN_VARIABLE: site} if site else {})


def without_export(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment as it was before a tuning file was loaded into it."""
    ours = (PLUGIN_VARIABLE, FILE_VARIABLE, SITE_PLUGIN_VARIABLE)
    kept = {name: value for name, value in environment.items() if name not in ours}
    site = _site_plugin(environment)
    return kept | ({PLUGIN_VARIABLE: site} if site else {})


def _site_plugin(environment: Mapping[str, str]) -> str | None:
    is_tuned = FILE_VARIABLE in environment
    return environment.get(SITE_PLUGIN_VARIABLE if is_tuned else PLUGIN_VARIABLE)
