"""A user's tuning file, and the MPICH that it is meant for."""

from dataclasses import dataclass, replace
from pathlib import Path

from algorithms.mpich.terms import SUPPORTED_VERSIONS, Version, format_version
from benchmarks.libraries import load_mpich
from topology.errors import TunerError
from tuning_json.findings import Finding, Severity
from tuning_json.mpich.builtin import Layer, Trees, layer_of, read_builtin
from tuning_json.mpich.lint import lint
from tuning_json.mpich.loading import load_tree
from tuning_json.users_file import UsersFile

BUILTIN = "builtin"


@dataclass(frozen=True)
class IntendedMpich:
    version: Version
    library_path: Path | None  # None where the user named a version instead

    @classmethod
    def find(cls, named_version: str | None) -> "IntendedMpich":
        if named_version:
            known = {format_version(version): version for version in SUPPORTED_VERSIONS}
            series = ".".join(named_version.strip().split(".")[:2])
            if series not in known:
                raise TunerError(f"--mpich: '{named_version}' is not one of {', '.join(known)}")
            return cls(known[series], None)
        try:
            library = load_mpich()
        except TunerError as error:
            raise TunerError(f"{error}; or name the file's MPICH, as in --mpich 5.0") from error
        return cls(library.version, library.path)

    def builtin(self) -> Trees:
        if not self.library_path:
            raise TunerError(f"'{BUILTIN}' is the loaded library's own tree; leave out --mpich")
        return read_builtin(self.library_path)

    def findings_in(self, file: UsersFile) -> tuple[Layer, list[Finding]]:
        """Lint a file. A fault that the loaded library has without it is only a warning."""
        layer, findings = layer_of(file.saved), lint(file.saved, self.version)
        if not (self.library_path and any(finding.is_error for finding in findings)):
            return layer, findings
        own = lint(self.builtin().text(layer), self.version, layer)
        return layer, [
            _excused(found) if found.is_error and any(_is_same(found, f) for f in own) else found
            for found in findings
        ]


def _is_same(found: Finding, built_in: Finding) -> bool:
    """Tell whether a fault is the built-in one. Grafting adds keys, and respells comm_size."""
    keys, wanted = iter(found.path), (k for k in built_in.path if not k.startswith("comm_size"))
    is_below = found.path[-1:] == built_in.path[-1:] and all(key in keys for key in wanted)
    return is_below and built_in.is_error and found.consequence == built_in.consequence


def _excused(finding: Finding) -> Finding:
    problem = f"{finding.problem}, as in the library's built-in tree"
    return replace(finding, severity=Severity.WARNING, problem=problem)


def loadable(file: UsersFile, version: Version) -> tuple[Layer, str]:
    """Return a file's layer and text, unless MPICH would abort on it."""
    text = file.mpich_text()
    layer = layer_of(text)
    try:
        load_tree(text, layer, version)
    except TunerError as error:
        raise TunerError(f"{file.path}, {error}") from error
    return layer, text
