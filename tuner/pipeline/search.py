"""The first steps: learning what a launch costs, and searching each collective's candidates."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from benchmarks.evaluators.interface import Point
from benchmarks.launch import deadline
from topology.placement import Shape
from tuner.clock import Step, predicting_s
from tuner.library import Bundle, layouts_of
from tuner.messages import log
from tuner.pipeline import one_choice
from tuner.pipeline.prove import launches_to_prove
from tuner.pipeline.work import Work
from tuner.plan import Plan
from tuner.search.explore import explore
from tuner.search.interpolation import Holds, holding_when_packed, led_by_those_that_hold
from tuner.search.problem import Candidates, Cell, Problem, Ranking, delivered_by
from tuner.search.rules import rules_from
from tuner.storage.records import ATTEMPT, DECISION, MEASUREMENT, PHASE_DONE, PhaseDone
from tuner.workload.weights import collective_efforts, weigher


@dataclass(frozen=True)
class Leaders:
    """What the search of one collective found."""

    problem: Problem
    ranking: Ranking
    in_files: Ranking  # what files can choose, led by those that hold on other nodes too
    holds: Holds
    bundles: Sequence[Bundle]


def time_a_launch(work: Work, openers: Sequence[Point]) -> None:
    """Tell the clock what launches cost here, how many are needed, and when the job ends."""
    clock, store = work.bench.clock, work.bench.store
    if work.attempt != store.last(ATTEMPT):
        work.attempt = replace(work.attempt, launch_s=_start_s(work, openers))
    library, shapes = work.rig.library, work.setup.shapes
    layouts = layouts_of(library)
    largest = Cell(max(shapes), max(work.setup.sizes))
    offered = (_candidates(work, name, largest).values() for name in work.collectives)
    has_fallbacks = any(each is not Delivery.FILE for deliveries in offered for each in deliveries)
    # A search of one layout goes on in the launch that is running.
    searching = shapes * len(work.collectives) * (len(shapes) > 1)
    launches: dict[Step, Sequence[Shape]] = {Step.SEARCH: searching, Step.CONFIRM: shapes}
    launches |= launches_to_prove(library, layouts, has_fallbacks)
    clock.reserve(work.attempt.launch_s, launches)
    if work.resumed_s:
        log.info(f"Resuming after {work.resumed_s:.0f} s of measuring.")
        clock.resume(work.resumed_s)
    else:
        clock.check_fits(chain(*launches_to_prove(library, layouts).values()))
    work.end_with_the_job()
    if clock.is_cut_short:
        log.warning(
            f"the job's time limit leaves {clock.budget_s - clock.spent_s:.0f} s, so the search "
            "will stop early and export what it has verified"
        )
    if work.attempt != store.last(ATTEMPT):
        store.add(ATTEMPT, work.attempt)


def search(work: Work) -> dict[str, Leaders]:
    """Search each collective that is not yet decided, with time in proportion to its weight."""
    store, clock, number = work.bench.store, work.bench.clock, work.attempt.number
    decided = {d.collective: d.plan for d in store.all(DECISION) if d.attempt == number}
    done = {each.subject for each in store.all(PHASE_DONE) if each.attempt == number}
    ahead = [name for name in work.collectives if name not in decided]
    efforts = collective_efforts(work.attempt.goal.weights, work.collectives)
    efforts = {name: efforts[name] for name in ahead if name not in done}
    held, leaders = sum(decided.values(), work.kept_plan), {}
    for name in ahead:
        part = efforts[name] / sum(efforts.values()) if name in efforts else 0.0
        until_s = clock.begin(Step.SEARCH, name, part)
        with work.sparing_the_others(name):
            leaders[name] = _leaders(work, problem_of(work, name), held, until_s)
            for bundle in leaders[name].bundles:
                held += Plan(rules_from(bundle.choices, bundle.delivery))
            if name not in done:
                store.add(PHASE_DONE, PhaseDone(number, name, Step.SEARCH))
        efforts.pop(name, None)
    return leaders


def openers_of(work: Work) -> list[Point]:
    """Return the calls whose start-up settings let one launch serve all collectives best."""
    return [point for name in work.collectives for point in _openers(work, name)]


def best_openers(ranking: Ranking, launch_key: Callable[[Point], Hashable]) -> list[Point]:
    """Return a small call of each kind of launch, first of the one that serves all cells best."""
    openers: dict[Hashable, Point] = {}
    best_us: dict[Cell, dict[Hashable, float]] = {cell: {} for cell in ranking}
    for cell in sorted(ranking):
        for estimate in ranking[cell]:
            point = cell.point(estimate.candidate)
            best_us[cell].setdefault(key := launch_key(point), estimate.time_us)
            openers.setdefault(key, point)

    def log_time(key: Hashable) -> float:
        served = (min(t.get(key, math.inf), t.get(None, math.inf)) for t in best_us.values())
        return sum(map(math.log, served))

    return [openers[key] for key in sorted(filter(None, openers), key=log_time)]


def _openers(work: Work, collective: str) -> list[Point]:
    """Return the best openers on the largest layout, as the model has them."""
    bench, shape = work.bench, max(work.setup.shapes, key=lambda shape: shape.ranks)
    problem, launch_key = problem_of(work, collective), bench.evaluator.launch_key
    cells = tuple(cell for cell in problem.cells if cell.shape == shape)
    is_guided = bench.evaluator.source.launches and problem.predict_us
    if not (is_guided and problem.sampler == "model"):
        return []
    if not any(launch_key(cells[-1].point(c)) for c in problem.candidates(cells[-1])):
        return []
    predicted = explore(replace(problem, cells=cells, bisect=False), bench, until_s=0)
    return best_openers(predicted, launch_key)


def _start_s(work: Work, openers: Sequence[Point]) -> float:
    """Time the start of the largest layout, in a launch in which the search can go on."""
    bench, shape = work.bench, max(work.setup.shapes, key=lambda shape: shape.ranks)
    if not bench.evaluator.source.launches:
        return 0.0
    name = work.collectives[0]
    began_s, known = bench.at_s, len(bench.store.all(MEASUREMENT))
    bench.sample(Point(shape, Candidate(name), work.setup.sizes_of(name)[0]), *openers[:1])
    deadline.check("the first launch")
    return bench.store.all(MEASUREMENT)[known].at_s - began_s


def _candidates(work: Work, collective: str, cell: Cell) -> Candidates:
    """Return the library's candidates and, for the selector, our own and the compositions."""
    policy = work.request.policy
    ours = work.rig.selectors_candidates(collective, cell) if policy.selector else ()
    return {
        **work.rig.library.candidates(collective, cell, policy),
        **dict.fromkeys(ours, Delivery.PRELOAD),
    }


def problem_of(work: Work, collective: str) -> Problem:
    """Return what the search of one collective is asked."""
    setup, request, library = work.setup, work.request, work.rig.library
    sizes = setup.sizes_of(collective)
    weight_of = weigher(work.attempt.goal.weights, collective, sizes, setup.shapes)

    @cache
    def candidates(cell: Cell) -> Candidates:
        """Leave out those that only add parameters to one that has failed."""
        offered = _candidates(work, collective, cell)
        failed = [candidate for shape, candidate in work.bench.failures() if shape == cell.shape]
        return {c: offered[c] for c in offered if not any(_refines(c, other) for other in failed)}

    return Problem(
        baseline=Candidate(collective),
        cells=tuple(Cell(shape, size_bytes) for shape in setup.shapes for size_bytes in sizes),
        candidates=candidates,
        predict_us=work.rig.predict_us,
        weigh=lambda cell: weight_of(cell.size_bytes, cell.shape),
        bisect=bool(library.mpi),  # elsewhere each size costs launches of its own
        sampler=request.sampler,
        pruner=request.pruner,
    )


def _leaders(work: Work, problem: Problem, held: Plan, until_s: float) -> Leaders:
    bench, clock, began_s = work.bench, work.bench.clock, work.bench.clock.spent_s
    if not problem.predict_us and problem.sampler == "model":
        # With no model to rank them, the default and each algorithm's plainest form come first.
        bench.measure({cell.point(problem.baseline): 1 for cell in problem.cells})
        offered = [cell.point(c) for cell in problem.cells for c in problem.candidates(cell)]
        every = {point.candidate for point in offered}
        plain = [p for p in offered if not any(_refines(p.candidate, other) for other in every)]
        bench.measure(dict.fromkeys(plain, 1), until_s=(began_s + until_s) / 2)
        problem = problem_of(work, problem.baseline.collective)
    ranking = explore(problem, bench, until_s, work.request.seed)
    until_s = max(until_s, clock.spent_s + predicting_s(until_s - began_s))
    bundles = work.rig.library.bundles(
        problem, ranking, work.request.policy, held, lambda: clock.spent_s < until_s
    )
    holds = holding_when_packed(work.setup, work.rig.library.predictor)
    in_files = led_by_those_that_hold(delivered_by(ranking, Delivery.FILE), holds)
    if takes_one_choice(problem.baseline.collective):
        bundles = one_choice.bundles_of(problem, ranking, bundles)
        in_files = one_choice.narrowed(ranking, bundles)
    return Leaders(problem, ranking, in_files, holds, bundles)


def _refines(candidate: Candidate, other: Candidate) -> bool:
    is_same = (candidate.collective, candidate.algorithm) == (other.collective, other.algorithm)
    return is_same and set(candidate.params) > set(other.params)
