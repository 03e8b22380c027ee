"""Exported files against the untouched default, in fresh launches that take turns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import count, pairwise, starmap
from operator import truediv
from statistics import median

from algorithms.candidate import Candidate
from algorithms.mpich.catalog import whole_elements
from benchmarks.evaluators.interface import Evaluator, Failure, Point
from tuner.plan import Plan
from tuner.run import Row, Setup
from tuner.search.bench import Bench
from tuner.search.rules import between
from tuner.validation.statistics import Speedup, geometric_mean, median_us, speedups
from tuning_json.table import Rule

_TRIAL_SHARE = 0.75  # of the time left; the rest is for trying again what pruning changes
FEWEST_CONTROLS = 4
_FEWEST_PAIRS_TO_SIFT, _DISTURBED = 5, 1.2

_Pair = Mapping[Point, tuple[float, float]]  # two launches: the default's time, and the tuned one
Ratios = Mapping[Row, Sequence[float]]  # one from each pair of launches


@dataclass(frozen=True)
class Trial:
    rows: Ratios
    failures: Sequence[Failure]  # under the files
    # Rows with no rule that are slower, since these rules for other calls reach them too.
    side_effects: Mapping[Row, Sequence[Rule]] = field(default_factory=dict)


PutOnTrial = Callable[[Plan, Sequence[Point]], Trial]


def points_to_verify(setup: Setup, plan: Plan, collectives: Iterable[str]) -> list[Point]:
    """The searched sizes, one between each two, and one inside any rule that these miss."""
    grid = {*setup.sizes, *(_rounded(between(*pair)) for pair in pairwise(setup.sizes))}
    points = []
    for collective in collectives:
        for shape in setup.shapes:
            sizes = set(grid)
            for rule in (*plan.rules, *plan.selector_rules):
                applies = rule.collective == collective and rule.covers_shape(shape)
                if applies and not any(rule.min_bytes <= s <= rule.max_bytes for s in sizes):
                    sizes.add(whole_elements(between(rule.min_bytes, rule.max_bytes)))
            points += [Point(shape, Candidate(collective), size) for size in sorted(sizes)]
    return points


def _rounded(size_bytes: int) -> int:
    """To four binary digits, which read well."""
    dropped = max(0, size_bytes.bit_length() - 4)
    return whole_elements(size_bytes >> dropped << dropped)


def compare(
    bench: Bench, tuned: Evaluator, plan: Plan, points: Sequence[Point], stage: str, until_s: float
) -> Trial:
    """`tuned` launches under the plan's files, and the bench's own evaluator without them."""
    # A name of its own keeps a failure under the files from counting as the default's.
    # Its route tells the evaluator where another kind of algorithm starts, to be warmed up.
    twins = {
        p: replace(p, candidate=p.candidate.with_params(export=stage, route=plan.choice_at(p)[0]))
        for p in points
    }
    arms = [(bench.evaluator, points), (tuned, list(twins.values()))]
    pairs: list[_Pair] = []
    for name, repeats in bench.rounds(stage, until_s):
        for evaluator, arm in arms:
            bench.measure_fresh(evaluator, arm, repeats, name)
        arms.reverse()  # so that a drifting machine favours neither
        samples = bench.samples(name)
        timed = (point for point in points if twins[point] in samples)
        pairs.append({p: (median_us(samples[p]), median_us(samples[twins[p]])) for p in timed})
    times_us = defaultdict(list)
    for collective in dict.fromkeys(point.candidate.collective for point in points):
        own = [point for point in points if point.candidate.collective == collective]
        controls = [point for point in own if plan.choice_at(point)[0] == "default"]
        for pair in _undisturbed(pairs, controls):
            for point in filter(pair.__contains__, own):
                times_us[point].append(pair[point])
    ratios = {point: list(starmap(truediv, times)) for point, times in times_us.items()}
    rows = {}
    for point, speedup in speedups(ratios).items():
        default_us, tuned_us = map(geometric_mean, zip(*times_us[point], strict=True))
        rows[_row(plan, point, default_us, tuned_us, speedup)] = ratios[point]
    failures = filter(None, (bench.failures.get((p.shape, p.candidate)) for p in twins.values()))
    return Trial(rows, list({f.point.candidate.collective: f for f in failures}.values()))


def _undisturbed(pairs: list[_Pair], controls: Sequence[Point]) -> list[_Pair]:
    """Without the few pairs in which sizes that no rule touches were far from their usual ratio."""
    controls = [point for point in controls if all(point in pair for pair in pairs)]
    if len(controls) < FEWEST_CONTROLS or len(pairs) < _FEWEST_PAIRS_TO_SIFT:
        return pairs
    lucks = [median(truediv(*pair[point]) for point in controls) for pair in pairs]
    usual = median(lucks)
    kept = [
        pair
        for pair, luck in zip(pairs, lucks, strict=True)
        if 1 / _DISTURBED < luck / usual < _DISTURBED
    ]
    return kept if 2 * len(kept) > len(pairs) else pairs


def trials_under(
    exported: Callable[[Plan], AbstractContextManager[Evaluator]],
    bench: Bench,
    stage: str,
    until_s: float,
) -> PutOnTrial:
    """Numbered trials that share the time. `exported` launches under a plan's files for a while."""
    numbers = count(1)

    def put_on_trial(plan: Plan, points: Sequence[Point]) -> Trial:
        end_s = bench.spent_s + _TRIAL_SHARE * (until_s - bench.spent_s)
        with exported(plan) as tuned:
            return compare(bench, tuned, plan, points, f"{stage}.{next(numbers)}", end_s)

    return put_on_trial


def predicted_rows(
    plan: Plan, points: Sequence[Point], predict_us: Callable[[Point], float]
) -> list[Row]:
    rows = []
    for point in points:
        _, choice = plan.choice_at(point)
        default_us, tuned_us = predict_us(point), predict_us(replace(point, candidate=choice))
        rows.append(_row(plan, point, default_us, tuned_us, Speedup(*[default_us / tuned_us] * 3)))
    return rows


def _row(plan: Plan, point: Point, default_us: float, tuned_us: float, speedup: Speedup) -> Row:
    call = (point.candidate.collective, point.shape, point.size_bytes)
    return Row(*call, *plan.choice(*call), default_us, tuned_us, speedup)
