"""Taking out of a plan whatever makes the user's own library give a wrong result, hang or crash."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from algorithms.candidate import Candidate
from benchmarks.conformance.cases import LEAST_CASES, Case, cases_at_the_edges, cases_within
from benchmarks.conformance.driver import FailedCase
from benchmarks.evaluators.interface import Source
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import format_size
from tuner.messages import log
from tuner.plan import Note, Plan
from tuner.storage.records import Setup

# What each rank may send for one rule. Emulated ranks share a few cores.
_BUDGET_BYTES = {Source.MEASURED: 64 << 20, Source.EMULATED: 1 << 20}
_LEAST_CASES_OF_A_FURTHER_RULE = 2  # whose algorithm has met the others
_VERBS = {"wrong result": "gave a wrong result", "hang": "hung", "crash": "crashed"}

# Makes the calls on this shape under the plan's export, up to the first that fails.
FirstFault = Callable[[Shape, Plan, Iterable[Case]], FailedCase | None]


class _Need(IntEnum):
    """Why a case is made, the most pressing reason first."""

    ALWAYS = 0
    NEW_TO_ITS_ALGORITHM = 1
    NEW_TO_ITS_RULE = 2


@dataclass(frozen=True)
class _Part:
    """What can be dropped by itself: a rule or a pin."""

    alone: Plan
    name: str
    candidate: Candidate
    ranges: tuple[tuple[int, int], ...]  # of bytes

    @property
    def collective(self) -> str:
        return self.candidate.collective


def conforming(
    setup: Setup, plan: Plan, source: Source, first_fault: FirstFault, calls_s: float = math.inf
) -> tuple[Plan, list[Note]]:
    """What is left once every call is right, and a finding for each rule or pin that had to go.

    Past `calls_s`, only the few calls of each rule that are likeliest to fail are still made.
    """
    checker = _Checker(setup, _BUDGET_BYTES[source], first_fault, calls_s)
    notes = []
    while found := checker.first_culprit(plan):
        part, fault = found
        call = f"in {fault.case}" if fault.case else "at the start"
        text = f"{part.name} {_VERBS[fault.kind]} {call}, where the default is right"
        notes.append((part.collective, f"{text} ({fault.reason})."))
        plan = _without(plan, part.alone)
    if checker.left_out:
        log.info(
            f"The conformance pass tried every rule, but had no time for {checker.left_out} "
            "further calls; tuner verify makes them all."
        )
    return plan, notes


class _Checker:
    def __init__(
        self, setup: Setup, budget_bytes: int, first_fault: FirstFault, calls_s: float
    ) -> None:
        self._setup, self._budget_bytes, self._fault = setup, budget_bytes, first_fault
        self._calls_s = calls_s
        self._wrong_untuned: set[tuple[Shape, Case]] = set()
        self.left_out = 0

    def first_culprit(self, plan: Plan) -> tuple[_Part, FailedCase] | None:
        # Jobs with no coordinates get the file rules that otherwise lie under a topology tree.
        trees = _parts(replace(plan, rules=()), self._setup)
        covered = {part.collective for part in trees}
        hidden = Plan(tuple(rule for rule in plan.rules if rule.collective in covered))
        views = [(plan, _without(plan, hidden)), (Plan(plan.rules), hidden)]
        launches = []
        for exported, tried in views:
            for shape in self._setup.layouts:
                # A pin is the same on all layouts, so the searched ones will do for it.
                own = tried if shape in self._setup.shapes else replace(tried, pins=())
                if parts := _parts(own, self._setup, shape):
                    launches.append((shape, exported, parts))
        self.left_out, each_s = 0, self._calls_s / max(1, len(launches))
        return next(filter(None, (self._culprit_on(*each, each_s) for each in launches)), None)

    def _culprit_on(
        self, shape: Shape, plan: Plan, parts: Sequence[_Part], calls_s: float
    ) -> tuple[_Part, FailedCase] | None:
        meant_for, needs = self._agenda(shape, plan, parts)
        lost_once: set[_Part] = set()
        while needs := {c: n for c, n in needs.items() if (shape, c) not in self._wrong_untuned}:
            if not (fault := self._fault(shape, plan, self._in_time(needs, calls_s))):
                break
            failing = [fault.case] if fault.case else []
            if untuned := self._fault(shape, Plan(), failing):
                self._excuse(shape, untuned)
                continue
            part = meant_for[fault.case or next(iter(needs))]
            # A rank can die or stall for reasons of its own, so only a repeat is a rule's fault.
            if fault.kind == "wrong result" or not fault.case or part in lost_once:
                return self._isolated(shape, plan, part, failing), fault
            log.warning(f"{fault.case} {_VERBS[fault.kind]} ({fault.reason}); trying it again")
            lost_once.add(part)
            needs[fault.case] = _Need.ALWAYS
        return None

    def _agenda(
        self, shape: Shape, plan: Plan, parts: Sequence[_Part]
    ) -> tuple[dict[Case, _Part], dict[Case, _Need]]:
        """For each case, the part that it is meant for and how much it is needed."""
        meant_for: dict[Case, _Part] = {}
        needs: dict[Case, _Need] = {}
        met: set[tuple[str, Case]] = set()  # an algorithm, and a kind of call
        for part in sorted(parts, key=lambda part: part.ranges):
            for case, place in self._cases(shape, plan, part):
                meeting = (part.candidate.algorithm, replace(case, count=0))
                if meeting in met:
                    need, always = _Need.NEW_TO_ITS_RULE, _LEAST_CASES_OF_A_FURTHER_RULE
                else:
                    need, always = _Need.NEW_TO_ITS_ALGORITHM, LEAST_CASES
                met.add(meeting)
                meant_for.setdefault(case, part)
                needs[case] = _Need.ALWAYS if place < always else needs.get(case, need)
        return meant_for, needs

    def _cases(self, shape: Shape, plan: Plan, part: _Part) -> Iterator[tuple[Case, int]]:
        """Each with its place in its list, where the likeliest to fail come first."""
        # Allreduce is pinned only where the user has promised to use built-in operations.
        is_exempt = part.collective == "allreduce" and plan.only(part.collective).pins
        lists = [
            cases_within(part.collective, shape.ranks, *sizes, self._budget_bytes)
            for sizes in part.ranges
        ]
        for cases in (*lists, cases_at_the_edges(part.collective, shape.ranks)):
            allowed = [case for case in cases if not (is_exempt and case.has_user_operation)]
            yield from ((case, index) for index, case in enumerate(allowed))

    def _in_time(self, needs: Mapping[Case, _Need], calls_s: float) -> Iterator[Case]:
        """The most needed and the smallest first. The clock starts once the ranks ask for one."""
        end_s = time.monotonic() + calls_s
        for case in sorted(needs, key=lambda case: (needs[case], case.size_bytes)):
            if needs[case] is _Need.ALWAYS or time.monotonic() < end_s:
                yield case
            else:
                self.left_out += 1

    def _excuse(self, shape: Shape, untuned: FailedCase) -> None:
        if not untuned.case:
            raise TunerError(f"the ranks did not start: {untuned.reason}; run tuner doctor")
        log.info(f"Even untuned, the library {_VERBS[untuned.kind]} in {untuned.case} on {shape}.")
        self._wrong_untuned.add((shape, untuned.case))

    def _isolated(self, shape: Shape, plan: Plan, suspect: _Part, cases: list[Case]) -> _Part:
        """A rule can reach calls that are meant for another, such as those among node leaders."""
        others = [part for part in _parts(plan, self._setup) if part != suspect]
        others.sort(key=lambda part: part.collective != suspect.collective)
        parts = [suspect, *others] if others else []
        return next((part for part in parts if self._fault(shape, part.alone, cases)), suspect)


def _parts(plan: Plan, setup: Setup, shape: Shape | None = None) -> list[_Part]:
    """Those that are meant for this shape, or all."""
    parts = []
    for pin in plan.pins:
        varied = [rule for rule in pin.variations if not shape or rule.covers_shape(shape)]
        ranges = (
            (0, setup.sizes_of(pin.candidate.collective)[-1]),
            *((rule.min_bytes, rule.max_bytes) for rule in varied),
        )
        name = f"the pinned tree ({pin.candidate})"
        parts.append(_Part(Plan(pins=(pin,)), name, pin.candidate, ranges))
    rules = [("the selector's", rule, Plan(selector_rules=(rule,))) for rule in plan.selector_rules]
    for whose, rule, alone in [*rules, *(("the", rule, Plan((rule,))) for rule in plan.rules)]:
        if not shape or rule.covers_shape(shape):
            span = f"{format_size(rule.min_bytes)} to {format_size(rule.max_bytes)}"
            name = f"{whose} rule for {span} on {rule.layouts} ({rule.candidate})"
            parts.append(_Part(alone, name, rule.candidate, ((rule.min_bytes, rule.max_bytes),)))
    return parts


def _without(plan: Plan, other: Plan) -> Plan:
    return replace(
        plan,
        rules=tuple(rule for rule in plan.rules if rule not in other.rules),
        pins=tuple(pin for pin in plan.pins if pin not in other.pins),
        selector_rules=tuple(r for r in plan.selector_rules if r not in other.selector_rules),
    )
