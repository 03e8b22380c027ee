"""The decision table: which candidate runs for which jobs and sizes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate, Delivery
from topology.placement import Shape
from topology.regions import Region
from topology.units import format_size

EVERY_SIZE = 1 << 62  # the `max_bytes` of a rule that no size limits


@dataclass(frozen=True)
class Rule:
    """A candidate for ranges of nodes and sizes, bounds included. A table's rules never overlap."""

    candidate: Candidate
    min_nodes: int
    max_nodes: int
    ppn: int
    min_bytes: int
    max_bytes: int
    max_ppn: int | None = None  # set only if `ppn` is the first of a range
    delivery: Delivery = Delivery.FILE
    assumes_no_spawn: bool = False  # it is safe only by the user's promise

    @property
    def collective(self) -> str:
        return self.candidate.collective

    @property
    def is_for_every_size(self) -> bool:
        """Whether the rule cannot spare any size, and so stands or falls whole."""
        return self.max_bytes == EVERY_SIZE

    @property
    def is_pin(self) -> bool:
        """Whether the rule is forced through the environment, and so reaches every call."""
        return self.delivery is Delivery.ENVIRONMENT and self.is_for_every_size

    @property
    def sizes(self) -> str:
        """The range of sizes in words, such as `8 B to 4 KiB`."""
        if self.is_for_every_size:
            return "every size"
        return " to ".join(dict.fromkeys(map(format_size, (self.min_bytes, self.max_bytes))))

    @property
    def ppns(self) -> range:
        return range(self.ppn, (self.max_ppn or self.ppn) + 1)

    @property
    def layouts(self) -> str:
        """The range of layouts in words, such as `16x1` or `12-15x1`."""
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

    def outside(self, min_bytes: int, max_bytes: int) -> list["Rule"]:
        """Return what is left of the rule without these sizes."""
        if self.is_for_every_size:
            return []
        parts = (
            replace(self, max_bytes=min(self.max_bytes, min_bytes - 1)),
            replace(self, min_bytes=max(self.min_bytes, max_bytes + 1)),
        )
        return [part for part in parts if part.min_bytes <= part.max_bytes]

    def meets(self, other: "Rule") -> bool:
        """Tell whether both are for one collective, and have a layout in common."""
        first = Shape(max(self.min_nodes, other.min_nodes), max(self.ppn, other.ppn))
        is_shared = self.covers_shape(first) and other.covers_shape(first)
        return self.collective == other.collective and is_shared

    def covers_shape(self, shape: Shape) -> bool:
        return shape.ppn in self.ppns and self.min_nodes <= shape.nodes <= self.max_nodes

    def covers(self, collective: str, shape: Shape, size_bytes: int) -> bool:
        return (
            collective == self.collective
            and self.covers_shape(shape)
            and self.min_bytes <= size_bytes <= self.max_bytes
        )

    def __str__(self) -> str:
        if self.is_pin:
            return "the pinned tree"
        whose = "the selector's" if self.delivery is Delivery.PRELOAD else "the"
        return f"{whose} rule for {self.sizes} on {self.layouts}"


def find_rule(rules: Iterable[Rule], collective: str, shape: Shape, size_bytes: int) -> Rule | None:
    return next((rule for rule in rules if rule.covers(collective, shape, size_bytes)), None)
