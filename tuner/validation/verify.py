"""Exported files against the untouched default, in fresh launches that take turns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from operator import truediv
from statistics import median

from algorithms.candidate import Candidate
from algorithms.mpich.terms import whole_elements
from benchmarks.evaluators.interface import Evaluator, Failure, Point
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.rules import between
from tuner.storage.records import Row, Setup, Speedup
from tuner.validation.statistics import geometric_mean, median_us, speedups
from tuning_json.table import Rule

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
    bench: Bench, tuned: Evaluator, plan: Plan, points: Sequence[Point], series: str, until_s: float
) -> Trial:
    """`tuned` launches under the plan's files, and the bench's own evaluator without them."""
    arms = [(bench.evaluator, False), (tuned, True)]
    pairs: list[_Pair] = []
    for stage, repeats in bench.rounds(series, until_s):
        for evaluator, under_export in arms:
            bench.measure_fresh(
                evaluator, points, repeats, replace(stage, under_export=under_export)
            )
        arms.reverse()  # so that a drifting machine favours neither
        plain, exported = bench.samples(stage), bench.samples(replace(stage, under_export=True))
        timed = filter(exported.__contains__, points)
        pairs.append({p: (median_us(plain[p]), median_us(exported[p])) for p in timed})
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
    failures = bench.failures_under_export(series)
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
