"""Defines a candidate, which is one way to run a collective, and how it reaches a program."""

from dataclasses import dataclass
from enum import StrEnum

Value = int | str
DEFAULT = "default"


class Delivery(StrEnum):
    """How a choice reaches a user's program."""

    DEFAULT = "default"  # it is the library's own
    FILE = "file"  # a rule in the library's tuning file
    ENVIRONMENT = "pin"
    PRELOAD = "selector"


@dataclass(frozen=True)
class Candidate:
    """An algorithm and its parameters. `default` leaves the choice to the library."""

    collective: str
    algorithm: str = DEFAULT
    params: tuple[tuple[str, Value], ...] = ()  # sorted by name, so that equal means equal

    @classmethod
    def of(cls, collective: str, algorithm: str = DEFAULT, **params: Value) -> "Candidate":
        return cls(collective, algorithm, tuple(sorted(params.items())))

    @property
    def is_default(self) -> bool:
        return self.algorithm == DEFAULT and not self.params

    def get(self, name: str) -> Value | None:
        return next((value for key, value in self.params if key == name), None)

    def number(self, name: str) -> int:
        return int(dict(self.params)[name])

    def with_params(self, **params: Value) -> "Candidate":
        return Candidate.of(self.collective, self.algorithm, **(dict(self.params) | params))

    def __str__(self) -> str:
        return " ".join([self.algorithm, *(f"{name}={value}" for name, value in self.params)])
