"""The variables that put an export into effect in a job."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from benchmarks.preload.loader import forwarding_entries


@dataclass(frozen=True)
class JobSettings:
    variables: Mapping[str, str]
    prepended: Mapping[str, str] = field(default_factory=dict)  # to lists such as LD_PRELOAD

    def forwarded(self) -> Self:
        """Return settings that also reach the other nodes under Open MPI's mpirun."""
        entries = forwarding_entries([*self.variables, *self.prepended])
        return replace(self, prepended={**self.prepended, **entries})

    def shell_lines(self) -> str:
        lines = [f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()]
        lines += [
            f'export {name}={shlex.quote(entry)}"${{{name}:+:${name}}}"'
            for name, entry in self.prepended.items()
        ]
        return "".join(f"{line}\n" for line in lines)
