"""Exported files against the untouched default, in fresh launches that take turns."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from operator import truediv
from statistics import median

from benchmarks.evaluators.interface import Evaluator, Failure, Point
from tuner.plan import Plan
from tuner.search.bench import Bench, Grace
from tuner.search.budget import START_AND_END
from tuner.storage.records import Row, Speedup
from tuner.validation.statistics import geometric_mean, median_us, speedups
from tuning_json.table import Rule

FEWEST_CONTROLS, _FEWEST_PAIRS = 4, 2
# Of what is left of a round. The default's arm opens, and should be the slower one.
# The second may run over, since a point that it misses is lost to both.
_ARM_SHARES = (0.56, 1.05)
_FEWEST_PAIRS_TO_SIFT, _DISTURBED = 5, 1.2

_Pair = Mapping[Point, tuple[float, float]]  # two launches: the default's time, and the tuned one
Ratios = Mapping[Row, Sequence[float]]  # one from each pair of launches


@dataclass(frozen=True)
class Trial:
    rows: Ratios
    failures: Sequence[Failure]  # under the files
    # Rows with no rule that are slower, since these rules for other calls reach them too.
    side_effects: Mapping[Row, Sequence[Rule]] = field(default_factory=dict)
    unreached: Sequence[Point] = ()  # for lack of time


PutOnTrial = Callable[[Plan, Sequence[Point]], Trial]


def compare(
    bench: Bench,
    tuned: Evaluator,
    plan: Plan,
    points: Sequence[Point],
    series: str,
    until_s: float,
    still_open: Callable[[Plan, Trial], Collection[Point]] | None = None,
    grace_s: float | None = None,
) -> Trial:
    """Time the points under the plan's files, through `tuned`, and without them.

    After the fewest rounds, only those go on that `still_open` names; without it, all.
    With `grace_s`, those rounds time their first points in any case, and may run that much longer
    for those that the plan tunes.
    """
    arms = [(bench.evaluator, False), (tuned, True)]
    pairs: list[_Pair] = []
    bench.close()
    open_points, trial = points, Trial({}, [], unreached=points)
    for stage, repeats, end_s in bench.rounds(series, until_s, _FEWEST_PAIRS, grace_s or 0.0):
        timed = open_points
        for turn, (evaluator, under_export) in enumerate(arms):
            arm, now_s = replace(stage, under_export=under_export), bench.spent_s
            arm_end_s, grace = now_s + _ARM_SHARES[turn] * (end_s - now_s), Grace()
            if grace_s is not None and len(pairs) < _FEWEST_PAIRS:
                # A point needs every one of these arms, so all of them share the cost of a delay.
                arms_left = len(arms) * (_FEWEST_PAIRS - len(pairs)) - turn
                own_s = (until_s - now_s) / arms_left
                least_s = max(own_s + grace_s / arms_left, START_AND_END * bench.launch_s)
                arm_end_s = max(arm_end_s, now_s + least_s)
                begun = timed if pairs or turn else _tuned(plan, timed) or timed[:1]
                grace = Grace(max(0.0, arm_end_s - now_s - own_s), set(begun), 1 - 1 / arms_left)
            bench.measure_stage(evaluator, timed, repeats, arm, arm_end_s, grace)
            timed = [point for point in timed if point in bench.samples(arm)]
        arms.reverse()  # so that a drifting machine favours neither
        plain, exported = bench.samples(stage), bench.samples(replace(stage, under_export=True))
        pairs.append({p: (median_us(plain[p]), median_us(exported[p])) for p in timed})
        trial = _trial(plan, points, pairs, bench.failures_under_export(series))
        is_enough = len(pairs) >= _FEWEST_PAIRS
        undecided = still_open(plan, trial) if still_open and is_enough else pairs[0]
        if not (open_points := [point for point in points if point in undecided]):
            break
    return trial


def _tuned(plan: Plan, points: Sequence[Point]) -> list[Point]:
    return [point for point in points if plan.choice_at(point)[0] != "default"]


def _trial(
    plan: Plan, points: Sequence[Point], pairs: list[_Pair], failures: Sequence[Failure]
) -> Trial:
    times_us = defaultdict(list)
    for collective in dict.fromkeys(point.candidate.collective for point in points):
        own = [point for point in points if point.candidate.collective == collective]
        controls = [p for p in own if plan.choice_at(p)[0] == "default"]
        for pair in _undisturbed(pairs, controls):
            for point in filter(pair.__contains__, own):
                times_us[point].append(pair[point])
    ratios = {
        point: list(starmap(truediv, times))
        for point, times in times_us.items()
        if len(times) >= _FEWEST_PAIRS
    }
    rows = {}
    for point, speedup in speedups(ratios).items():
        default_us, tuned_us = map(geometric_mean, zip(*times_us[point], strict=True))
        rows[_row(plan, point, default_us, tuned_us, speedup)] = ratios[point]
    one_each = {failure.point.candidate.collective: failure for failure in failures}
    return Trial(rows, list(one_each.values()), unreached=[p for p in points if p not in ratios])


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
    return Row(*call, *plan.choice(*call), default_us, tuned_us, speedup, point.job)
