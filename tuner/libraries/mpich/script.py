"""The variables and the shell lines that put an export into effect."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from shlex import quote
from textwrap import indent

from algorithms.mpich.cvars import PREFIX, cvars_beside_files, forcing_cvars
from benchmarks.mpich import InstalledMpich
from benchmarks.preload.guard import ANY_LAYOUT, BEFORE, GUARD_LIBRARY, build_guard, guard_variables
from benchmarks.preload.loader import preload_entries
from benchmarks.preload.selector import required_cvars
from topology.errors import TunerError
from topology.placement import Shape
from tuner.export.publish import LASTING_PATTERN
from tuner.job_settings import JobSettings
from tuner.messages import log
from tuner.mpi.selector_export import with_selector
from tuner.plan import Plan
from tuning_json.mpich.builtin import Layer

LAYER_FILES = {Layer.MPIR: "tuning.json", Layer.CH4: "ch4.json", Layer.POSIX: "posix.json"}
UNPINNED = "unpinned-"  # before a layer file's name: its twin for jobs that get no pin
_FILE_VARIABLES = [PREFIX + layer.cvar for layer in Layer]


@cache
def guard_if_it_builds() -> Path | None:
    """Return the guard, without which an export still works on the library that was tuned."""
    try:
        return build_guard()
    except TunerError as error:
        log.warning(f"the export has no guard, and so env.sh sets no pin: {error}")
        return None


@dataclass(frozen=True)
class Settings:
    """The settings for a folder's export, whose files have these names."""

    installed: InstalledMpich
    plan: Plan
    folder: Path
    names: Collection[str]

    def for_job(self, coordinates: Path | None, pin_layouts: Sequence[Shape] = ()) -> JobSettings:
        """Return them with the pins if any layout may have those, and the guard if there is one."""
        plain = self._plain(coordinates, is_pinned=bool(pin_layouts))
        if not (self.folder / GUARD_LIBRARY).exists() or not self._can_preload:
            return plain
        guard = self._guard(coordinates, pin_layouts, plain)
        before = {
            BEFORE + name: _sites_own(os.environ.get(name, ""))
            for name in _FILE_VARIABLES
            if name in plain.variables
        }
        prepended = {
            name: ":".join(dict.fromkeys(filter(None, [entry, plain.prepended.get(name)])))
            for name, entry in guard.prepended.items()
        }
        return JobSettings({**plain.variables, **guard.variables, **before}, prepended)

    def script(self, coordinates: Path, pin_layouts: Sequence[Shape]) -> str:
        """Return the same as shell lines. They know no job, so only the guard can allow a pin."""
        unpinned, pinned = (self._plain(coordinates, is_pinned) for is_pinned in (False, True))
        pins = {n: v for n, v in pinned.variables.items() if v != unpinned.variables.get(n)}
        # A site's own file is kept for the guard to give back, but not that of another export.
        text = "".join(
            f'export {BEFORE}{name}="${{{name}:+${{{name}##*/{LASTING_PATTERN}/*}}}}"\n'
            for name in _FILE_VARIABLES
            if name in pinned.variables or name in unpinned.variables
        )
        text += unpinned.shell_lines()
        may_pin = [f'[ -n "${{{ANY_LAYOUT}-}}" ]']
        if self._can_preload:
            has_guard = f"[ -r {quote(str(self.folder / GUARD_LIBRARY))} ]"
            text += _if(has_guard, self._guard(coordinates, pin_layouts, pinned))
            may_pin += [has_guard] if pin_layouts else []
        return text + (_if(" || ".join(may_pin), JobSettings(pins)) if pins else "")

    @property
    def _can_preload(self) -> bool:
        return ":" not in str(self.folder)

    def _plain(self, coordinates: Path | None, is_pinned: bool) -> JobSettings:
        """With no coordinates, topology trees are left out."""
        plan = self.plan if is_pinned and coordinates else self.plan.without(self.plan.pins)
        prefix = "" if plan.pins == self.plan.pins else UNPINNED
        cvars: dict[str, object] = {
            layer.cvar: self.folder / (prefix + name)
            for layer, name in LAYER_FILES.items()
            if prefix + name in self.names
        }
        cvars |= cvars_beside_files(rule.candidate for rule in plan.in_files)
        if coordinates and (plan.pins or plan.in_selector):
            cvars["COORDINATES_FILE"] = coordinates
            cvars |= required_cvars(plan.in_selector)
            for pin in plan.pins:
                cvars |= forcing_cvars(pin.candidate)
        variables = {PREFIX + name: str(value) for name, value in cvars.items()}
        return with_selector(JobSettings(variables), plan, self.folder, coordinates)

    def _guard(
        self, coordinates: Path | None, pin_layouts: Sequence[Shape], plain: JobSettings
    ) -> JobSettings:
        unpinned = self._plain(coordinates, is_pinned=False).variables
        return JobSettings(
            guard_variables(self.installed, unpinned, plain.variables, pin_layouts),
            preload_entries(self.folder / GUARD_LIBRARY, "use a folder without a colon"),
        )


def _sites_own(file: str) -> str:
    return "" if fnmatch(file, f"*/{LASTING_PATTERN}/*") else file


def _if(condition: str, settings: JobSettings) -> str:
    return f"if {condition}; then\n{indent(settings.shell_lines(), '    ')}fi\n"
