"""What a run deploys: one list of rules, each of which says how it is delivered."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from algorithms.compositions import parts_of
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuning_json.table import Rule, find_rule

Note = tuple[str, str]  # what it is about, usually a collective, and its text
_PRECEDENCE = (Delivery.PRELOAD, Delivery.ENVIRONMENT, Delivery.FILE)


@dataclass(frozen=True)
class Plan:
    """The selector's rules come before a pin, and a pin before the files' rules.

    Rules of one delivery never overlap, but for a pin's variations: rules within its reach that
    give the same tree other latencies at some sizes.
    """

    rules: tuple[Rule, ...] = ()

    def by(self, *deliveries: Delivery) -> "Plan":
        return self.where(lambda rule: rule.delivery in deliveries)

    def only(self, *collectives: str) -> "Plan":
        return self.where(lambda rule: rule.collective in collectives)

    def where(self, keeps: Callable[[Rule], object]) -> "Plan":
        return Plan(tuple(filter(keeps, self.rules)))

    @property
    def in_files(self) -> tuple[Rule, ...]:
        return self.by(Delivery.FILE).rules

    @property
    def in_selector(self) -> tuple[Rule, ...]:
        return self.by(Delivery.PRELOAD).rules

    @property
    def pins(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.is_pin)

    @property
    def parts(self) -> tuple[Rule, ...]:
        """The rules that stand or fall by themselves: all but the variations of pins."""
        return tuple(r for r in self.rules if r.is_pin or r.delivery is not Delivery.ENVIRONMENT)

    def without(self, rules: Collection[Rule]) -> "Plan":
        """Return the plan less these rules. A pin takes its variations with it."""
        unpinned = {(rule.collective, rule.delivery) for rule in rules if rule.is_pin}
        return self.where(lambda r: r not in rules and (r.collective, r.delivery) not in unpinned)

    def choice(self, collective: str, shape: Shape, size_bytes: int) -> tuple[Delivery, Candidate]:
        """Return what chooses this call's algorithm, and its choice."""
        reaching = (rule for rule in self.rules if rule.covers(collective, shape, size_bytes))
        rule = min(reaching, key=lambda r: (_PRECEDENCE.index(r.delivery), r.is_pin), default=None)
        if not rule:
            return Delivery.DEFAULT, Candidate(collective)
        delegate = rule.candidate.algorithm == "nb" and COLLECTIVES[collective].hands_over_to
        # A call that `nb` hands over to a tuned collective follows that one's rules.
        if followed := delegate and find_rule(self.in_files, delegate, shape, size_bytes):
            handed_over = replace(rule.candidate, algorithm=followed.candidate.algorithm)
            return rule.delivery, handed_over.with_params(**dict(followed.candidate.params))
        return rule.delivery, rule.candidate

    def choice_at(self, point: Point) -> tuple[Delivery, Candidate]:
        return self.choice(point.candidate.collective, point.shape, point.size_bytes)

    def inner_calls(self, point: Point) -> list[Point]:
        """Return the calls that a composition makes here, each with what the library chooses."""
        shape, library = point.shape, self.by(Delivery.FILE, Delivery.ENVIRONMENT)
        return [
            replace(point, candidate=library.choice(name, shape, size)[1], size_bytes=size)
            for name, size in parts_of(self.choice_at(point)[1], shape.ranks, point.size_bytes)
        ]

    def without_fallbacks(self) -> "Plan":
        """Return the plan less what its files say where a pin or the selector comes first."""
        above = self.by(Delivery.ENVIRONMENT, Delivery.PRELOAD).rules
        files: Iterable[Rule] = self.in_files
        for top in above:
            sizes = (top.min_bytes, top.max_bytes)
            files = [r for f in files for r in (f.outside(*sizes) if f.meets(top) else [f])]
        return Plan((*files, *above))

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.rules + other.rules)
