"""Keeping of a plan only what the user's own library has run rightly in every case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from algorithms.candidate import Delivery
from benchmarks.conformance.cases import Case, cases_at_the_edges, cases_within, cost, essence
from benchmarks.conformance.driver import BATCH_CASES, VERBS, FailedCase
from benchmarks.evaluators.interface import Point, Source
from benchmarks.launch.deadline import TimeUp
from topology.errors import TunerError
from topology.model import Network
from topology.placement import Shape
from tuner.clock import Clock
from tuner.messages import log
from tuner.plan import Note, Plan
from tuner.storage.records import Setup
from tuning_json.table import Rule

# Each rank may send for one rule what its slowest link carries in this time, within these limits.
_SENDING_US, _LEAST_BYTES, _MOST_BYTES = 10_000, 1 << 20, 64 << 20

# Makes the calls on this shape under the plan's export, up to the first that fails.
FirstFault = Callable[[Shape, Plan, Iterable[Case]], FailedCase | None]
_Agenda = list[tuple[Rule, Case, object]]  # with what each case proves


def bytes_for_a_rule(source: Source, network: Network) -> int:
    """Return what each rank may send to check one rule. Emulated ranks share a few cores."""
    carried = _SENDING_US * min(link.bandwidth_bytes_per_us for link in network.links)
    return round(min(max(carried, _LEAST_BYTES), _MOST_BYTES)) if source.is_real else _LEAST_BYTES


def conforming(
    setup: Setup,
    plan: Plan,
    rule_bytes: int,
    first_fault: FirstFault,
    clock: Clock,
    until_s: float,
    proven: Collection[str] = (),
    heavy: Collection[Point] = (),
    worth: Callable[[Rule], float] = lambda rule: 1.0,
) -> tuple[Plan, list[Note]]:
    """Return the rules that met all their cases by `until_s`, and a note on each other one.

    Each launch has its share of the time, and what the launches before it did not need. The rules
    of `proven` collectives met their cases in an earlier command. Those for `heavy` calls go first,
    and otherwise those with the most `worth` for their cost.
    """
    calls = [(point.candidate.collective, point.shape, point.size_bytes) for point in heavy]
    light = {rule for rule in plan.parts if not any(rule.covers(*call) for call in calls)}
    launches: dict[tuple[Shape, bool], _Agenda] = defaultdict(list)
    for shape in sorted(setup.layouts, key=lambda shape: shape.ranks):
        # A pin is the same on all layouts, so the searched ones will do for it.
        rules = (
            r
            for r in plan.parts
            if r.covers_shape(shape) and (not r.is_pin or shape in setup.shapes)
        )
        agendas = [
            _agenda(r, shape, plan, setup, rule_bytes) for r in rules if r.collective not in proven
        ]
        costs = _shared_costs(agendas, shape)
        for agenda in sorted(
            agendas, key=lambda a: (a[0][0] in light, costs[a[0][0]] / worth(a[0][0]))
        ):
            launches[shape, _is_fallback(agenda[0][0], plan)] += agenda
    checker, spare_s = _Checker(plan, first_fault, clock), 0.0
    for_calls_s = until_s - clock.spent_s - clock.launches_s(shape for shape, _ in launches)
    whole_cost = sum(_cost(agenda, shape) for (shape, _), agenda in launches.items())
    for (shape, in_files_alone), agenda in launches.items():
        # A launch is always worth as many calls as its own start takes.
        calls_s = max(spare_s + for_calls_s * _cost(agenda, shape) / whole_cost, clock.start_s)
        end_s = clock.spent_s + clock.launches_s([shape]) + calls_s
        checker.check(shape, in_files_alone, agenda, calls_s)
        spare_s = max(0.0, end_s - clock.spent_s)
    return checker.plan, checker.notes


class _Checker:
    def __init__(self, plan: Plan, first_fault: FirstFault, clock: Clock) -> None:
        self.plan, self._fault, self._clock = plan, first_fault, clock
        self.notes: list[Note] = []

    def check(self, shape: Shape, in_files_alone: bool, agenda: _Agenda, calls_s: float) -> None:
        """Make the calls. After a fault, go on with those that have not passed yet."""
        passed: set[object] = set()
        while agenda := [i for i in agenda if i[0] in self.plan.rules and i[2] not in passed]:
            plan = self.plan.by(Delivery.FILE) if in_files_alone else self.plan
            made: dict[object, Case] = {}
            try:
                fault = self._fault(shape, plan, self._in_time(agenda, made, calls_s))
                if not fault:
                    passed.update(made)
                    break
                suspect = next(rule for rule, case, _ in agenda if fault.case in (case, None))
                excused = self._blame(shape, plan, suspect, fault, [*made.values()])
            except TimeUp:
                break
            finally:
                passed.update([*made][:-BATCH_CASES])  # any fault was in the last batch
            agenda = [item for item in agenda if item[1] != excused]
        for rule in dict.fromkeys(rule for rule, _, proves in agenda if proves not in passed):
            self._drop(rule, f"was not checked in time on {shape}; raise --budget.")

    def _in_time(self, agenda: _Agenda, made: dict[object, Case], calls_s: float) -> Iterator[Case]:
        """Yield each case that proves something new. The time starts once the ranks ask."""
        end_s = self._clock.spent_s + calls_s
        for _, case, proves in agenda:
            if proves not in made and self._clock.spent_s < end_s:
                made[proves] = case
                yield case

    def _blame(
        self, shape: Shape, plan: Plan, suspect: Rule, fault: FailedCase, made: list[Case]
    ) -> Case | None:
        """Drop the rule that fails alone, or return the case in which the default fails too."""
        # A rule can reach calls that are meant for another, such as those among node leaders.
        rules = sorted(plan.parts, key=lambda r: (r != suspect, r.collective != suspect.collective))
        # Some faults show only after other calls.
        for cases in ([fault.case], made) if fault.case else ([],):
            if untuned := self._fault(shape, Plan(), cases):
                if not untuned.case:
                    raise TunerError(f"the ranks did not start: {untuned.reason}; run tuner doctor")
                verb = VERBS[untuned.kind]
                log.info(f"Even untuned, the library {verb} in {untuned.case} on {shape}.")
                return untuned.case
            failing = (
                r for r in rules if len(rules) == 1 or self._fault(shape, _alone(r, plan), cases)
            )
            if culprit := next(failing, None):
                break
        call = f"in {fault.case}" if fault.case else "at the start"
        finding = f"{VERBS[fault.kind]} {call}, where the default is right ({fault.reason})."
        self._drop(culprit or suspect, finding)
        return None

    def _drop(self, rule: Rule, finding: str) -> None:
        self.plan = self.plan.without([rule])
        self.notes.append((rule.collective, f"{rule} ({rule.candidate}) {finding}"))


def _agenda(rule: Rule, shape: Shape, plan: Plan, setup: Setup, rule_bytes: int) -> _Agenda:
    """List all the cases that a rule must meet on this layout."""
    agenda: _Agenda = []
    for part in filter(lambda part: part.covers_shape(shape), _alone(rule, plan).rules):
        last = setup.sizes_of(rule.collective)[-1] if part.is_for_every_size else part.max_bytes
        cases = cases_within(rule.collective, shape.ranks, part.min_bytes, last, rule_bytes)
        agenda += [(rule, case, essence(case, part.candidate, shape.ranks)) for case in cases]
    return agenda + [
        (rule, case, case) for case in cases_at_the_edges(rule.collective, shape.ranks)
    ]


def _alone(rule: Rule, plan: Plan) -> Plan:
    """Return the rule as a plan, a pin with its variations."""
    return plan.only(rule.collective).by(rule.delivery) if rule.is_pin else Plan((rule,))


def _cost(agenda: _Agenda, shape: Shape) -> int:
    return sum(cost(case, shape.ranks) for _, case, _ in agenda)


def _shared_costs(agendas: list[_Agenda], shape: Shape) -> dict[Rule, float]:
    """Return each rule's cost, where those that need the same proof pay equal parts of it."""
    sharers = Counter(proves for agenda in agendas for _, _, proves in agenda)
    return {
        agenda[0][0]: sum(cost(case, shape.ranks) / sharers[proves] for _, case, proves in agenda)
        for agenda in agendas
    }


def _is_fallback(rule: Rule, plan: Plan) -> bool:
    """Tell whether calls reach the rule only where a pin or the selector is off."""
    above = plan.by(Delivery.ENVIRONMENT, Delivery.PRELOAD).rules
    hiding = (top for top in above if rule.outside(top.min_bytes, top.max_bytes) != [rule])
    return rule.delivery is Delivery.FILE and any(map(rule.meets, hiding))
