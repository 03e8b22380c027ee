"""The MCA parameters that decide whether, and which, rules files a job follows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from algorithms.openmpi.variables import FILE_SWITCHES, PREFIX, file_parameter
from benchmarks.launch.commands import WORKER_COMMAND, run_command
from topology.errors import TunerError

_CHOOSING = "coll|coll_[a-z]+_(priority|enable)"
_READ = rf"{_CHOOSING}|coll_(tuned|han)_\w*dynamic_\w*rules\w*|coll_tuned_\w+_algorithm"
# Those that can take a blocking collective on an ordinary communicator.
_COMPONENTS = ("hcoll", "ucc", "acoll", "xhc", "portals4", "adapt", "sm", "han", "basic")


def choosing_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that choose among the collective components."""
    names = (name for name in sorted(environment) if re.fullmatch(f"{PREFIX}({_CHOOSING})", name))
    return {name: environment[name] for name in names}


@dataclass(frozen=True)
class Parameters:
    values: Mapping[str, Any]

    @classmethod
    def of(cls, library: Path, environment: Mapping[str, str]) -> Self:
        """Ask the library, which knows all its parameter files. No MPI job starts."""
        words = [*WORKER_COMMAND, "parameters", str(library), _READ]
        asked = run_command(words, environment)
        if asked.failure:
            raise TunerError(f"the MCA parameters of {library} cannot be read ({asked.failure})")
        return cls(asked.answers.take())

    @property
    def rules_files(self) -> dict[str, Path]:
        """Return the files that a job would load, by component."""
        names = {each: self.values.get(file_parameter(each)) for each in FILE_SWITCHES}
        return {
            component: Path(name)
            for component, name in names.items()
            if name and self.values.get(FILE_SWITCHES[component])
        }

    @property
    def above_tuned(self) -> list[str]:
        """The components that are offered a call before tuned is, in that order."""
        above = (each for each in _COMPONENTS if self._priority(each) > self._priority("tuned"))
        return sorted(above, key=self._priority, reverse=True)

    def forces(self, collective: str) -> bool:
        return bool(self.values.get(f"coll_tuned_{collective}_algorithm"))

    def _priority(self, component: str) -> int:
        """Return a component's priority, or -1 if it is absent or off."""
        listed = self.values.get("coll", "")
        is_named = component in listed.lstrip("^").split(",")
        is_excluded = listed and is_named == listed.startswith("^")
        if is_excluded or not self.values.get(f"coll_{component}_enable", True):
            return -1
        return int(self.values.get(f"coll_{component}_priority", -1))
