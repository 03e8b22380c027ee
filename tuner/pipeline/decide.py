"""One collective, from its candidates to a confirmed plan."""

from collections.abc import Mapping

from algorithms.candidate import Candidate
from tuner.library import Runner, Search
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.budget import Budget
from tuner.search.explore import explore
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.storage.records import Attempt, Decision, Goal
from tuner.validation.confirm import confirm, finalists, winners
from tuner.workload.weights import weigher


def decide(
    runner: Runner,
    collective: str,
    attempt: Attempt,
    bench: Bench,
    budget: Budget,
    others: Mapping[str, Plan],
) -> Decision:
    """Search, then confirm the leaders in fresh launches."""
    search = _search(runner, collective, attempt.goal, bench, budget, others)
    in_files = _explore(runner, search)
    proposal = runner.propose(search, in_files)

    def as_it_will_run(cell: Cell, candidate: Candidate) -> Candidate:
        exported = runner.as_exported(candidate, search)
        return search.rest.followed(exported, cell.shape, cell.size_bytes)

    contenders = {
        cell: list(dict.fromkeys(as_it_will_run(cell, c) for c in candidates))
        for cell, candidates in finalists(in_files, bench.evaluator.launch_key).items()
    }
    points = [cell.point(c) for cell, candidates in contenders.items() for c in candidates]
    points += proposal.points if proposal else ()
    with budget.phase(collective, "confirm") as until_s:
        series = f"confirm {attempt.number} {collective}"
        confirmed = confirm(bench, dict.fromkeys(points), series, until_s)

    best = winners(contenders, confirmed, search.problem.baseline)
    plan = Plan(rules_from({cell: runner.as_exported(c, search) for cell, c in best.items()}))
    plan, notes = proposal.added_to(plan, best, confirmed) if proposal else (plan, [])
    return Decision(attempt.number, collective, plan, tuple(notes))


def _search(
    runner: Runner,
    collective: str,
    goal: Goal,
    bench: Bench,
    budget: Budget,
    others: Mapping[str, Plan],
) -> Search:
    setup = runner.library.setup
    weight_of = weigher(goal.weights, collective, setup.sizes)
    cells = tuple(Cell(shape, size_bytes) for shape in setup.shapes for size_bytes in setup.sizes)
    problem = Problem(
        baseline=Candidate(collective),
        cells=cells,
        candidates=lambda cell: runner.candidates(collective, cell, bench),
        predict_us=runner.predict_us,
        weights={cell: weight_of(cell.size_bytes) for cell in cells},
        bisect=runner.calls_are_cheap,
    )
    return Search(problem, goal, bench, budget, lambda cell: weight_of(cell.size_bytes), others)


def _explore(runner: Runner, search: Search) -> Ranking:
    bench = search.bench
    with search.budget.phase(search.collective, "explore") as until_s:
        opening = dict.fromkeys(runner.opening(search.problem), 1)
        bench.measure({point: 1 for point in opening if point.candidate.is_default})
        bench.measure(opening, until_s=(bench.spent_s + until_s) / 2)
        return explore(search.problem, bench, until_s, search.goal.seed)
