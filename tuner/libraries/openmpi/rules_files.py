"""A user's rules file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from topology.errors import TunerError
from topology.files import read_text
from tuning_json.findings import Finding
from tuning_json.openmpi.lint import lint
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import component_of, parse
from tuning_json.users_file import UsersFile

SUFFIX = ".rules"


@dataclass(frozen=True)
class UsersRules:
    path: Path
    component: Component
    text: str  # as saved, since a byte-order mark or a lone CR changes what Open MPI reads

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """None for anything else. A pipe is left unread."""
        if not path.is_file():
            return None
        if not (component := component_of(read_text(path))) and path.suffix != SUFFIX:
            return None
        return cls(path, component or Component.TUNED, path.read_bytes().decode())

    @classmethod
    def of(cls, file: UsersFile) -> Self | None:
        """Return the rules in a file that has been read, or None if it is MPICH's."""
        return cls(file.path, file.component, file.saved) if file.component else None

    def findings(self) -> list[Finding]:
        return lint(self.text, self.component)

    def loaded(self) -> RulesFile:
        rules, findings = parse(self.text, self.component)
        if not rules:
            raise TunerError(f"{self.path}, {findings[-1]}")
        return rules
