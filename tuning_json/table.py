"""The decision table: which candidate runs for which jobs and sizes."""

from collections.abc import Iterable
from dataclasses import dataclass

from algorithms.candidate import Candidate
from topology.placement import Shape


@dataclass(frozen=True)
class Rule:
    """A candidate for ranges of nodes and sizes, bounds included. A table's rules never overlap."""

    candidate: Candidate
    min_nodes: int
    max_nodes: int
    ppn: int
    min_bytes: int
    max_bytes: int

    @property
    def collective(self) -> str:
        return self.candidate.collective

    def covers_shape(self, shape: Shape) -> bool:
        return shape.ppn == self.ppn and self.min_nodes <= shape.nodes <= self.max_nodes

    def covers(self, collective: str, shape: Shape, size_bytes: int) -> bool:
        return (
            collective == self.collective
            and self.covers_shape(shape)
            and self.min_bytes <= size_bytes <= self.max_bytes
        )


def find_rule(rules: Iterable[Rule], collective: str, shape: Shape, size_bytes: int) -> Rule | None:
    return next((rule for rule in rules if rule.covers(collective, shape, size_bytes)), None)
