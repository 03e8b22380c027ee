"""What a run deploys: rules in files, pinned topology trees, and the selector's rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuning_json.table import Rule, find_rule

Note = tuple[str, str]  # what it is about, usually a collective, and its text
Route = Literal["default", "file", "pin", "selector"]


@dataclass(frozen=True)
class Pin:
    """A topology tree forced through the environment, for every size and communicator."""

    candidate: Candidate
    variations: tuple[Rule, ...] = ()  # the same wave with other latencies, which the file gives
    assumes_no_spawn: bool = False  # it is safe only by the user's promise


@dataclass(frozen=True)
class Plan:
    """Its rules never overlap, but the selector's come before a pin, and a pin before the files."""

    rules: tuple[Rule, ...] = ()  # for a pinned collective, they serve jobs with no coordinates
    pins: tuple[Pin, ...] = ()
    selector_rules: tuple[Rule, ...] = ()

    @property
    def all_rules(self) -> tuple[Rule, ...]:
        return (*self.rules, *self.selector_rules, *(r for p in self.pins for r in p.variations))

    def choice(self, collective: str, shape: Shape, size_bytes: int) -> tuple[Route, Candidate]:
        call = (collective, shape, size_bytes)
        if rule := find_rule(self.selector_rules, *call):
            return "selector", rule.candidate
        for pin in self.pins:
            if pin.candidate.collective == collective:
                return "pin", (find_rule(pin.variations, *call) or pin).candidate
        if rule := find_rule(self.rules, *call):
            return "file", self.followed(rule.candidate, shape, size_bytes)
        return "default", Candidate(collective)

    def choice_at(self, point: Point) -> tuple[Route, Candidate]:
        return self.choice(point.candidate.collective, point.shape, point.size_bytes)

    def followed(self, candidate: Candidate, shape: Shape, size_bytes: int) -> Candidate:
        """A call that `nb` hands over to a tuned collective follows that one's rules."""
        delegate = candidate.algorithm == "nb" and COLLECTIVES[candidate.collective].hands_over_to
        rule = delegate and find_rule(self.rules, delegate, shape, size_bytes)
        if not rule:
            return candidate
        handed_over = replace(candidate, algorithm=rule.candidate.algorithm)
        return handed_over.with_params(**dict(rule.candidate.params))

    def only(self, collective: str) -> "Plan":
        return self._filtered(lambda name: name == collective)

    def without(self, collective: str) -> "Plan":
        return self._filtered(lambda name: name != collective)

    def _filtered(self, keeps: Callable[[str], bool]) -> "Plan":
        return Plan(
            tuple(rule for rule in self.rules if keeps(rule.collective)),
            tuple(pin for pin in self.pins if keeps(pin.candidate.collective)),
            tuple(rule for rule in self.selector_rules if keeps(rule.collective)),
        )

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(
            self.rules + other.rules,
            self.pins + other.pins,
            self.selector_rules + other.selector_rules,
        )
