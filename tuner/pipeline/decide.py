"""From collectives' candidates to their confirmed plans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Point
from topology.placement import Shape
from tuner.library import Runner, Search
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.budget import Budget
from tuner.search.explore import explore
from tuner.search.interpolation import Interpolation
from tuner.search.packing import holding_when_packed, led_by_those_that_hold
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import bridged, down_to_one_byte, rules_from
from tuner.storage.records import Attempt, Decision, Goal, Speedup
from tuner.validation.confirm import confirm, finalists, undecided_leaders, winners
from tuner.workload.weights import weigher
from tuning_json.table import Rule


def decide(
    runner: Runner,
    collectives: Sequence[str],
    attempt: Attempt,
    bench: Bench,
    budget: Budget,
    others: Mapping[str, Plan],
) -> list[Decision]:
    """Search each collective, then confirm all their leaders together."""
    searched = [
        _Searched(runner, _search(runner, collective, attempt.goal, bench, budget, others))
        for collective in collectives
    ]
    subject = ",".join(collectives)
    with budget.phase(subject, "confirm") as until_s:
        points = dict.fromkeys(point for each in searched for point in each.points)
        confirmed = confirm(bench, points, f"confirm {attempt.number} {subject}", until_s)
    return [each.decision(attempt.number, confirmed) for each in searched]


class _Searched:
    """One collective's leaders, waiting for confirmation."""

    def __init__(self, runner: Runner, search: Search) -> None:
        self._runner, self._search = runner, search
        self._holds = holding_when_packed(runner.library.setup, runner.predictor)
        self._in_files = led_by_those_that_hold(_explore(runner, search), self._holds)
        self._proposal = runner.propose(search, self._in_files)
        leaders = finalists(self._in_files, search.bench.evaluator.launch_key)
        self._contenders = {
            cell: list(dict.fromkeys(self._as_it_will_run(cell, c) for c in candidates))
            for cell, candidates in leaders.items()
        }

    @property
    def points(self) -> list[Point]:
        points = [cell.point(c) for cell, rivals in self._contenders.items() for c in rivals]
        return [*points, *(self._proposal.points if self._proposal else ())]

    def decision(self, attempt: int, confirmed: Mapping[Point, Speedup]) -> Decision:
        runner, search, setup = self._runner, self._search, self._runner.library.setup
        best = winners(self._contenders, confirmed, search.problem.baseline, self._in_files)
        rules = rules_from({cell: runner.as_exported(c, search) for cell, c in best.items()})
        if runner.library.interpolates:
            rules += self._rules_between(rules)
        plan, notes = Plan(rules), list[str]()
        if self._proposal:
            plan, notes = self._proposal.added_to(plan, best, confirmed)
        plan = replace(plan, rules=plan.rules + self._left_to_verification(plan, confirmed))
        if runner.library.interpolates:
            plan = replace(plan, selector_rules=bridged(plan.selector_rules, setup.node_counts))
            plan = down_to_one_byte(plan, min(c.size_bytes for c in search.problem.cells))
        return Decision(attempt, search.collective, plan, tuple(notes))

    def _left_to_verification(
        self, plan: Plan, confirmed: Mapping[Point, Speedup]
    ) -> tuple[Rule, ...]:
        """Rules of their own, so that no confirmed neighbour's gain can carry them."""
        search, has_failed = self._search, self._search.bench.has_failed
        leaders = undecided_leaders(self._contenders, confirmed, self._in_files, has_failed)
        chosen = dict.fromkeys(self._contenders, search.problem.baseline)
        for cell, leader in leaders.items():
            # Beneath a pin or the selector, verification would never meet the rule.
            if plan.choice(search.collective, cell.shape, cell.size_bytes)[1].is_default:
                chosen[cell] = self._runner.as_exported(leader, search)
        return rules_from(chosen)

    def _rules_between(self, searched: Sequence[Rule]) -> tuple[Rule, ...]:
        """For the layouts between the searched ones."""
        runner, search, setup = self._runner, self._search, self._runner.library.setup
        interpolation = Interpolation(search.problem, self._in_files, self._holds)
        rules: list[Rule] = []
        for region in reversed(setup.regions):
            fuller = Shape(region.check.nodes, max(shape.ppn for shape in region.neighbours))
            if fuller == region.check:
                chosen = interpolation.choices(region).items()
                own = rules_from({cell: runner.as_exported(c, search) for cell, c in chosen})
            else:  # node leaders cannot tell how full their nodes are, so they get one choice
                own = tuple(rule for rule in (*searched, *rules) if rule.covers_shape(fuller))
            rules += (rule.across(region) for rule in own)
        return tuple(rules)

    def _as_it_will_run(self, cell: Cell, candidate: Candidate) -> Candidate:
        exported = self._runner.as_exported(candidate, self._search)
        return self._search.rest.followed(exported, cell.shape, cell.size_bytes)


def _search(
    runner: Runner,
    collective: str,
    goal: Goal,
    bench: Bench,
    budget: Budget,
    others: Mapping[str, Plan],
) -> Search:
    setup = runner.library.setup
    sizes = setup.sizes_of(collective)
    weight_of = weigher(goal.weights, collective, sizes, setup.shapes)
    cells = tuple(Cell(shape, size_bytes) for shape in setup.shapes for size_bytes in sizes)

    def weigh(cell: Cell) -> float:
        return weight_of(cell.size_bytes, cell.shape)

    problem = Problem(
        baseline=Candidate(collective),
        cells=cells,
        candidates=lambda cell: runner.candidates(collective, cell, bench),
        predict_us=runner.predict_us,
        weights={cell: weigh(cell) for cell in cells},
        bisect=runner.calls_are_cheap,
        sampler=goal.sampler,
    )
    return Search(problem, goal, bench, budget, weigh, others)


def _explore(runner: Runner, search: Search) -> Ranking:
    bench = search.bench
    with search.budget.phase(search.collective, "explore") as until_s:
        opening = dict.fromkeys(runner.opening(search.problem), 1)
        bench.measure({point: 1 for point in opening if point.candidate.is_default})
        bench.measure(opening, until_s=(bench.spent_s + until_s) / 2)
        return explore(search.problem, bench, until_s, search.goal.seed)
