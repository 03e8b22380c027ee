"""The middle steps: confirming the search's leaders, and making rules of those that hold."""

from collections.abc import Iterator, Mapping
from itertools import chain

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import takes_one_choice
from algorithms.mpich.faults import Promise
from benchmarks.evaluators.interface import Point
from topology.units import counted
from tuner.clock import Step
from tuner.library import Bundle
from tuner.pipeline import one_choice
from tuner.pipeline.search import Leaders
from tuner.pipeline.work import Work
from tuner.plan import Plan
from tuner.search import rules
from tuner.search.interpolation import Interpolation
from tuner.search.problem import Cell
from tuner.search.steady import Gains, steadiest, tie_in
from tuner.storage.records import DECISION, Decision, Speedup
from tuner.validation.confirm import Contenders, finalists, speedups_over_default, worth_verifying
from tuner.validation.statistics import LEAST_GAIN, WORTH_A_CHANGE, geometric_mean, is_slower
from tuning_json.table import Rule

Confirmed = Mapping[Point, Speedup]
Gained = Mapping[Cell, float]  # the speed-up of what has been chosen


def confirm(work: Work, leaders: Mapping[str, Leaders]) -> Confirmed:
    """Time all collectives' finalists against the default, in launches that they share."""
    points: list[Point] = []
    runners_up: list[Point] = []
    for each in leaders.values():
        for cell, rivals in chain(_for_files(work, each).items(), _for_the_selector(each).items()):
            points += map(cell.point, rivals[:1])
            runners_up += map(cell.point, rivals[1:])
        for bundle in _allowed(work, each, Delivery.FILE, Delivery.ENVIRONMENT):
            points += bundle.points
    # A single choice for all sizes is the default's own at some, where noise must not refute it.
    alike = {p: Speedup(1.0, 1.0, 1.0) for p in points if one_choice.is_usual(work.rig.library, p)}
    if not (points := [point for point in points if point not in alike]):
        return alike
    until_s = work.bench.clock.begin(Step.CONFIRM, counted(len({*points, *runners_up}), "finalist"))
    series = f"confirm {work.attempt.number} {','.join(leaders)}"
    return alike | speedups_over_default(work.bench, points, series, until_s, runners_up)


def rules_from(work: Work, leaders: Mapping[str, Leaders], confirmed: Confirmed) -> Plan:
    """Store each collective's rules, and return them with those that the folder keeps."""
    store, number = work.bench.store, work.attempt.number
    for name, each in leaders.items():
        with work.sparing_the_others(name):
            plan = _plan(work, each, confirmed)
            work.rig.library.export(plan, work.rig.folder)  # which refuses what would be unsafe
            store.add(DECISION, Decision(number, name, plan, tuple(_advice(work, each, plan))))
    decisions = {d.collective: d for d in store.all(DECISION) if d.attempt == number}
    decided = [decisions[name] for name in work.collectives]
    work.notes += [(each.collective, note) for each in decided for note in each.notes]
    return sum((each.plan for each in decided), work.kept_plan)


def _plan(work: Work, leaders: Leaders, confirmed: Confirmed) -> Plan:
    problem, setup = leaders.problem, work.setup
    gains = worth_verifying(_sound(work, _for_files(work, leaders)), confirmed, leaders.ranking)
    best = _steadiest(gains, leaders)
    gained = {cell: gains[cell].get(choice, 1.0) for cell, choice in best.items()}
    for bundle in _allowed(work, leaders, Delivery.FILE):
        if _gains(bundle, leaders, gained, confirmed):
            best |= bundle.choices
            gained |= {cell: confirmed[cell.point(best[cell])].ratio for cell in bundle.choices}
    files = rules.rules_from(best)
    if not work.rig.library.mpi:
        return Plan(files)
    if takes_one_choice(problem.baseline.collective):
        files = one_choice.for_every_size(files, setup.regions)
    else:
        interpolation = Interpolation(problem, leaders.in_files, leaders.holds)
        files += interpolation.rules_between(files, setup.regions)
    selected = rules.bridged(_selected(work, leaders, gained, confirmed), setup.node_counts)
    plan = rules.down_to_one_byte(Plan(files + selected), min(c.size_bytes for c in problem.cells))
    for bundle in _allowed(work, leaders, Delivery.ENVIRONMENT):
        if _gains(bundle, leaders, gained, confirmed):
            plan += rules.pinned(bundle.choices, Promise.NO_SPAWN in bundle.promises)
    return plan


def _selected(
    work: Work, leaders: Leaders, in_files: Gained, confirmed: Confirmed
) -> tuple[Rule, ...]:
    """Return the selector's rules, for where it beats what the files choose."""
    ours = worth_verifying(_sound(work, _for_the_selector(leaders)), confirmed, leaders.ranking)
    leave = leaders.problem.baseline
    gains = {cell: {leave: WORTH_A_CHANGE * in_files[cell], **ours[cell]} for cell in ours}
    return rules.rules_from(_steadiest(gains, leaders), Delivery.PRELOAD)


def _steadiest(gains: Gains, leaders: Leaders) -> dict[Cell, Candidate]:
    chosen = steadiest(gains, tie_in(leaders.ranking), leaders.problem.weigh)
    return dict.fromkeys(gains, leaders.problem.baseline) | chosen


def _sound(work: Work, contenders: Contenders) -> Contenders:
    has_failed = work.bench.has_failed
    return {
        cell: [rival for rival in rivals if not has_failed(cell.point(rival))]
        for cell, rivals in contenders.items()
    }


def _for_files(work: Work, leaders: Leaders) -> Contenders:
    if takes_one_choice(leaders.problem.baseline.collective):  # its bundles choose
        return dict.fromkeys(leaders.in_files, ())
    return finalists(leaders.in_files, work.bench.evaluator.launch_key, leaders.problem.weigh)


def _for_the_selector(leaders: Leaders) -> Contenders:
    """Return each cell's finalists among those that keep up with the files, and the bundles'."""
    tie, ranking = tie_in(leaders.ranking), {}
    for cell, estimates in leaders.ranking.items():
        limit_us = tie * leaders.in_files[cell][0].time_us
        ranking[cell] = [
            e
            for e in estimates
            if e.candidate.is_default or (e.delivery is Delivery.PRELOAD and e.time_us < limit_us)
        ]
    contenders = finalists(ranking, weigh=leaders.problem.weigh)
    for bundle in leaders.bundles:
        for cell, choice in bundle.choices.items() if bundle.delivery is Delivery.PRELOAD else ():
            contenders[cell] = list(dict.fromkeys([choice, *contenders[cell]]))
    return contenders


def _allowed(work: Work, leaders: Leaders, *deliveries: Delivery) -> list[Bundle]:
    promises = work.request.policy.promises
    return [b for b in leaders.bundles if b.delivery in deliveries and b.promises <= promises]


def _gains(bundle: Bundle, leaders: Leaders, in_files: Gained, confirmed: Confirmed) -> bool:
    """Tell whether it gains overall, also over the files, and is nowhere behind the default."""
    if any(point not in confirmed or is_slower(confirmed[point]) for point in bundle.points):
        return False
    weights = list(map(leaders.problem.weigh, bundle.choices))
    own = (confirmed[cell.point(choice)].ratio for cell, choice in bundle.choices.items())
    to_beat = WORTH_A_CHANGE * geometric_mean((in_files[cell] for cell in bundle.choices), weights)
    return geometric_mean(own, weights) >= max(LEAST_GAIN, to_beat)


def _advice(work: Work, leaders: Leaders, plan: Plan) -> Iterator[str]:
    """Yield what a further promise would gain."""
    pins = _allowed(work, leaders, Delivery.ENVIRONMENT) if plan.pins else []
    for bundle in leaders.bundles:
        missing = bundle.promises - work.request.policy.promises
        if missing and (gain := bundle.gain / (pins[0].gain if pins else 1)) >= LEAST_GAIN:
            flags = " and ".join(promise.value for promise in Promise if promise in missing)
            which = "another" if pins else "a"
            yield f"{flags} would add {gain:.2f}x (predicted), by pinning {which} topology tree."
