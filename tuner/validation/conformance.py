"""Keeping of a plan only what the user's own library has run rightly in every case."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate
from benchmarks.conformance.cases import Case, cases_at_the_edges, cases_within, cost, essence
from benchmarks.conformance.driver import VERBS, FailedCase
from benchmarks.evaluators.interface import Source
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import format_size
from tuner.messages import log
from tuner.plan import Note, Plan
from tuner.storage.records import Setup

# What each rank may send for one rule. Emulated ranks share a few cores.
_BUDGET_BYTES = {Source.MEASURED: 64 << 20, Source.EMULATED: 1 << 20}

# Makes the calls on this shape under the plan's export, up to the first that fails.
FirstFault = Callable[[Shape, Plan, Iterable[Case]], FailedCase | None]


@dataclass(frozen=True)
class _Part:
    """What can be dropped by itself: a rule or a pin."""

    alone: Plan
    name: str
    collective: str
    spans: tuple[tuple[Candidate, int, int], ...]  # what runs, from and to how many bytes


_Agenda = list[tuple[_Part, Case, object]]  # with what each case proves


def conforming(
    setup: Setup, plan: Plan, source: Source, first_fault: FirstFault, calls_s: float = math.inf
) -> tuple[Plan, list[Note]]:
    """Return the rules and pins that met all their cases in `calls_s`, and a note on each other.

    Each launch has its share of the time, and what the launches before it did not need.
    """
    launches: dict[tuple[Shape, Plan], _Agenda] = defaultdict(list)
    for shape in sorted(setup.layouts, key=lambda shape: shape.ranks):
        agendas = [_agenda(part, shape, plan, source) for part in _parts(plan, setup, shape)]
        for agenda in sorted(agendas, key=lambda agenda: _cost(agenda, shape)):
            launches[shape, _hiding(plan, agenda[0][0])] += agenda
    checker = _Checker(setup, plan, first_fault)
    whole_cost = sum(_cost(agenda, shape) for (shape, _), agenda in launches.items())
    for (shape, hiding), agenda in launches.items():
        checker.left_s = max(0.0, checker.left_s) + calls_s * _cost(agenda, shape) / whole_cost
        checker.check(shape, hiding, agenda)
    return checker.plan, checker.notes


class _Checker:
    def __init__(self, setup: Setup, plan: Plan, first_fault: FirstFault) -> None:
        self._setup, self._fault = setup, first_fault
        self.plan, self.left_s = plan, 0.0
        self.notes: list[Note] = []

    def check(self, shape: Shape, hiding: Plan, agenda: _Agenda) -> None:
        """Make the calls without `hiding`. After a fault, start again with the same time."""
        share_s = self.left_s
        while agenda := [item for item in agenda if self._keeps(item[0])]:
            plan, self.left_s = _without(self.plan, hiding), share_s
            made: dict[object, Case] = {}
            fault = self._fault(shape, plan, self._in_time(agenda, made)) if share_s else None
            if not fault:
                for part in dict.fromkeys(p for p, _, proves in agenda if proves not in made):
                    self._drop(part, f"was not checked in time on {shape}; raise --budget.")
                return
            suspect = next(part for part, case, _ in agenda if fault.case in (case, None))
            excused = self._blame(shape, plan, suspect, fault, [*made.values()])
            agenda = [item for item in agenda if item[1] != excused]

    def _in_time(self, agenda: _Agenda, made: dict[object, Case]) -> Iterator[Case]:
        """Yield each case that proves something new. The clock starts once the ranks ask."""
        end_s = time.monotonic() + self.left_s
        for _, case, proves in agenda:
            if proves not in made and self.left_s > 0:
                made[proves] = case
                yield case
                self.left_s = end_s - time.monotonic()

    def _blame(
        self, shape: Shape, plan: Plan, suspect: _Part, fault: FailedCase, made: list[Case]
    ) -> Case | None:
        """Drop the part that fails alone, or return the case in which the default fails too."""
        # A rule can reach calls that are meant for another, such as those among node leaders.
        parts = _parts(plan, self._setup)
        parts.sort(key=lambda p: (p.alone != suspect.alone, p.collective != suspect.collective))
        # Some faults show only after other calls.
        for cases in ([fault.case], made) if fault.case else ([],):
            if untuned := self._fault(shape, Plan(), cases):
                if not untuned.case:
                    raise TunerError(f"the ranks did not start: {untuned.reason}; run tuner doctor")
                verb = VERBS[untuned.kind]
                log.info(f"Even untuned, the library {verb} in {untuned.case} on {shape}.")
                return untuned.case
            failing = (p for p in parts if len(parts) == 1 or self._fault(shape, p.alone, cases))
            if culprit := next(failing, None):
                break
        call = f"in {fault.case}" if fault.case else "at the start"
        finding = f"{VERBS[fault.kind]} {call}, where the default is right ({fault.reason})."
        self._drop(culprit or suspect, finding)
        return None

    def _keeps(self, part: _Part) -> bool:
        return _without(part.alone, self.plan) == Plan()

    def _drop(self, part: _Part, finding: str) -> None:
        self.plan = _without(self.plan, part.alone)
        self.notes.append((part.collective, f"{part.name} {finding}"))


def _agenda(part: _Part, shape: Shape, plan: Plan, source: Source) -> _Agenda:
    """List all the cases that a part must meet on this layout."""
    agenda: _Agenda = []
    for candidate, low, high in part.spans:
        cases = cases_within(part.collective, shape.ranks, low, high, _BUDGET_BYTES[source])
        agenda += [(part, case, (candidate, essence(case, shape.ranks))) for case in cases]
    agenda += [(part, case, case) for case in cases_at_the_edges(part.collective, shape.ranks)]
    # Allreduce is pinned only where the user has promised to use built-in operations.
    is_exempt = (
        part.collective == "allreduce" and plan.only("allreduce").pins and not part.alone.rules
    )
    return [item for item in agenda if not (is_exempt and item[1].has_user_operation)]


def _cost(agenda: _Agenda, shape: Shape) -> int:
    return sum(cost(case, shape.ranks) for _, case, _ in agenda)


def _hiding(plan: Plan, part: _Part) -> Plan:
    """Return what must be off for calls to reach this part, as it is in some jobs."""
    own = plan.only(part.collective)
    if part.alone.rules and (own.pins or own.selector_rules):
        return replace(plan, rules=())
    is_hidden = part.alone.pins and own.selector_rules
    return Plan(selector_rules=plan.selector_rules if is_hidden else ())


def _parts(plan: Plan, setup: Setup, shape: Shape | None = None) -> list[_Part]:
    """List those that are meant for this shape, or all."""
    parts = []
    # A pin is the same on all layouts, so the searched ones will do for it.
    for pin in plan.pins if not shape or shape in setup.shapes else ():
        collective, name = pin.candidate.collective, f"the pinned tree ({pin.candidate})"
        varied = [rule for rule in pin.variations if not shape or rule.covers_shape(shape)]
        spans = [(pin.candidate, 0, setup.sizes_of(collective)[-1])]
        spans += [(rule.candidate, rule.min_bytes, rule.max_bytes) for rule in varied]
        parts.append(_Part(Plan(pins=(pin,)), name, collective, tuple(spans)))
    rules = [("the selector's", rule, Plan(selector_rules=(rule,))) for rule in plan.selector_rules]
    for whose, rule, alone in [*rules, *(("the", rule, Plan((rule,))) for rule in plan.rules)]:
        if not shape or rule.covers_shape(shape):
            sizes = f"{format_size(rule.min_bytes)} to {format_size(rule.max_bytes)}"
            name = f"{whose} rule for {sizes} on {rule.layouts} ({rule.candidate})"
            span = (rule.candidate, rule.min_bytes, rule.max_bytes)
            parts.append(_Part(alone, name, rule.collective, (span,)))
    return parts


def _without(plan: Plan, other: Plan) -> Plan:
    return replace(
        plan,
        rules=tuple(rule for rule in plan.rules if rule not in other.rules),
        pins=tuple(pin for pin in plan.pins if pin not in other.pins),
        selector_rules=tuple(r for r in plan.selector_rules if r not in other.selector_rules),
    )
