"""The decision table: which candidate runs for which jobs and sizes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate
from topology.placement import Shape
from topology.regions import Region


@dataclass(frozen=True)
class Rule:
    """A candidate for ranges of nodes and sizes, bounds included. A table's rules never overlap."""

    candidate: Candidate
    min_nodes: int
    max_nodes: int
    ppn: int
    min_bytes: int
    max_bytes: int
    max_ppn: int | None = None  # where `ppn` is the first of a range

    @property
    def collective(self) -> str:
        return self.candidate.collective

    @property
    def ppns(self) -> range:
        return range(self.ppn, (self.max_ppn or self.ppn) + 1)

    @property
    def layouts(self) -> str:
        """Such as `16x1`, or `12-15x1`."""
        spans = ((self.min_nodes, self.max_nodes), (self.ppn, self.ppns[-1]))
        return "x".join("-".join(map(str, dict.fromkeys(span))) for span in spans)

    def across(self, region: Region) -> "Rule":
        least, most = region.corners
        max_ppn = most.ppn if most.ppn > least.ppn else None
        return replace(
            self, min_nodes=least.nodes, max_nodes=most.nodes, ppn=least.ppn, max_ppn=max_ppn
        )

    def for_each_ppn(self) -> list["Rule"]:
        return [replace(self, ppn=ppn, max_ppn=None) for ppn in self.ppns]

    def covers_shape(self, shape: Shape) -> bool:
        return shape.ppn in self.ppns and self.min_nodes <= shape.nodes <= self.max_nodes

    def covers(self, collective: str, shape: Shape, size_bytes: int) -> bool:
        return (
            collective == self.collective
            and self.covers_shape(shape)
            and self.min_bytes <= size_bytes <= self.max_bytes
        )


def find_rule(rules: Iterable[Rule], collective: str, shape: Shape, size_bytes: int) -> Rule | None:
    return next((rule for rule in rules if rule.covers(collective, shape, size_bytes)), None)
