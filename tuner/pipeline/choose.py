"""The middle steps: confirming the search's leaders, and making rules of those that hold."""

from collections.abc import Iterator, Mapping, Sequence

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
from tuner.search.problem import Cell, Ranking, delivered_by
from tuner.storage.records import DECISION, Decision, Speedup
from tuner.validation.confirm import finalists, speedups_over_default, undecided_leaders, winners
from tuner.validation.statistics import LEAST_GAIN, geometric_mean, is_slower
from tuning_json.table import Rule

Confirmed = Mapping[Point, Speedup]
Choices = Mapping[Cell, Candidate]
Contenders = Mapping[Cell, Sequence[Candidate]]


def confirm(work: Work, leaders: Mapping[str, Leaders]) -> Confirmed:
    """Time all collectives' finalists against the default, in launches that they share."""
    points: list[Point] = []
    for each in leaders.values():
        for contenders in (_for_files(work, each), _for_the_selector(each)):
            points += [cell.point(c) for cell, rivals in contenders.items() for c in rivals]
        for bundle in _allowed(work, each, Delivery.FILE, Delivery.ENVIRONMENT):
            points += bundle.points
    if not points:
        return {}
    until_s = work.bench.clock.begin(Step.CONFIRM, counted(len(points), "finalist"))
    series = f"confirm {work.attempt.number} {','.join(leaders)}"
    return speedups_over_default(work.bench, points, series, until_s)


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
    problem, setup, contenders = leaders.problem, work.setup, _for_files(work, leaders)
    best = winners(contenders, confirmed, problem.baseline, leaders.in_files)
    for bundle in _allowed(work, leaders, Delivery.FILE):
        best |= bundle.choices if _gains(bundle, leaders, best, confirmed) else {}
    files = _rules(work, best, contenders, leaders.in_files, confirmed, Delivery.FILE)
    if not work.rig.library.mpi:
        return Plan(files)
    if takes_one_choice(problem.baseline.collective):
        files = one_choice.for_every_size(files, setup.regions)
    else:
        interpolation = Interpolation(problem, leaders.in_files, leaders.holds)
        files += interpolation.rules_between(rules.rules_from(best), setup.regions)
    selected = rules.bridged(_selected(work, leaders, best, confirmed), setup.node_counts)
    plan = rules.down_to_one_byte(Plan(files + selected), min(c.size_bytes for c in problem.cells))
    for bundle in _allowed(work, leaders, Delivery.ENVIRONMENT):
        if _gains(bundle, leaders, best, confirmed):
            plan += rules.pinned(bundle.choices, Promise.NO_SPAWN in bundle.promises)
    return plan


def _selected(
    work: Work, leaders: Leaders, in_files: Choices, confirmed: Confirmed
) -> tuple[Rule, ...]:
    """Return the selector's rules, for where it beats what the files choose."""
    contenders = {
        cell: [
            rival
            for rival in rivals
            if cell.point(rival) not in confirmed
            or _ratio(cell, rival, confirmed) > _ratio(cell, in_files[cell], confirmed)
        ]
        for cell, rivals in _for_the_selector(leaders).items()
    }
    best = winners(contenders, confirmed, leaders.problem.baseline, leaders.ranking)
    return _rules(work, best, contenders, leaders.ranking, confirmed, Delivery.PRELOAD)


def _rules(
    work: Work,
    best: Choices,
    contenders: Contenders,
    ranking: Ranking,
    confirmed: Confirmed,
    delivery: Delivery,
) -> tuple[Rule, ...]:
    """Return the winners' rules, and those of clear leaders that there was no time to confirm.

    The latter get rules of their own, so that they cannot pass on a neighbour's gain.
    """
    leaders = undecided_leaders(contenders, confirmed, ranking, work.bench.has_failed)
    undecided = {
        cell: leaders.get(cell, chosen) if chosen.is_default else Candidate(chosen.collective)
        for cell, chosen in best.items()
    }
    return rules.rules_from(best, delivery) + rules.rules_from(undecided, delivery)


def _for_files(work: Work, leaders: Leaders) -> Contenders:
    if takes_one_choice(leaders.problem.baseline.collective):  # its bundles choose
        return dict.fromkeys(leaders.in_files, ())
    return finalists(leaders.in_files, work.bench.evaluator.launch_key)


def _for_the_selector(leaders: Leaders) -> Contenders:
    """Return each cell's favourites that promise more than a file can, a timed one among them."""
    bundles = [bundle for bundle in leaders.bundles if bundle.delivery is Delivery.PRELOAD]
    contenders = {}
    for cell, estimates in delivered_by(leaders.ranking, Delivery.PRELOAD).items():
        ahead = [e for e in estimates if e.time_us < leaders.in_files[cell][0].time_us]
        favourites = [*ahead[:1], *[estimate for estimate in ahead if estimate.samples][:1]]
        bundled = [bundle.choices[cell] for bundle in bundles if cell in bundle.choices]
        contenders[cell] = list(dict.fromkeys([*bundled, *(e.candidate for e in favourites)]))
    return contenders


def _allowed(work: Work, leaders: Leaders, *deliveries: Delivery) -> list[Bundle]:
    promises = work.request.policy.promises
    return [b for b in leaders.bundles if b.delivery in deliveries and b.promises <= promises]


def _gains(bundle: Bundle, leaders: Leaders, best: Choices, confirmed: Confirmed) -> bool:
    """Tell whether it beats the files' choices overall, and is nowhere behind the default."""
    if any(point not in confirmed or is_slower(confirmed[point]) for point in bundle.points):
        return False
    gains = (
        _ratio(cell, choice, confirmed) / _ratio(cell, best[cell], confirmed)
        for cell, choice in bundle.choices.items()
    )
    return geometric_mean(gains, map(leaders.problem.weigh, bundle.choices)) >= LEAST_GAIN


def _ratio(cell: Cell, candidate: Candidate, confirmed: Confirmed) -> float:
    return 1.0 if candidate.is_default else confirmed[cell.point(candidate)].ratio


def _advice(work: Work, leaders: Leaders, plan: Plan) -> Iterator[str]:
    """Yield what a further promise would gain."""
    pins = _allowed(work, leaders, Delivery.ENVIRONMENT) if plan.pins else []
    for bundle in leaders.bundles:
        missing = bundle.promises - work.request.policy.promises
        if missing and (gain := bundle.gain / (pins[0].gain if pins else 1)) >= LEAST_GAIN:
            flags = " and ".join(promise.value for promise in Promise if promise in missing)
            which = "another" if pins else "a"
            yield f"{flags} would add {gain:.2f}x (predicted), by pinning {which} topology tree."
