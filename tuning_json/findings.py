"""What the linter reports."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from tuning_json.mpich.syntax import Entry

ABORTS_AT_START = "MPICH aborts in MPI_Init"


class Severity(StrEnum):
    ERROR = "error"  # aborts, gives wrong results or is silently ignored
    WARNING = "warning"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    path: tuple[str, ...]  # the keys from the top of the tree
    line: int
    problem: str
    consequence: str
    fix: str

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    def __str__(self) -> str:
        key = f", at '{self.path[-1]}'" if self.path else ""
        return f"line {self.line}{key}: {self.problem}, so {self.consequence}; {self.fix}"


def error(path: tuple[Entry, ...], problem: str, consequence: str, fix: str) -> Finding:
    return _finding(Severity.ERROR, path, problem, consequence, fix)


def warning(path: tuple[Entry, ...], problem: str, consequence: str, fix: str) -> Finding:
    return _finding(Severity.WARNING, path, problem, consequence, fix)


def gravest(findings: list[Finding], most: int) -> list[Finding]:
    """Return the `most` gravest findings, by line. A new effect goes before a repeated one."""
    seen: Counter[str] = Counter()

    def mildness(finding: Finding) -> tuple[bool, bool, int]:
        seen[finding.consequence] += 1
        return not finding.is_error, "silently" in finding.consequence, seen[finding.consequence]

    return sorted(sorted(findings, key=mildness)[:most], key=lambda finding: finding.line)


def shown(text: str) -> str:
    """Shorten a user's text, and escape the characters that would act on a terminal."""
    return ascii(text[:100])[1:-1]


def _finding(severity: Severity, path: tuple[Entry, ...], *texts: str) -> Finding:
    keys = tuple(shown(entry.spelling) for entry in path if entry.spelling)
    return Finding(severity, keys, path[-1].line if path else 1, *texts)
